"""What the general tests leave out: poly_norm, and the gradients for vectors and for JumpReLU's threshold."""

import numpy as np
import pytest

import nonlin
from tests.oracle import measure, poly_norm
from tests.oracle.curve import Curve
from tests.oracle.elementwise import ELEMENTWISE
from tests.oracle.formats import FLOAT32, FLOAT64, cast, largest
from tests.oracle.rowwise import CAN_JUDGE_FLOAT64

from .matrix import matrix
from .trials import factors

SETTINGS = [{}, {"weight": (-0.7, 0.0, 1.3), "bias": 0.4, "eps": 0.01}]


@pytest.mark.one_in(2)
@pytest.mark.skipif(not CAN_JUDGE_FLOAT64, reason="long double is float64 here")
@pytest.mark.parametrize("masked", [False, True])
@matrix(["poly_norm"], rotate=True)
def test_poly_norm(name, dtype, subject, masked):
    rng, top = np.random.default_rng(0), largest(dtype)
    sizes = np.array([0, 8 / top, 1e-4, 0.03, 1, 30, top**0.3, top**0.6, top / 8])[:, None]
    for length, params in zip((1, 17, 100, 5000), SETTINGS * 2, strict=True):
        x = cast(sizes * rng.normal(size=(len(sizes), length)), dtype)
        grad, mask = factors(x.shape, dtype, seed=5, binades=2), rng.random(x.shape) < 0.7 if masked else True
        expected = poly_norm.expect(x, grad, mask, **params)
        options = {"weight": np.float64(nonlin.poly_norm.params["weight"])} | params
        options["weight"] = np.array(options["weight"], np.promote_types(dtype, np.float32))
        if masked:
            x, options["where"] = np.where(mask, x, cast(np.nan, dtype)), mask
        gradients = subject.call(nonlin.poly_norm.backward, grad, x, wrt=("x", "weight"), **options)
        for wanted, result in zip(
            expected, (subject.call(nonlin.poly_norm, x, **options), *gradients), strict=True
        ):
            subject.check(wanted, result, f"poly_norm{params} of {x.shape}")


def test_poly_norm_on_other_axes_and_lengths_and_at_infinity(path):
    x = np.random.default_rng(1).normal(size=(40, 3))
    for weight in (2.0,), (0.1, 0.2, 0.3, 0.4):
        poly_norm.expect(x.T, x.T, weight=weight)[0].check(nonlin.poly_norm(x, 0, weight=weight).T)
    special = nonlin.poly_norm(np.array([[-np.inf, 1, 0, 2], [np.nan, 1, 0, 2]]))
    np.testing.assert_allclose(special, [[-2 / 3, 0, 0, 0], [np.nan] * 4], atol=1e-300)


@matrix(["rational"], (FLOAT32, FLOAT64), rotate=True)
def test_the_gradients_of_rationals_coefficients(name, dtype, subject):
    rng = np.random.default_rng(2)
    x, grad = cast(rng.uniform(-4, 4, (3, 21)), dtype), factors((3, 21), dtype, seed=1, binades=1)
    x[0, :2] = 3e7, -1e12
    grad[0, :2] = 1e-7, 1e-12
    a, b = (cast(rng.normal(size=count), dtype) for count in (6, 4))
    results = subject.call(
        nonlin.rational.backward, grad, x, wrt=("numerator", "denominator"), numerator=a, denominator=b
    )
    powers = x.astype(np.longdouble).ravel() ** np.arange(6)[:, None]
    inner = b @ powers[1:5]
    by_a = grad.ravel() * powers / (1 + abs(inner))
    by_b = -np.sign(inner) * (a @ powers) / (1 + abs(inner)) * by_a[1:5]
    for given, terms, result in zip((a, b), (by_a, by_b), results, strict=True):
        subject.check(measure.summed(given, terms.sum(1), abs(terms).sum(1)), result, name)


@pytest.mark.parametrize("lengths", [(5, 4), (8, 6), (2, 1)])
def test_rational_of_other_degrees(path, lengths):
    """Far out, the quotient rule's two terms cancel: wholly, if the degrees are equal."""
    rng = np.random.default_rng(3)
    x = np.float32(rng.choice([-1, 1], 5000) * 10 ** rng.uniform(-2, 6, 5000))
    params = {
        k: tuple(rng.normal(size=n).tolist()) for k, n in zip(nonlin.rational.params, lengths, strict=True)
    }
    expected = Curve(ELEMENTWISE["rational"], params, FLOAT32).expect(x, order=1)
    for wanted, result in zip(expected, nonlin.rational.value_and_derivative(x, **params), strict=True):
        wanted.check(result, slack=4 if path == "portable" else 1)


def test_snake_in_its_dip(path):
    """It is flat there, and with these alphas its value lies just under a power of two."""
    for alpha in np.linspace(1.14, 1.17, 20).tolist():
        x = np.float32(np.linspace(-0.85, -0.75, 20_000) / alpha)
        expected = Curve(ELEMENTWISE["snake"], {"alpha": alpha}, FLOAT32).expect(x, order=1)[0]
        expected.check(nonlin.snake(x, alpha=alpha), slack=4 if path == "portable" else 1)


def test_rational_of_equal_degrees_levels_off(path):
    x = np.float32([-np.inf, -1e30, 3e38, np.inf])
    assert nonlin.rational(x, numerator=(1, 2, 3, 0), denominator=(5, -4)).tolist() == [0.75] * 4


def test_rational_starts_as_leaky_relu():
    x = np.linspace(-3, 3, 601)
    assert abs(nonlin.rational(x) - np.maximum(x, 0.01 * x)).max() < 0.034


@matrix(["jump_relu"], (FLOAT32, FLOAT64), rotate=True)
def test_the_pseudo_derivative_of_jump_relu(name, dtype, subject):
    x = cast([[0.0, 1.75, 1.875, 2.0, 2.125, 2.25, 9.0]], dtype)
    options = {"threshold": np.full_like(x, 2), "bandwidth": 0.5, "wrt": ("x", "threshold")}
    by_x, by_threshold = subject.call(nonlin.jump_relu.backward, np.ones_like(x), x, **options)
    assert by_x.tolist() == [[0, 0, 0, 0, 1, 1, 1]]
    assert by_threshold.tolist() == [[0, 0, -4, -4, -4, 0, 0]]
