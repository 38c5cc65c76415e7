"""Which measures count as a problem, and how to say so. `benchmarks/diagnosis.py` checks the thresholds."""

import math
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np

from nonlin.diagnosis.measures import Call, slopes_at

Evidence: TypeAlias = Iterator[tuple[str, str]]  # A problem, and words that show it.

_LEAST_GRADIENT = 1e-6  # Beside the last layer's.
_MOST_GROWTH = 1e4  # How many times the inputs may grow on the way forwards, or the gradient on the way back.
_MOST_PLAIN_GROWTH = 1e2  # The same without residual branches, if the network is deep or bounded.
DEEP = 20  # Layers.
_MOST_STUCK = 0.9  # The share of one layer's units.
_ENOUGH_UNITS = 32  # A wide layer of a trained network rests most of its units, and works with so many.
_ENOUGH_ROWS = 8  # On fewer, a unit is often flat by chance.
# Rows have collapsed if so many layers keep under this share of the difference that the first layer saw,
_MANY_LAYERS, _LITTLE_LEFT = 12, 1e-3
_NOTHING_LEFT = 1e-6  # or if the last hidden layer is bounded and keeps under this share.

TITLES = {
    "dead": "units are dead",
    "saturated": "units are saturated",
    "vanishing": "the gradient vanishes",
    "exploding": "the signal explodes",
    "collapsed": "the rows have collapsed",
}


def relative_gradients(calls: Sequence[Call]) -> list[float]:
    """Each gradient beside that of the last layer that has one."""
    last = next((call.gradient for call in reversed(calls) if 0 < call.gradient < math.inf), 1)
    return [call.gradient / last for call in calls]


def problems_of(calls: Sequence[Call]) -> dict[str, str]:
    """The evidence for each problem."""
    found: dict[str, str] = {}
    for search in (_stuck, _vanishing, _exploding, _collapsed):
        for problem, evidence in search(calls):
            found.setdefault(problem, evidence)
    return found


def _stuck(calls: Sequence[Call]) -> Evidence:
    """The signal passes beside a gate or a residual branch. A confident output is rightly saturated."""
    for call in calls:
        share, units = call.dead + call.saturated, call.counts.shape[1]
        is_aside = call.is_gate or call.branch_end is not None
        if share < _MOST_STUCK or is_aside or call.counts[0, 0] < _ENOUGH_ROWS:
            continue
        is_bounded = _is_bounded(call)
        if not is_bounded and (1 - share) * units >= _ENOUGH_UNITS:
            continue
        if call.dead > call.saturated and not (is_bounded and call.is_output):
            yield "dead", f"{call.dead:.0%} of those at {where(call)} have no slope on any row"
        # Tiny inputs to a function that is flat at 0, such as tanh_shrink, soon grow in training.
        if (is_bounded or (call.dead <= call.saturated and call.size > 1)) and not call.is_output:
            yield "saturated", f"{share:.0%} of those at {where(call)} have almost no slope"


def _vanishing(calls: Sequence[Call]) -> Evidence:
    """A gradient of exactly 0 comes from dead units, or from weights that were set to 0 on purpose."""
    for ratio, call in zip(relative_gradients(calls), calls, strict=True):
        if 0 < ratio < _LEAST_GRADIENT and call.branch_end is None:
            yield "vanishing", f"at {where(call)} it is {ratio:.0e} times the last layer's"


def _exploding(calls: Sequence[Call]) -> Evidence:
    """A residual network bears more growth, and a short one may learn it, to reach large targets."""
    is_plain = all(call.branch_end is None for call in calls)
    is_delicate = max(call.depth for call in calls) >= DEEP or all(map(_is_bounded, calls))
    limit = _MOST_PLAIN_GROWTH if is_plain and is_delicate else _MOST_GROWTH
    for call in calls:
        if not math.isfinite(call.size):
            yield "exploding", f"the inputs at {where(call)} are not finite"
    # A confident output is large, and passes little back, so only the hidden layers count.
    hidden = [call for call in calls if not call.is_output]
    for call in reversed(hidden):
        if call.size > limit * max(calls[0].size, 1):
            yield "exploding", f"the inputs at {where(call)} have a size of {call.size:.0e}"
    for ratio, call in zip(relative_gradients(hidden), hidden, strict=True):
        if ratio > limit:
            yield "exploding", f"the gradient at {where(call)} is {ratio:.0e} times the last hidden layer's"


def _collapsed(calls: Sequence[Call]) -> Evidence:
    """Training can scale a small difference up again, unless the function is bounded or the way is long."""
    hidden, first = [call for call in calls if not call.is_output], 1 - calls[0].similarity
    if hidden and first > 1e-9:  # Rows that are equal from the start say nothing about the network.
        alike = [call for call in hidden if 1 - call.similarity < _LITTLE_LEFT * first]
        is_lost = 1 - hidden[-1].similarity < _NOTHING_LEFT * first and _is_bounded(hidden[-1])
        if is_lost or len(alike) >= _MANY_LAYERS:
            yield "collapsed", f"from {where(alike[0])} on, different rows give almost the same values"


def _is_bounded(call: Call) -> bool:
    """Whether the function is flat far out on both sides."""
    return bool(np.all(slopes_at(call.activation, [-100.0, 100.0]) < 1e-3))


def where(call: Call) -> str:
    return repr(call.place) if call.place else "the model's own forward"
