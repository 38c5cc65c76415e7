"""A new user's mistakes get a message that says what to write."""

import re

import numpy as np
import pytest
import scipy.special

import nonlin
from tests.support.apart import on_each_backend

X = np.ones((2, 3))
OWN = nonlin.activation(lambda x: x + 1, name="my_very_own")


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda: nonlin.activation(lambda x: x.tanh()), "np.tanh(x)"),
        (lambda: nonlin.activation(lambda x: x.mean(dim=-1)), "axis=-1, keepdims=True"),
        (lambda: nonlin.activation(lambda x: np.sigmoid(x)), "nonlin.sigmoid(x)"),
        (lambda: nonlin.activation(lambda x: scipy.special.softmax(x)), "nonlin.softmax(x)"),
        (lambda: nonlin.activation(lambda x: x ^ 2), "x ** 2"),
        (lambda: nonlin.activation(lambda x, a=(1, 2): np.polynomial.polynomial.polyval(x, a)), "a[::-1]"),
        (lambda: nonlin.swish(beta=2), "swish.with_params(beta=2)"),
        (lambda: nonlin.softmax(axis=0), "softmax.with_params(axis=0)"),
        (lambda: nonlin.swiglu(), "pass swiglu without ()"),
        (lambda: nonlin.relu(X, dim=1), "leave dim= out"),
        (lambda: nonlin.softmax(X, dim=1), "write axis="),
        (lambda: nonlin.swish(X, learn="beta"), ".learning("),
        (lambda: nonlin.get("qwxz"), "nonlin.names()"),
        (lambda: nonlin.qwxz, "@nonlin.activation"),
        (lambda: nonlin.get("swish(beta=2)"), "swish:beta=2"),
        (lambda: nonlin.get("my_very_own"), "pass your own Activation itself"),
        (lambda: nonlin.get(lambda x: x), "@nonlin.activation"),
        (lambda: nonlin.rational.backward(X, X, wrt="a"), "'x', 'numerator', 'denominator' only"),
    ],
)
def test_the_message_says_what_to_write(mistake, advice):
    with pytest.raises((TypeError, ValueError, AttributeError), match=re.escape(advice)):
        mistake()


def test_a_formulas_own_error_is_left_alone():
    with pytest.raises(ZeroDivisionError):
        nonlin.activation(lambda x: x + 1 / 0)


@on_each_backend
def test_an_operation_of_another_library_in_a_formula(backend):
    import keras

    own = pytest.importorskip({"jax": "jax.numpy"}.get(backend, backend))
    for formula in (
        own.tanh,
        lambda x: own.tanh(x),
        lambda x, a=1.0: x * own.exp(a),
        lambda x: keras.ops.tanh(x),
    ):
        with pytest.raises(TypeError, match=r"write np\.tanh\(x\)"):
            nonlin.activation(formula)
