"""Formulas that are deeper or wider than Python's stack or a kernel's arguments."""

import functools
import pickle

import numpy as np
import pytest

import nonlin

from .alone import alone


@pytest.mark.parametrize("depth", [1100, pytest.param(20_000, marks=pytest.mark.slow)])
@alone
def test_a_formula_deeper_than_the_recursion_limit(depth):
    deep = nonlin.activation(lambda x: functools.reduce(lambda y, _: y + x, range(depth), x))
    assert pickle.loads(pickle.dumps(deep))(np.ones(3)).tolist() == [depth + 1] * 3
    assert deep.derivative(5.0) == depth + 1


def test_a_formula_that_calls_itself():
    def endless(x):
        return endless(x) + 1

    with pytest.raises(RecursionError):
        nonlin.activation(endless)


@pytest.mark.parametrize("count", [254, 300])
@alone
def test_more_parameters_than_a_kernel_takes(count):
    names = [f"p{i}" for i in range(count)]
    wide = nonlin.activation(eval(f"lambda x, {'=1.0, '.join(names)}=1.0: x + {' + '.join(names)}"))
    x = np.zeros(1_000_000)
    nonlin.set_num_threads(2)
    nonlin.tanh(x)  # With threads running, a large call skips the general path and its checks.
    try:
        assert (wide(x) == count).all()
    except ValueError as error:
        assert count > 254 and "at most" in str(error)
