"""Runs code in another process, for frameworks that must not be loaded beside others.

Keras fixes its back end on import, and importing Triton after TensorFlow can crash a process.
"""

import functools
import gc
import importlib
import multiprocessing
import os
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import pytest

BACKENDS = ("jax", "tensorflow", "torch")

# Each worker that ran one of these tests would have to import the frameworks for itself.
same_worker = pytest.mark.xdist_group("frameworks")

# JAX and TensorFlow keep what they compile, which over the slow suite would fill the memory.
_CALLS_PER_PROCESS = 1000
_calls, _workers = Counter(), {}


def _configure(backend):
    os.environ.update(KERAS_BACKEND=backend, TF_CPP_MIN_LOG_LEVEL="2", JAX_NUM_CPU_DEVICES="2")
    gc.set_threshold(100_000)  # As in conftest.py.


def run_apart(backend, function, *args):
    """`function(*args)`, in the one long-lived process that has this Keras back end."""
    if _calls[backend] % _CALLS_PER_PROCESS == 0:
        if backend in _workers:
            _workers[backend].shutdown()
        spawn = multiprocessing.get_context("spawn")
        _workers[backend] = ProcessPoolExecutor(1, spawn, _configure, (backend,))
    _calls[backend] += 1
    return _workers[backend].submit(function, *args).result()


def _run_body(module, name, arguments):
    try:
        getattr(importlib.import_module(module), name).__wrapped__(**arguments)
    except pytest.fail.Exception as failure:  # It cannot be pickled.
        raise AssertionError(str(failure)) from failure


def apart(backend=None):
    """Run a test's body in the process of this back end, or else of its argument `backend`."""

    def decorate(test):
        @functools.wraps(test)
        def remote(**arguments):
            run_apart(backend or arguments["backend"], _run_body, test.__module__, test.__name__, arguments)

        return same_worker(remote)

    return decorate


def on_each_backend(test):
    return pytest.mark.parametrize("backend", BACKENDS)(apart()(test))
