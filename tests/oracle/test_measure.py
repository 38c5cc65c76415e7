"""Each bound of the contract fails a result that is just past it."""

import numpy as np
import pytest

from . import measure
from .arithmetic import mp
from .formats import DTYPES, FLOAT32, eps, largest


def error(got, exact, dtype=FLOAT32, x=1.0, slope=0.0):
    expected = measure.value(np.array([x], dtype), np.array([exact]), np.array([slope]), units=True)
    return expected.errors(np.array([got], dtype))[0]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_one_ulp_past_the_bound_fails_and_names_the_input(dtype):
    expected = measure.value(np.array([2, 7], dtype), np.ones(2), np.zeros(2), units=False)
    bound = 1 if dtype.itemsize == 2 else 3
    expected.check(np.array([1, 1 + bound * eps(dtype)], dtype))
    too_far = np.array([1, 1 + (bound + 1) * eps(dtype)], dtype)
    with pytest.raises(AssertionError, match=rf"{bound + 1} ULP .* x = 7\.0"):
        expected.check(too_far)
    expected.check(too_far, slack=4)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_nan_and_infinity(dtype):
    top, inf, nan = largest(dtype), np.inf, np.nan
    for got, exact in [(nan, nan), (inf, inf), (-inf, -inf), (inf, 2 * mp.mpf(top))]:
        assert error(got, exact, dtype) == 0
    wrong = [(nan, 1), (1, nan), (inf, nan), (nan, inf), (inf, -inf), (top, inf), (inf, top / 2), (inf, 0)]
    for got, exact in [*wrong, (top, 2 * mp.mpf(top))]:
        assert error(got, exact, dtype) > 100
    assert error(inf, top, dtype) == 1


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
