"""NumPy's functions that a formula gets as compositions of simpler ones. They work on any stand-in."""

import itertools
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from nonlin.graph.tracing.refusals import FormulaError


def _polyval(p: Any, x: Any) -> Any:
    """Horner's rule, highest power first."""
    total, *others = list(p) or [0.0]
    for coefficient in others:
        total = total * x + coefficient
    return total if others else np.zeros_like(x, dtype=float) + total


def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Any:
    """A knot belongs to the piece on its right, which also gives it its slope."""
    if period is not None:
        raise FormulaError("np.interp takes no period= in a formula: write np.interp(x % period, ...)")
    knots, values = list(xp), list(fp)
    if len(knots) != len(values) or not knots:
        raise ValueError(f"np.interp needs one value for each knot, but has {len(values)} for {len(knots)}")
    fixed = all(issubclass(type(knot), numbers.Real) for knot in knots)
    if fixed and not all(a <= b for a, b in itertools.pairwise(knots)):
        raise FormulaError("the knots of np.interp must be in increasing order")

    def between(first: int, last: int) -> Any:
        """Halving the knots leaves few choices on the way to each value, and so keeps its gradient short."""
        if last - first > 1:
            middle = (first + last) // 2
            return np.where(x < knots[middle], between(first, middle), between(middle, last))
        if fixed and knots[first] == knots[last]:  # A jump, with no x in between.
            return values[last] + 0 * x
        slope = (values[last] - values[first]) / (knots[last] - knots[first])
        return slope * (x - knots[first]) + values[first]

    beyond = values[-1] if right is None else np.where(x > knots[-1], right, values[-1])
    inside = np.where(x >= knots[-1], beyond, between(0, len(knots) - 1))
    return np.where(x < knots[0], values[0] if left is None else left, inside)


OF_VECTORS: dict[str, Callable[..., Any]] = {"polyval": _polyval, "interp": _interp}
