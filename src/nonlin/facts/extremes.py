"""A function's lowest and highest values: at a turning point, at a break, or approached far out."""

import math
from typing import Any, NamedTuple

import numpy as np

from nonlin.facts.breaks import Break, Points, sign_changes

_TIE = 1e-12
FURTHEST = 1e12  # Turning points are sought this far from 0.


class Extreme(NamedTuple):
    value: float
    x: float | None  # Where it is reached, or None if it is only approached.
    on_interval: bool = False  # Whether the function keeps this value on an interval beside x.


def extremes(curve: Any, grid: Points, breaks: list[Break]) -> tuple[Extreme, Extreme]:
    """The minimum and the maximum."""
    if _has_pole(curve, grid):
        return Extreme(-math.inf, None), Extreme(math.inf, None)
    limits = [_limit(curve, side) for side in (-1, 1)]
    candidates = [Extreme(limit, None) for limit in limits]
    for point in sorted(breaks, key=lambda point: abs(point.x)):  # Of equal extremes, the nearest is given.
        flat = [float(curve(point.x + side * 1e-4)) for side in (-1, 1)]
        stays = [flat[0] == float(curve(point.x - 2e-4)), flat[1] == float(curve(point.x + 2e-4))]
        candidates += [Extreme(value, point.x, True) for value, same in zip(flat, stays, strict=True) if same]
        left, at, right = point.values
        candidates.append(Extreme(at, point.x))
        candidates += [Extreme(limit, None) for limit in (left, right) if abs(limit - at) > 1e-9]
    turning = sign_changes(curve.derivative, grid).tolist()
    # The domain may end at 0, as a root's does. But a curve that has only rounded to its limit is flat there.
    if np.ptp(curve(np.array([-1e-3, 0, 1e-3]))) != 0 or np.all(curve(grid) == curve(0.0)):
        turning.append(0.0)
    candidates += [Extreme(float(curve(x)), x) for x in sorted(turning, key=abs)]
    candidates += _far_turning_points(curve, grid[-1], limits)
    candidates = [candidate for candidate in candidates if not math.isnan(candidate.value)]
    return _furthest(candidates, -1), _furthest(candidates, 1)


def _has_pole(curve: Any, grid: Points) -> bool:
    """Whether the curve changes sign by passing through infinity, as 1 / x does."""
    x = sign_changes(curve, grid)[:, None]
    near, far = (np.abs(curve(x + np.maximum(1, np.abs(x)) * [-step, step])) for step in (1e-12, 1e-8))
    return bool(np.any(np.all(near / 100 > np.maximum(far, 1), axis=1)))


def _far_turning_points(curve: Any, start: float, limits: list[float]) -> list[Extreme]:
    """Those beyond the fine grid. If the waves still grow at the end of the search, they have no bound."""
    outwards = np.geomspace(start, max(start, FURTHEST), 2_000)
    x = np.concatenate([sign_changes(curve.derivative, side * outwards) for side in (-1, 1)])
    y = curve(x)
    # Close to a limit, the slope's sign is only rounding.
    is_real = ~np.isclose(y[:, None], limits, rtol=1e-9, atol=1e-19).any(axis=1)
    x, y = x[is_real], y[is_real]
    is_last = np.abs(x) > FURTHEST / 1e3
    return [
        *map(Extreme, y[~is_last].tolist(), x[~is_last].tolist()),
        *(
            Extreme(side * math.inf, None)
            for side in (-1, 1)
            if np.max(side * y[is_last], initial=0) > 1.1 * np.max(side * y[~is_last], initial=1e-9)
        ),
    ]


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
