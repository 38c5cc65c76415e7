"""Walk through the float32 inputs, keeping each contender's worst error."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from tests.oracle.formats import FLOAT32
from tests.oracle.measure import quietly

from .screen import BLOCK, TOLERANCE, screens

BINADE = 1 << 23
_SAMPLE = 1 << 15  # Keeps the oracle's float64 temporaries in the cache.
_CHUNK = 1 << 18  # Floats in one call. More would leave the cache, and fewer cost more in calls.


@dataclass
class Worst:
    error: float = 0.0
    x: float | None = None

    def update(self, expected, result, finite_only):
        errors = (expected.only(np.isfinite(expected.x)) if finite_only else expected).errors(result)
        at = errors.argmax()
        if errors[at] > self.error:
            self.error, self.x = float(errors[at]), float(expected.x[at])


@dataclass
class Contender:
    """`run(x)` gives the value and the first derivative, and `worst` follows that order."""

    run: Callable
    finite_only: bool = False
    worst: tuple = field(default_factory=lambda: (Worst(), Worst()))


def chunks(binade, stride):
    """Every `stride`th float that has this sign and exponent."""
    offsets = np.arange(0, min(_SAMPLE * stride, BINADE), stride, dtype=np.uint32)
    for start in range(0, BINADE, _SAMPLE * stride):
        inside = offsets[: -(-(BINADE - start) // stride)]
        yield (inside + np.uint32(binade * BINADE + start)).view(FLOAT32)


def _judge_sample(curve, x, contenders):
    """One evaluation of the oracle serves every contender."""
    expected = curve.expect(x, order=1)
    for contender in contenders:
        for worst, exact, result in zip(contender.worst, expected, contender.run(x), strict=True):
            worst.update(exact, result, contender.finite_only)


def _judge_binade(curve, binade, contender, both_screens):
    patterns = np.arange(_CHUNK, dtype=np.uint32) + np.uint32(binade * BINADE)
    x = patterns.view(FLOAT32)
    for first in range(0, BINADE // BLOCK, _CHUNK // BLOCK):
        for order, result in enumerate(contender.run(x)):
            worst = contender.worst[order]
            bounds = both_screens[order].bounds(first, result)
            if binade % 256 == 255:  # Every input but one is NaN, and so must its result be.
                bounds[(np.isnan(x) & np.isnan(result)).reshape(-1, BLOCK).all(axis=1)] = 0
            for block in np.argsort(-bounds):
                if bounds[block] <= worst.error + TOLERANCE:
                    break
                here = slice(block * BLOCK, (block + 1) * BLOCK)
                worst.update(curve.expect(x[here], order=1)[order], result[here], contender.finite_only)
        patterns += _CHUNK


@quietly
def sweep(curve, contenders, stride=1, binades=range(512)):
    """Judge every `stride`th bit pattern: with a stride of 1, all 2^32."""
    # Ordinary sizes go first: their errors are the largest, which lets most later blocks pass the screen.
    for binade in sorted(binades, key=lambda binade: abs(binade % 256 - 127)):
        if stride == 1:
            found = screens(curve, np.arange(binade * BINADE, (binade + 1) * BINADE, BLOCK).astype(np.uint32))
            for contender in contenders:
                _judge_binade(curve, binade, contender, found)
        else:
            for x in chunks(binade, stride):
                _judge_sample(curve, x, contenders)
