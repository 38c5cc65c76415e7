"""Which measures count as a problem, and how to say so. `benchmarks/diagnosis.py` checks the thresholds."""

import math
from collections.abc import Sequence

from nonlin.diagnosis.measures import Call

MOST_STUCK = 0.9  # The share of one layer's units.
LEAST_GRADIENT, MOST_GRADIENT = 1e-5, 1e3  # Beside the last layer's.
MOST_GROWTH = 1e3  # Of the inputs' size, from the first layer on.
MOST_SIMILARITY = 0.999

TITLES = {
    "dead": "units are dead",
    "saturated": "units are saturated",
    "vanishing": "the gradient vanishes",
    "exploding": "the signal explodes",
    "collapsed": "the rows collapse into one",
}


def relative_gradients(calls: Sequence[Call]) -> list[float]:
    """Each gradient beside that of the last layer that has one."""
    last = next((call.gradient for call in reversed(calls) if 0 < call.gradient < math.inf), 1)
    return [call.gradient / last for call in calls]


def problems_of(calls: Sequence[Call]) -> dict[str, str]:
    """The evidence for each problem. Where a residual branch is stuck, the signal still passes beside it."""
    found, hidden = {}, [call for call in calls if not call.is_output]
    trunk = [call for call in calls if call.branch_end is None]
    if dead := [call for call in trunk if call.dead >= MOST_STUCK]:
        found["dead"] = f"{dead[0].dead:.0%} of those at {where(dead[0])} have no slope on any row"
    for call in trunk:
        # A confident output is saturated, and rightly so.
        if not call.is_output and call.dead < MOST_STUCK <= (share := call.dead + call.saturated):
            found.setdefault("saturated", f"{share:.0%} of those at {where(call)} have almost no slope")
    gradients = list(zip(relative_gradients(calls), calls, strict=True))
    # A gradient of exactly 0 comes from dead units, or from weights that were set to 0 on purpose.
    small = [(g, c) for g, c in gradients if 0 < g < LEAST_GRADIENT and c.branch_end is None]
    large = [(g, c) for g, c in gradients if g > MOST_GRADIENT]
    if small:
        ratio, call = min(small, key=lambda pair: pair[0])
        found["vanishing"] = f"at {where(call)} it is {ratio:.0e} times the last layer's"
    if overflowed := [call for call in calls if not math.isfinite(call.size)]:
        found["exploding"] = f"the inputs at {where(overflowed[0])} are not finite"
    elif (largest := max(calls, key=lambda call: call.size)).size > MOST_GROWTH * max(calls[0].size, 1):
        found["exploding"] = f"the inputs at {where(largest)} have a size of {largest.size:.0e}"
    elif large:
        ratio, call = max(large, key=lambda pair: pair[0])
        found["exploding"] = f"the gradient at {where(call)} is {ratio:.0e} times the last layer's"
    # Rows that are equal from the start say nothing about the network.
    if hidden and hidden[-1].similarity > MOST_SIMILARITY and calls[0].similarity < 1 - 1e-12:
        found["collapsed"] = f"at {where(hidden[-1])} their similarity is {hidden[-1].similarity:.4f}"
    return found


def where(call: Call) -> str:
    return repr(call.place) if call.place else "the model's own forward"
