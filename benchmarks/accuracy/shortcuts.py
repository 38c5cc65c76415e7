"""Polynomials that stand in for the oracle on tiny and saturated inputs, which are 90% of all floats."""

from math import factorial

import numpy as np

from tests.oracle.formats import FLOAT32, FLOAT64, cast, ulp
from tests.oracle.measure import floor, quietly

# In float32 ULP: too small to show in a result given to two decimals.
_TOLERANCE = 2.0**-10


class Polynomial:
    def __init__(self, coefficients):
        self.value = np.polynomial.Polynomial(coefficients).trim()
        self.slope = self.value.deriv()

    def __call__(self, x):
        return _horner(self.value.coef, x), _horner(self.slope.coef, x)


def _horner(coefficients, x):
    """In place and skipping zeros, which NumPy's own is not. A constant stays a scalar."""
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total *= x
        if coefficient:
            total += coefficient
    return total


def _candidates(curve, side, tiny):
    if tiny:
        terms = curve.at(side * 1e-300)
        taylor = [float(term) / factorial(n) if abs(term) > 1e-200 else 0 for n, term in enumerate(terms)]
        return [Polynomial(taylor[:length]) for length in (2, 3, 4)]
    far = side * 2.0**130
    value, slope = curve.at(far, order=1)
    line = cast([value - slope * far, slope], FLOAT64)
    return [Polynomial(line)] if np.isfinite(line).all() else []


@quietly
def shortcut(curve, first, last):
    """A polynomial equal to the curve and its slope from `first` to `last` in one binade, or None.

    It is the Taylor series at 0 or the asymptote. Either's remainder grows steadily towards one end of
    a binade with no kink in it, so agreement with the oracle at both ends bounds it throughout; the
    points between guard that assumption.
    """
    if not np.isfinite(first) or any(min(first, last) <= k.at <= max(first, last) for k in curve.kinks):
        return None
    x = np.linspace(first, last, 257)
    exact = curve.quick(x, order=1)
    allowed = [
        _TOLERANCE * np.maximum(ulp(y, FLOAT32), floor(FLOAT32) * (abs(y) < floor(FLOAT32))) for y in exact
    ]
    for polynomial in _candidates(curve, np.sign(last), tiny=abs(last) < 1):
        if all((abs(p - y) <= a).all() for p, y, a in zip(polynomial(x), exact, allowed, strict=True)):
            return polynomial
    return None
