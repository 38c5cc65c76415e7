"""A hardened process may not run generated code, and gets the portable path."""

import ctypes
import os
import sys

import numpy as np
import pytest

import nonlin

from .alone import alone

PR_SET_MDWE, PR_GET_MDWE, REFUSE_EXEC_GAIN = 65, 66, 1


def prctl(option, value=0):
    return ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


pytestmark = pytest.mark.skipif(sys.platform != "linux" or prctl(PR_GET_MDWE) != 0, reason="needs Linux 6.3")


def forbid():
    assert prctl(PR_SET_MDWE, REFUSE_EXEC_GAIN) == 0


def assert_close(result, expected):
    np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-7)


@alone
def test_from_the_start():
    forbid()
    assert nonlin.backend() == "portable"
    assert_close(nonlin.softmax(np.zeros((2, 4))), 0.25)


@alone
def test_a_forced_path_is_refused():
    forbid()
    os.environ["NONLIN_BACKEND"] = "generic"
    with pytest.raises(RuntimeError, match="may not run generated code"):
        nonlin.relu(1.0)


@pytest.mark.parametrize("step", ["shortcut", "plan", "recipe", "threads", "blocks", "halves"])
@alone
def test_after_earlier_calls(step):
    """Each of these steps is the first to need new code."""
    x = np.linspace(-3, 3, 1_000_000)
    strided, swapped = x[:9000:2], x.astype(x.dtype.newbyteorder())
    nonlin.tanh(x[:10]), nonlin.tanh(strided)
    forbid()
    if step == "shortcut":
        assert_close(nonlin.relu(x[:10]), 0)
    elif step == "plan":
        assert_close(nonlin.relu(strided), 0)
    elif step == "recipe":
        assert_close(nonlin.tanh(strided), np.tanh(strided))
    elif step == "threads":
        nonlin.set_num_threads(2)
        assert_close(nonlin.tanh(x), np.tanh(x))
    elif step == "blocks":
        assert_close(nonlin.softsign(swapped, out=swapped), x / (1 + abs(x)))
    else:
        assert_close(nonlin.glu.backward(np.ones((3, 1)), np.zeros((3, 2))), [[0.5, 0]] * 3)
    assert_close(nonlin.softmax(np.zeros((2, 4))), 0.25)
    assert nonlin.backend() == "portable"


@alone
def test_torch():
    import torch

    x = torch.linspace(-3, 3, 100, requires_grad=True)
    y = nonlin.tanh(x)
    forbid()
    y.sum().backward()
    assert_close(x.grad, x.detach().cosh() ** -2)


@alone
def test_sklearn():
    from nonlin.sklearn import MLPRegressor

    x = np.linspace(-1, 1, 50)[:, None]
    nonlin.relu(1.0)
    forbid()
    assert MLPRegressor(solver="lbfgs", random_state=0).fit(x, abs(x[:, 0])).score(x, abs(x[:, 0])) > 0.99


@pytest.mark.slow
@alone
def test_eager_tensorflow():
    import tensorflow as tf

    nonlin.relu(1.0)
    forbid()
    assert_close(nonlin.tanh(tf.constant([0.5, 2.0])), np.tanh([0.5, 2.0]))
