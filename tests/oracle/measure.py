"""The accuracy contract: how error is counted, and how much is allowed."""

from dataclasses import dataclass, replace

import numpy as np

from .formats import FLOAT64, cast, eps, is_half, largest, ulp

quietly = np.errstate(all="ignore")

# From here on the exponential of a distance is under the floor, so more distance excuses nothing.
_FARTHEST = 1000.0


def floor(dtype):
    return 1e-300 if dtype == FLOAT64 else 1e-35


@dataclass(frozen=True)
class Expected:
    """Exact results for inputs `x`, which a result may miss by `bound` times `step`.

    `exact` may be wider than float64 (long double or mpmath). `claimed` is False where the
    contract promises nothing.
    """

    x: np.ndarray
    exact: np.ndarray
    step: np.ndarray
    bound: float
    measure: str
    claimed: np.ndarray | bool = True

    @quietly
    def errors(self, result):
        """Each error in steps: 0 under the floor, infinite for a NaN that is wrong or missing."""
        dtype = self.x.dtype
        got, exact = cast(result, FLOAT64), cast(self.exact, FLOAT64)
        gap = np.abs(cast(got - self.exact, FLOAT64))
        if not np.isfinite(gap).all():
            # An infinity stands for every number from one ULP past the largest float.
            short_of_overflow = largest(dtype) - exact * np.sign(got) + ulp(np.inf, dtype)
            gap = np.where(np.isinf(got), np.maximum(short_of_overflow, 0), gap)
            gap = np.where(np.isnan(got) & np.isnan(exact), 0, gap)
        errors = np.where((gap < floor(dtype)) | np.logical_not(self.claimed), 0, gap / self.step)
        return np.where(np.isnan(errors), np.inf, errors)

    def check(self, result, label="result", slack=1):
        """Fail, naming the worst input, unless every error is within `slack` times the bound."""
        assert result.dtype == self.x.dtype, f"{label}: dtype {result.dtype}, not {self.x.dtype}"
        assert result.shape == self.exact.shape, f"{label}: shape {result.shape}, not {self.exact.shape}"
        errors = self.errors(result)
        failures = np.count_nonzero(errors > slack * self.bound)
        if failures:
            at = np.unravel_index(errors.argmax(), errors.shape)
            raise AssertionError(
                f"{label}, {result.dtype}: {errors[at]:.3g} {self.measure} (limit {slack * self.bound:g}) "
                f"at x = {float(self.x[at])!r}, index {tuple(map(int, at))}: got {float(result[at])!r}, "
                f"exact {float(self.exact[at])!r}; {failures} of {errors.size} fail"
            )

    def only(self, mask):
        return replace(self, claimed=self.claimed & mask)

    @quietly
    def times(self, *factors):
        """For `backward` and `gated`: this bound and floor times each other factor, plus 1 ULP for each."""
        dtype = self.x.dtype
        exact, allowed = self.exact, np.maximum(self.bound * self.step, floor(dtype))
        for factor in (cast(factor, FLOAT64) for factor in factors):
            exact, allowed = exact * factor, allowed * np.abs(factor)
        rounded = cast(exact, FLOAT64)
        # A product cannot recover a finite answer from a function that has itself overflowed.
        overflowed = (np.abs(cast(self.exact, FLOAT64)) > largest(dtype)) & np.isfinite(self.x)
        allowed = allowed + len(factors) * ulp(rounded, dtype)
        return Expected(self.x, exact, allowed, 1, "allowances", self.claimed & ~overflowed)


def _ulps(x, exact):
    return ulp(cast(exact, FLOAT64), x.dtype)


@quietly
def _units(x, exact, slope):
    wide = cast(x, FLOAT64)
    moved = np.abs(cast(slope, FLOAT64)) * ulp(wide, x.dtype)
    return _ulps(x, exact) + np.where(np.isfinite(wide) & np.isfinite(moved), moved, 0)


@quietly
def value(x, exact, slope, units, far=np.inf):
    if is_half(x.dtype) and far < np.inf:
        step = np.where(np.abs(cast(x, FLOAT64)) > far, _units(x, exact, slope), _ulps(x, exact))
        return Expected(x, exact, step, 1, "ULP, or units far out")
    if units and not is_half(x.dtype):
        return Expected(x, exact, _units(x, exact, slope), 3, "units")
    return Expected(x, exact, _ulps(x, exact), 1 if is_half(x.dtype) else 3, "ULP")


def first_derivative(x, exact, slope):
    return Expected(x, exact, _units(x, exact, slope), 1 if is_half(x.dtype) else 6, "units")


def second_derivative_units(dtype):
    return 1 if is_half(dtype) else 8


@quietly
def second_derivative(x, exact, slope):
    units = second_derivative_units(x.dtype) * _units(x, exact, slope)
    if is_half(x.dtype):
        return Expected(x, exact, units + eps(x.dtype), 1, "allowances")
    size = np.clip(np.abs(cast(exact, FLOAT64)), 1, largest(x.dtype))
    return Expected(x, exact, units + 100 * eps(x.dtype) * size, 1, "allowances")


def softmax_like(x, exact, distance):
    count = 1 if is_half(x.dtype) else 8 + np.minimum(cast(distance, FLOAT64), _FARTHEST)
    return Expected(x, exact, count * _ulps(x, exact), 1, "allowances")


@quietly
def summed(x, exact, terms, distance=0):
    """For a result that can cancel: relative to `terms`, the summed sizes of what is added."""
    count = 1 if is_half(x.dtype) else 16 + np.minimum(cast(distance, FLOAT64), _FARTHEST)
    allowed = count * eps(x.dtype) * np.minimum(cast(terms, FLOAT64), largest(x.dtype))
    # A subnormal result cannot be closer than its spacing.
    return Expected(x, exact, np.maximum(allowed, ulp(0, x.dtype)), 1, "allowances")
