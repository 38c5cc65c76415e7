"""Random formulas: every path agrees with mpmath, for the value and two derivatives."""

from types import SimpleNamespace

import mpmath
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import nonlin
from tests.support.paths import PATHS, use_path

M = mpmath.mp.clone()
M.dps = 50

EXACT = SimpleNamespace(
    **{name: getattr(M, name) for name in ("exp", "log", "sqrt", "tanh", "sin", "erf")},
    arctan=M.atan,
    maximum=max,
    where=lambda condition, a, b: a if condition else b,
)
TRACED = SimpleNamespace(**{name: getattr(np, name, nonlin.ops.erf) for name in vars(EXACT)})

# Each is defined everywhere, so that any composition is.
UNARY = {
    "negative": lambda m, a: -a,
    "tanh": lambda m, a: m.tanh(a),
    "sin": lambda m, a: m.sin(a),
    "erf": lambda m, a: m.erf(a),
    "arctan": lambda m, a: m.arctan(a),
    "bell": lambda m, a: m.exp(-a * a),
    "softplus": lambda m, a: m.log(1 + m.exp(a)),
    "sigmoid": lambda m, a: 1 / (1 + m.exp(-a)),
    "root": lambda m, a: m.sqrt(1 + a**2),
    "power": lambda m, a: (1 + a * a) ** 0.3,
    "vee": lambda m, a: abs(a - 0.1234),
    "floor": lambda m, a: m.maximum(a, 0.4321),
}
BINARY = {
    "sum": lambda m, a, b: a + b,
    "difference": lambda m, a, b: a - b,
    "product": lambda m, a, b: a * b,
    "quotient": lambda m, a, b: a / (1 + b * b),
    "choice": lambda m, a, b: m.where(a > 0.2345, a, b),
}


def trees(depth):
    leaves = st.sampled_from(["x", "x", "x", "scale", 0.5, -2.0])
    if not depth:
        return leaves
    below = trees(depth - 1)
    binary = st.tuples(st.sampled_from(sorted(BINARY)), below, below | leaves)
    return binary | st.tuples(st.sampled_from(sorted(UNARY)), below)


def evaluate(tree, m, x, scale):
    if not isinstance(tree, tuple):
        return {"x": x, "scale": scale}[tree] if isinstance(tree, str) else tree + 0 * x
    name, *branches = tree
    return (UNARY | BINARY)[name](m, *(evaluate(branch, m, x, scale) for branch in branches))


@settings(max_examples=20)
@given(trees(4))
def test_values_and_derivatives(tree):
    activation = nonlin.activation(lambda x, scale=0.75: evaluate(tree, TRACED, x, scale))
    x = np.linspace(-2.9, 3.1, 11)
    series = np.array([M.taylor(lambda t: evaluate(tree, EXACT, t, M.mpf(0.75)), at, 2) for at in x], float)
    by_scale = sum(M.diff(lambda s, at=at: evaluate(tree, EXACT, M.mpf(at), s), 0.75) for at in x)
    for path in PATHS:
        with use_path(path):
            both = activation.value_and_derivative(np.tile(x, 5))
            np.testing.assert_allclose(both, np.tile(series.T[:2], 5), rtol=1e-11, atol=1e-12, err_msg=path)
    np.testing.assert_allclose(activation.derivative(x, 2), 2 * series[:, 2], rtol=1e-10, atol=1e-11)
    np.testing.assert_allclose(
        activation.backward(1.0, x, wrt="scale"), float(by_scale), rtol=1e-10, atol=1e-11
    )
