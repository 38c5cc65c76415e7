"""Runs code in a fresh interpreter."""

import os
import subprocess
import sys
import textwrap

from tests.support.docs import ROOT


def run_python(source, *, python=sys.executable, cwd=ROOT, timeout=300, **environment):
    """What the code printed. Fails, showing why, if it does not exit cleanly."""
    inherited = {k: v for k, v in os.environ.items() if k not in ("NONLIN_BACKEND", "OMP_NUM_THREADS")}
    done = subprocess.run(
        [python, "-c", textwrap.dedent(source)],
        env=inherited | environment,
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert done.returncode == 0, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done.stdout.strip()
