"""A definition with its parameters fixed, evaluated precisely (mpmath) or quickly (float64)."""

import copy
import inspect
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from . import measure
from .arithmetic import PRECISE, QUICK, mp
from .formats import FLOAT64, cast, compute_type, ulp
from .jet import Jet

# So far out that even its square root overflows float64, and the reciprocal of that underflows.
_FAR = mp.mpf(2) ** 2200


@dataclass(frozen=True)
class Kink:
    """A point where two pieces meet, with the value and derivatives on either side."""

    at: float
    slope: float
    left: list
    right: list

    def slope_for(self, subgradient):
        jumps = abs(self.left[0] - self.right[0]) > 1e-9
        if subgradient is None or jumps:
            return self.slope
        return (1 - subgradient) * self.left[1] + subgradient * self.right[1]


def _with_numbers(convert, params):
    """The parameters with each number converted, those in a vector of coefficients included."""
    return {
        name: tuple(map(convert, v)) if isinstance(v, tuple) else convert(v) if isinstance(v, float) else v
        for name, v in params.items()
    }


class Curve:
    """The exact function that a call with `params` on an array of `dtype` should compute."""

    def __init__(self, definition, params, dtype):
        self.definition = definition
        self.dtype = dtype
        self.params = _with_numbers(self._round, definition.defaults | params)

    def _round(self, number):
        return float(compute_type(self.dtype).type(number))

    def _resolve(self, field):
        if not callable(field):
            return field
        return field(*(self.params[name] for name in inspect.signature(field).parameters))

    def _precise_params(self):
        return _with_numbers(mp.mpf, self.params)

    def at(self, x, order=3):
        """The formula's value and derivatives at one finite point, in mpmath."""
        x = mp.mpf(x)
        # Textbook forms cancel by a power of x: x - tanh(x) near 0, x + sqrt(x^2 + b) far from it.
        with mp.workprec(128 + 2 * abs(mp.mag(x) if x else 0)):
            jet = self.definition.formula(Jet.variable(x, order, PRECISE), **self._precise_params())
            return [mp.convert(term) for term in jet.terms]

    def parameter_slope(self, x, name):
        """The derivative with respect to a parameter at one point, in mpmath."""
        params = self._precise_params()
        params[name] = Jet.variable(params[name], 1, PRECISE)
        return mp.convert(self.definition.formula(params[name].lift(x), **params).terms[1])

    @cached_property
    def kinks(self):
        kinks = []
        for at, slope in (self._resolve(self.definition.kinks) or {}).items():
            # With rounded parameters a kink can fall between floats: the nearest one takes its slope.
            nudge = abs(at) * mp.mpf(2) ** -52 + mp.mpf(2) ** -1100
            left, right = ([float(term) for term in self.at(at + side * nudge)] for side in (-1, 1))
            kinks.append(Kink(self._round(at), float(slope), left, right))
        return kinks

    @cached_property
    def limits(self):
        """{infinity: the limits of the value and three derivatives}, with NaN where there is none."""
        limits = {}
        for side in (-1, 1):
            near, far = (cast(self.at(side * scale * _FAR), FLOAT64) for scale in (1, 3))
            limits[side * np.inf] = np.where(near == far, near, np.nan)
        return limits

    def precise(self, x, order=3):
        """Value and derivatives at each float64 in `x`, as arrays of mpmath numbers."""
        rows = [self.at(point, order) if np.isfinite(point) else [mp.nan] * (order + 1) for point in x]
        return list(np.array(rows, object).T)

    @measure.quietly
    def quick(self, x, order=3):
        """The same in float64 arithmetic, which is enough to judge float32 and narrower."""
        formula = self.definition.stable or self.definition.formula
        jet = formula(Jet.variable(x, order, QUICK), **self.params)
        return [np.broadcast_to(cast(term, FLOAT64), x.shape) for term in jet.terms]

    @measure.quietly
    def expect(self, x, order=2):
        """What the contract expects of the value and of each derivative up to `order` (1 or 2)."""
        wide = cast(x, FLOAT64)
        terms = (self.precise if self.dtype == FLOAT64 else self.quick)(wide, order + 1)
        claimed = [True] * len(terms)
        if not np.isfinite(wide).all():
            terms = [np.where(np.isnan(wide), np.nan, term) for term in terms]
            for infinity, limits in self.limits.items():
                for n, limit in enumerate(limits[: len(terms)]):
                    terms[n] = np.where(wide == infinity, limit, terms[n])
                    if np.isnan(limit):
                        claimed[n] = claimed[n] & (wide != infinity)
        slopes = terms[1:]
        for kink in self.kinks:
            here = wide == kink.at
            steeper = np.maximum(np.abs(kink.left[1:]), np.abs(kink.right[1:]))
            slopes = [np.where(here, side, slope) for side, slope in zip(steeper, slopes, strict=False)]
            terms[1] = np.where(here, kink.slope, terms[1])
            claimed[2] = claimed[2] & ~here
        return [e.only(mask) for e, mask in zip(self.contract(x, terms, slopes), claimed, strict=False)]

    def contract(self, x, terms, slopes):
        """Attach the bounds to exact `terms`; `slopes[n]` is the derivative of `terms[n]`."""
        units, far = map(self._resolve, (self.definition.units, self.definition.far))
        expected = [
            measure.value(x, terms[0], slopes[0], units, far),
            measure.first_derivative(x, terms[1], slopes[1]),
        ]
        if len(slopes) > 2:
            expected.append(measure.second_derivative(x, terms[2], slopes[2]))
        if not self.definition.rounded_parameters:
            return expected
        moved = self._moved_by_parameters(cast(x, FLOAT64), len(expected) - 1)
        # The second derivative's step is its whole allowance, of which the units are only a part.
        counts = 1, 1, measure.second_derivative_units(self.dtype)
        return [replace(e, step=e.step + n * m) for e, n, m in zip(expected, counts, moved, strict=False)]

    @measure.quietly
    def _moved_by_parameters(self, x, order):
        """For the value and each derivative, the changes that the parameters' next floats cause, summed."""
        nudge = 2.0**-24  # Far above float64's rounding, and small enough for the change to be linear.
        before, moved = np.array(self.quick(x, order)), 0.0
        for name, value in self.params.items():
            for index, number in enumerate(np.atleast_1d(value)):
                nudged = np.where(np.arange(np.size(value)) == index, number * (1 + nudge), value).tolist()
                other = copy.copy(self)
                other.params = self.params | {name: tuple(nudged) if np.ndim(value) else nudged[0]}
                change = abs(other.quick(x, order) - before) / (nudge * abs(number))
                moved = moved + np.where(np.isfinite(change), change, 0) * ulp(
                    number, compute_type(self.dtype)
                )
        return moved
