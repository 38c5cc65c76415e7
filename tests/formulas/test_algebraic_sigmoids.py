"""Typed ISRU and softsign, whose squares would overflow and whose slopes would cancel."""

import mpmath
import numpy as np
import pytest

import nonlin
from nonlin.facts.notation import written
from tests.export.compiling import Library, needs_compiler

# Each takes a module too, so that mpmath can run the same text.
SPELLINGS = {
    "product": lambda m, x, a, c: x / m.sqrt(1 + x * x),
    "square": lambda m, x, a, c: x / (x**2 + c) ** 0.5,
    "negative power": lambda m, x, a, c: x * (1 + a * x**2) ** -0.5,
    "reciprocal": lambda m, x, a, c: 2 / m.sqrt(c + a * x * x) * x,
    "scaled": lambda m, x, a, c: -a * x / (2 * m.sqrt(1 + (x / a) ** 2)),
    "hypot": lambda m, x, a, c: x / m.hypot(x, 2),
    "softsign": lambda m, x, a, c: x / (1 + abs(x)),
    "scaled softsign": lambda m, x, a, c: x / (abs(-a * x) + c),
}
SIZES = [1e-30, 0.3, 1, 7, 1e4, 1e9, 1e20, 3e38]

ISRU = nonlin.activation(lambda x, a=1.0, c=1.0: x / np.sqrt(c + a * x * x))
SOFTSIGN = nonlin.activation(lambda x, a=1.0, c=1.0: x / (c + a * abs(x)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", SPELLINGS)
def test_values_and_slopes_keep_their_digits(name, dtype):
    formula, info = SPELLINGS[name], np.finfo(dtype)
    f = nonlin.activation(lambda x, a=0.375, c=2.5: formula(np, x, a, c))
    x = np.outer([1, -1], [*SIZES, info.max]).astype(dtype).ravel()
    with mpmath.workdps(60):
        exact = [mpmath.diffs(lambda v: formula(mpmath, v, 0.375, 2.5), float(v), 1) for v in x]
        values, slopes = np.array([[*map(float, pair)] for pair in exact]).T
    y, slope = f.value_and_derivative(x)
    np.testing.assert_allclose(y, values, rtol=3 * info.eps)
    np.testing.assert_allclose(slope, slopes, rtol=5 * info.eps, atol=max(info.tiny, 1e-60))
    np.testing.assert_allclose(f(dtype([np.inf, -np.inf])), values[[8, 17]], rtol=3 * info.eps)


@pytest.mark.parametrize(("f", "root"), [(ISRU, 2), (SOFTSIGN, 1)])
def test_any_parameters_give_numpys_result(f, root, path):
    special = [0, 1e-20, 0.5, 1e20, -0.125, np.inf, np.nan]
    x, a, c = np.meshgrid(np.float32([0, -0.0, 1e-5, -1.5, 1e8, np.nan]), *[np.float32(special)] * 2)
    with np.errstate(all="ignore"):
        expected = x / np.sqrt(c + a * x * x) if root == 2 else x / (c + a * abs(x))
    found = f(x, a=a, c=c)
    np.testing.assert_allclose(found, expected, rtol=3e-7)
    assert (np.signbit(found) == np.signbit(expected))[expected == 0].all()


@pytest.mark.parametrize("name", ["reciprocal", "scaled", "scaled softsign"])
def test_gradients_for_parameters_and_second_derivatives(name):
    formula, x = SPELLINGS[name], np.array([-1.5])
    f = nonlin.activation(lambda x, a=0.375, c=2.5: formula(np, x, a, c))
    found = [*f.backward(np.ones(1), x, wrt=("a", "c")), f.derivative(x, 2)[0]]
    orders = [(0, 1, 0), (0, 0, 1), (2, 0, 0)]
    exact = [float(mpmath.diff(lambda *v: formula(mpmath, *v), (-1.5, 0.375, 2.5), n)) for n in orders]
    np.testing.assert_allclose(found, exact, rtol=1e-14)


def test_the_formula_is_shown_as_typed_and_rewritten_once():
    graph = ISRU._binding.variant.graph
    assert written(graph) == "x / sqrt(a * x^2 + c)"
    calling = nonlin.activation(lambda x, a=1.0, c=1.0: ISRU(x, a=a, c=c))
    assert calling._binding.variant.graph is graph


@needs_compiler
@pytest.mark.parametrize("f", [ISRU, SOFTSIGN])
def test_onnx_exports_reach_the_limits(f, tmp_path):
    import onnxruntime

    f, x = f.with_params(a=4.0), np.float32([0.5, 1e4, -3e38])
    model = nonlin.Network([(np.ones((1, 1), np.float32), None, f)]).to_onnx().SerializeToString()
    (y,) = onnxruntime.InferenceSession(model).run(None, {"x": x[:, None]})
    np.testing.assert_allclose(y[:, 0], f(x), rtol=3e-7)
    in_c = (library := Library(tmp_path)).add_function(f, np.float32)
    library.build()
    np.testing.assert_allclose(in_c(x), f.value_and_derivative(x), rtol=5e-7, atol=1e-37)
