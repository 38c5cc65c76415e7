"""A function's lowest and highest values: at a turning point, at a break, or approached far out."""

import math
from typing import Any, NamedTuple

import numpy as np

from nonlin.facts.breaks import Break, Points, sign_changes

_TIE = 1e-12


class Extreme(NamedTuple):
    value: float
    x: float | None  # Where it is reached, or None if it is only approached.
    on_interval: bool = False  # Whether the function keeps this value on an interval beside x.


def extremes(curve: Any, grid: Points, breaks: list[Break]) -> tuple[Extreme, Extreme]:
    candidates = [Extreme(limit, None) for side in (-1, 1) if not math.isnan(limit := _limit(curve, side))]
    for point in breaks:
        flat = [float(curve(point.x + side * 1e-4)) for side in (-1, 1)]
        stays = [flat[0] == float(curve(point.x - 2e-4)), flat[1] == float(curve(point.x + 2e-4))]
        candidates += [Extreme(value, point.x, True) for value, same in zip(flat, stays, strict=True) if same]
        candidates += [Extreme(value, point.x if i == 1 else None) for i, value in enumerate(point.values)]
    turning = np.append(sign_changes(curve.derivative, grid), 0.0)
    candidates += [Extreme(float(curve(x)), x) for x in sorted(turning.tolist(), key=abs)]
    candidates = [candidate for candidate in candidates if not math.isnan(candidate.value)]
    return _furthest(candidates, -1), _furthest(candidates, 1)


def _furthest(candidates: list[Extreme], side: int) -> Extreme:
    best = max(side * candidate.value for candidate in candidates)
    tied = [c for c in candidates if math.isclose(side * c.value, best, rel_tol=_TIE, abs_tol=1e-19)]
    return max(tied, key=lambda candidate: (candidate.x is not None, candidate.on_interval))


def _limit(curve: Any, side: int) -> float:
    """The limit at one infinity, or NaN. A user's formula may have one although it gives NaN there."""
    near, far, exact = curve(side * np.array([1e7, 1e14, np.inf])).tolist()
    if not math.isnan(exact):
        return float(exact)
    if math.isinf(far) or abs(far) > 1e3 * max(abs(near), 1):
        return math.copysign(math.inf, far)
    return round(float(far), 9) if math.isclose(near, far, abs_tol=1e-6) else math.nan
