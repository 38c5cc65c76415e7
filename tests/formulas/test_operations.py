"""Each operation that a formula may use is within 4 ULP."""

import mpmath
import numpy as np
import pytest
import scipy.special

import nonlin
from tests.support.paths import PATHS, use_path

M = mpmath.mp.clone()
M.dps = 40


def real(function):
    def exact(x):
        y = function(x)
        return M.nan if isinstance(y, M.mpc) else y

    return exact


def tail(function):
    """mpmath cannot take the error function of a huge number."""
    return lambda x: function(max(min(x, 50), -50))


def power(exponent):
    return (lambda x: x**exponent), real(lambda x: M.power(x, exponent))


OPERATIONS = {
    "exp": (np.exp, lambda x: M.exp(max(min(x, 999), -999))),
    "exp2": (np.exp2, lambda x: M.mpf(2) ** max(min(x, 1999), -1999)),
    "expm1": (np.expm1, lambda x: M.expm1(max(min(x, 999), -999))),
    "log": (np.log, real(M.log)),
    "log2": (np.log2, real(lambda x: M.log(x, 2))),
    "log10": (np.log10, real(M.log10)),
    "log1p": (np.log1p, real(M.log1p)),
    "logaddexp": (lambda x: np.logaddexp(x, 1), lambda x: max(x, 1) + M.log1p(M.exp(-min(abs(x - 1), 999)))),
    "logaddexp2": (
        lambda x: np.logaddexp2(x, 0),
        lambda x: max(x, 0) + M.log1p(M.mpf(2) ** -min(abs(x), 1999)) / M.ln2,
    ),
    "sqrt": (np.sqrt, real(M.sqrt)),
    "cbrt": (np.cbrt, lambda x: M.sign(x) * M.cbrt(abs(x))),
    "hypot": (lambda x: np.hypot(x, 3), lambda x: M.hypot(x, 3)),
    "sin": (np.sin, M.sin),
    "cos": (np.cos, M.cos),
    "tan": (np.tan, M.tan),
    "arcsin": (np.arcsin, real(M.asin)),
    "arccos": (np.arccos, real(M.acos)),
    "arctan": (np.arctan, M.atan),
    "sinh": (np.sinh, lambda x: M.sinh(max(min(x, 999), -999))),
    "cosh": (np.cosh, lambda x: M.cosh(max(min(x, 999), -999))),
    "arcsinh": (np.arcsinh, M.asinh),
    "arccosh": (np.arccosh, real(M.acosh)),
    "arctanh": (np.arctanh, real(M.atanh)),
    "erf": (scipy.special.erf, tail(M.erf)),
    "erfc": (scipy.special.erfc, tail(M.erfc)),
    "normal_cdf": (nonlin.ops.normal_cdf, tail(M.ncdf)),
    "expit": (scipy.special.expit, lambda x: 1 / (1 + M.exp(-max(min(x, 999), -999)))),
    "floor": (np.floor, M.floor),
    "ceil": (np.ceil, M.ceil),
    "cube": power(3),
    "seventh power": power(7),
    "power 1.5": power(1.5),
    "power -40.25": power(-40.25),
    "power of 1.25": (lambda x: 1.25**x, lambda x: M.mpf(1.25) ** max(min(x, 9999), -9999)),
}


def inputs(dtype):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    reach = np.log(float(info.max))
    with np.errstate(under="ignore"):
        sizes = [
            np.exp(rng.uniform(-reach, reach, 120)),
            np.exp(rng.uniform(-12, 10, 200)),
            rng.uniform(0, 3, 200),
        ]
        sizes += [
            rng.uniform(0, reach * 1.06, 100),
            np.pi / 2 * rng.integers(1, 6000, 40),
            [reach - 1e-3, reach + 0.5],
        ]
        x = np.concatenate([*sizes, 1 + info.eps * np.array([-3, 0, 2])]).astype(dtype)
    return np.concatenate([x, -x])


@pytest.mark.one_in(2)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", OPERATIONS)
def test_accuracy(name, dtype):
    formula, definition = OPERATIONS[name]
    x, info, activation = inputs(dtype), np.finfo(dtype), nonlin.activation(formula)
    exact = [definition(M.mpf(float(point))) for point in x]
    with np.errstate(all="ignore"):
        rounded = np.array([float(y) for y in exact]).astype(dtype)
        ulp = np.spacing(np.minimum(abs(rounded), info.max / 2)).astype(float)
        if name in ("sin", "cos", "tan"):
            slope = (
                1 + rounded.astype(float) ** 2 if name == "tan" else np.sqrt(1 - rounded.astype(float) ** 2)
            )
            ulp += np.where(abs(x) > 1e4, slope * np.spacing(abs(x)), 0)
    finite = np.isfinite(rounded)
    for path in PATHS:
        with use_path(path):
            result = activation(x)
        np.testing.assert_array_equal(result[~finite], rounded[~finite], path)
        errors = np.array(
            [float(abs(float(a) - b)) for a, b, ok in zip(result, exact, finite, strict=True) if ok]
        )
        errors = np.where(errors < (1e-35 if dtype is np.float32 else 1e-300), 0, errors / ulp[finite])
        assert errors.max() <= (16 if path == "portable" else 4), (path, x[finite][errors.argmax()])


