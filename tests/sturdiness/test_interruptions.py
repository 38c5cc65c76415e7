"""Ctrl-C at any point of a call leaves nonlin fit for the next one."""

import contextlib
import functools
import gc
import itertools
import sys

import numpy as np

import nonlin
from nonlin.backends.cpu import threads

from .alone import alone


def interrupted(call, files, line):
    """Interrupt a call at the given one of the lines that it runs in these files, if it has that many."""
    seen = set()  # A line counts once: leaving a with block shows its first again, but takes no signal.

    def trace(frame, event, _):
        if not frame.f_code.co_filename.endswith(files):
            return None
        seen.add((frame.f_code, frame.f_lineno))
        if len(seen) > line:
            raise KeyboardInterrupt
        return trace

    sys.settrace(trace)
    with contextlib.suppress(KeyboardInterrupt):
        call()
    sys.settrace(None)
    return len(seen) > line


@alone
def test_while_llvm_and_python_hand_a_module_over():
    x = np.arange(4.0)
    nonlin.relu(x)
    for line in itertools.count():
        shifted = nonlin.activation(functools.partial(np.add, line + 0.5))
        reached = interrupted(functools.partial(shifted, x), ("jit.py", "executionengine.py"), line)
        gc.collect()
        litter = [b"\xff" * size for size in range(500, 2000, 8)]  # Overwrites whatever was freed.
        assert (shifted(x) == x + line + 0.5).all()
        del litter
        if not reached:
            break
    assert line > 20


@alone
def test_while_threads_start():
    x = np.ones(1_000_000, np.float32)
    threads.usable_cpus = lambda: 1000
    for line in itertools.count():
        nonlin.set_num_threads(2 + line)
        reached = interrupted(lambda: nonlin.relu(x), ("threads.py",), line)
        assert (nonlin.relu(x) == 1).all()
        if not reached:
            break
    assert line > 10
