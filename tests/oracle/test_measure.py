"""The error measure fails what it should."""

import numpy as np
import pytest

from . import measure
from .arithmetic import mp
from .formats import DTYPES, FLOAT16, FLOAT32, FLOAT64, eps, finfo, largest, ulp


def error(got, exact, dtype=FLOAT32, x=1.0, slope=0.0):
    expected = measure.value(np.array([x], dtype), np.array([exact]), np.array([slope]), units=True)
    return expected.errors(np.array([got], dtype))[0]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_ulp_is_the_spacing(dtype):
    spacings = [eps(dtype), eps(dtype) / 2, 2 * eps(dtype), float(finfo(dtype).smallest_subnormal)]
    assert ulp(np.array([1, 0.99, -3, 0]), dtype).tolist() == spacings


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_one_ulp_past_the_bound_fails_and_names_the_input(dtype):
    expected = measure.value(np.array([2, 7], dtype), np.ones(2), np.zeros(2), units=False)
    bound = 1 if dtype.itemsize == 2 else 3
    expected.check(np.array([1, 1 + bound * eps(dtype)], dtype))
    too_far = np.array([1, 1 + (bound + 1) * eps(dtype)], dtype)
    with pytest.raises(AssertionError, match=rf"{bound + 1} ULP .* x = 7\.0"):
        expected.check(too_far)
    expected.check(too_far, slack=4)


def test_a_wrong_dtype_or_shape_fails():
    expected = measure.value(np.ones(2, FLOAT32), np.ones(2), np.zeros(2), units=False)
    with pytest.raises(AssertionError, match="dtype"):
        expected.check(np.ones(2))
    with pytest.raises(AssertionError, match="shape"):
        expected.check(np.ones(1, FLOAT32))


def test_a_unit_adds_what_moving_the_input_explains():
    assert error(1 + 9 * eps(FLOAT32), 1.0, x=4.0, slope=-2.0) == 1
    assert error(1 + 9 * eps(FLOAT32), 1.0, x=np.inf, slope=-2.0) == 9
    assert error(1 + 9 * eps(FLOAT16), 1.0, FLOAT16, x=4.0, slope=-2.0) == 9


def test_float64_is_measured_against_the_unrounded_answer():
    assert error(1.0, 1 + mp.mpf(2) ** -54, FLOAT64) == 0.25


def test_the_floor():
    assert error(0, 9e-36) == error(0, 9e-301, FLOAT64) == 0
    assert error(0, 2e-35) > 1e6
    assert error(0, 2e-300, FLOAT64) > 1e6


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_nan_and_infinity(dtype):
    top, inf, nan = largest(dtype), np.inf, np.nan
    for got, exact in [(nan, nan), (inf, inf), (-inf, -inf), (inf, 2 * mp.mpf(top))]:
        assert error(got, exact, dtype) == 0
    wrong = [(nan, 1), (1, nan), (inf, nan), (nan, inf), (inf, -inf), (top, inf), (inf, top / 2), (inf, 0)]
    for got, exact in [*wrong, (top, 2 * mp.mpf(top))]:
        assert error(got, exact, dtype) > 100
    assert error(inf, top, dtype) == 1


def test_a_product_scales_the_bound_and_the_floor():
    x, factor = np.ones(2, FLOAT32), np.full(2, 1024, FLOAT32)
    product = measure.value(x, np.array([1.0, 0.0]), np.zeros(2), units=False).times(factor)
    assert (product.errors(np.array([1024 * (1 + 4 * eps(FLOAT32)), 1e-32], FLOAT32)) <= 1).all()
    assert (product.errors(np.array([1024 * (1 + 5 * eps(FLOAT32)), 2e-32], FLOAT32)) > 1).all()


def test_the_other_bounds():
    x, one, step = np.ones(1, FLOAT32), np.ones(1), eps(FLOAT32)
    for expected, ulps in [
        (measure.first_derivative(x, one, one), 12),
        (measure.second_derivative(x, one, 0 * one), 108),
        (measure.softmax_like(x, one, 3 * one), 11),
        (measure.summed(x, one, 2 * one, 3 * one), 38),
    ]:
        expected.check(x + ulps * step)
        with pytest.raises(AssertionError):
            expected.check(x + (ulps + 1) * step)