@pytest.mark.parametrize("name", [name for name in OPERATIONS if name not in ("floor", "ceil")])
def test_derivatives(name):
    formula, definition = OPERATIONS[name]
    x = [1.25, 2.5] if name == "arccosh" else [0.25, 0.8]
    for order in (1, 2):
        expected = [float(M.diff(definition, M.mpf(point), order)) for point in x]
        np.testing.assert_allclose(nonlin.activation(formula).derivative(x, order), expected, rtol=1e-13)


@pytest.mark.parametrize("name", OPERATIONS)
def test_special_values_match_numpy(name):
    formula = scipy.special.ndtr if name == "normal_cdf" else OPERATIONS[name][0]
    x = np.array([np.inf, -np.inf, np.nan, 0.0, 1.0, -1.0])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(nonlin.activation(OPERATIONS[name][0])(x), formula(x), rtol=1e-15)


def test_a_run_time_exponent(path):
    raised = nonlin.activation(lambda x, n=2.0: x**n)
    x = np.array([-np.inf, -2.0, -1.0, -0.0, 0.0, 0.5, 1.0, 3.0, np.inf])
    for n in (0.0, 1.0, 2.0, 3.0, -1.0, -2.0, 2.5, np.inf):
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(raised(x, n=n), x**n, rtol=1e-15)
    np.testing.assert_allclose(raised.derivative([-2.0, 0.0, 3.0]), [-4, 0, 6])
    np.testing.assert_allclose(raised.backward(1.0, [0.0, 3.0], wrt="n"), 9 * np.log(3))


ERF, EXPIT = scipy.special.erf, scipy.special.expit

# Each cancels, as typed, near 0 or in a tail.
NEAR_ONE = {
    "log(1 - u)": (lambda x: np.log(1 - x / 64), lambda x: M.log(1 - x / 64)),
    "log(-u + 1)": (lambda x: np.log(-x / 64 + 1), lambda x: M.log(1 - x / 64)),
    "log2(1 + u)": (lambda x: np.log2(1 + x / 64), lambda x: M.log(1 + x / 64, 2)),
    "log10(1 - u)": (lambda x: np.log10(1 - x / 64), lambda x: M.log10(1 - x / 64)),
    "log(1 - exp)": (lambda x: np.log(1 - np.exp(-abs(x))), lambda x: M.log(1 - M.exp(-abs(x)))),
    "log(1 - erf)": (lambda x: np.log(1 - ERF(x / 8)), lambda x: M.log(1 - M.erf(x / 8))),
    "log(1 + erf)": (lambda x: np.log(1 + ERF(x / 8)), lambda x: M.log(1 + M.erf(x / 8))),
    "log(1 + tanh)": (lambda x: np.log(1 + np.tanh(x)), lambda x: M.log(1 + M.tanh(x))),
    "log(1 - tanh)": (lambda x: np.log(1 - np.tanh(x)), lambda x: M.log(1 - M.tanh(x))),
    "1 - tanh": (lambda x: 1 - np.tanh(x), lambda x: 1 - M.tanh(x)),
    "tanh - 1": (lambda x: np.tanh(x) - 1, lambda x: M.tanh(x) - 1),
    "-1 + exp": (lambda x: -1 + np.exp(x), M.expm1),
    "erf - 1": (lambda x: ERF(x / 8) - 1, lambda x: M.erf(x / 8) - 1),
    "1 - erfc": (lambda x: 1 - scipy.special.erfc(x), M.erf),
    "sigmoid - 1": (lambda x: EXPIT(x) - 1, lambda x: -1 / (1 + M.exp(x))),
    "1 - ndtr": (lambda x: 1 - scipy.special.ndtr(x / 4), lambda x: M.ncdf(-x / 4)),
}


@pytest.mark.parametrize("name", NEAR_ONE)
def test_sums_with_one_keep_their_digits(name):
    formula, definition = NEAR_ONE[name]
    x = np.float32([-30, -2, -0.3, -1e-4, -1e-12, 1e-12, 1e-4, 0.3, 2, 30])
    values, slopes = nonlin.activation(formula).value_and_derivative(x)
    with M.workdps(100):
        np.testing.assert_allclose(values, [float(definition(M.mpf(float(at)))) for at in x], rtol=1e-6)
        np.testing.assert_allclose(
            slopes[1:-1], [float(M.diff(definition, float(at))) for at in x[1:-1]], rtol=2e-6
        )
