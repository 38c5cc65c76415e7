"""Runs code in a process where tensors get Triton kernels: interpreted, compiled only, or on a GPU.

NONLIN_TEST_DEVICE=cuda puts on a GPU whatever is otherwise interpreted.
"""

import functools
import importlib.util
import os

import pytest

from tests.support.apart import _run_body, run_apart

DEVICE = os.environ.get("NONLIN_TEST_DEVICE", "cpu")


def _with_triton(interpreted, function, *args):
    os.environ.update(NONLIN_BACKEND="triton", TRITON_INTERPRET=str(int(interpreted)))
    return function(*args)


def _run(process, interpreted, function, *args):
    if DEVICE == "cpu" and importlib.util.find_spec("triton") is None:
        pytest.skip("Triton is for Linux only")
    return run_apart(process, _with_triton, interpreted, function, *args)


run_on_device = functools.partial(_run, "triton", DEVICE == "cpu")


def _decorator(run, group):
    def decorate(test):
        @functools.wraps(test)
        def remote(**arguments):
            run(_run_body, test.__module__, test.__name__, arguments)

        return pytest.mark.xdist_group(group)(remote)

    return decorate


on_device = _decorator(run_on_device, "triton")
compiling = _decorator(functools.partial(_run, "triton_compiler", False), "triton_compiler")
