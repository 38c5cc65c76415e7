"""`import nonlin` plus a first call, in a fresh process that has already loaded NumPy."""

import os
import subprocess
import sys

from ..results import NONLIN, Result, Timing

TITLE = "Start-up"
FUNCTIONS = ("mish", "softmax")
PROCESSES = 5
SCRIPT = """
import time
import numpy as np
x = np.ones(16, np.float32)
start = time.perf_counter()
import nonlin
nonlin.{name}(x)
print(1e3 * (time.perf_counter() - start))
"""


def milliseconds(name):
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # An installed package has its bytecode.
    return float(subprocess.check_output([sys.executable, "-c", SCRIPT.format(name=name)], env=environment))


def run(options):
    for name in filter(options.selects, FUNCTIONS):
        timing = Timing.of([milliseconds(name) for _ in range(PROCESSES)])
        yield Result("startup", "start-up", name, "float32", 16, "ms", {NONLIN: timing}, checked=False)


def section(results):
    times = " and ".join(f"{result.least(NONLIN):.0f} ms for {result.label}" for result in results)
    return f"In a fresh process with NumPy loaded, `import nonlin` plus a first call takes {times}."
