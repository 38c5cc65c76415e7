"""Walk through the float32 inputs, keeping each contender's worst error."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from tests.oracle.formats import FLOAT32, FLOAT64, cast, ulp
from tests.oracle.measure import floor, quietly

from .shortcuts import shortcut

BINADE = 1 << 23
_BLOCK = 1 << 15  # keeps the float64 temporaries in the cache


@dataclass
class Worst:
    error: float = 0.0
    x: float | None = None

    def update(self, expected, result, finite_only):
        errors = (expected.only(np.isfinite(expected.x)) if finite_only else expected).errors(result)
        at = errors.argmax()
        if errors[at] > self.error:
            self.error, self.x = float(errors[at]), float(expected.x[at])

    def stands(self, result, exact, finest):
        """Whether a few cheap passes prove that `result` holds nothing worse: a unit is at least an ULP."""
        gap = result - exact
        return max(gap.max(), -gap.min()) <= max(self.error * finest, 0.999 * floor(FLOAT32))


@dataclass
class Contender:
    """`run(x)` gives the value and the first derivative, and `worst` follows that order."""

    run: Callable
    finite_only: bool = False
    worst: tuple = field(default_factory=lambda: (Worst(), Worst()))


def blocks(binade, stride):
    """Every `stride`th float that has this sign and exponent."""
    offsets = np.arange(0, min(_BLOCK * stride, BINADE), stride, dtype=np.uint32)
    for start in range(0, BINADE, _BLOCK * stride):
        inside = offsets[: -(-(BINADE - start) // stride)]
        yield (inside + np.uint32(binade * BINADE + start)).view(FLOAT32)


def _judge(curve, x, polynomial, contenders):
    """One evaluation of the oracle serves every contender."""
    pending = [(c, order, result) for c in contenders for order, result in enumerate(c.run(x))]
    if polynomial:
        exact = polynomial(cast(x, FLOAT64))
        finest = [ulp(np.abs(y).min(), FLOAT32) for y in exact]
        pending = [(c, n, y) for c, n, y in pending if not c.worst[n].stands(y, exact[n], finest[n])]
    if pending:
        expected = curve.expect(x, order=1)
        for contender, order, result in pending:
            contender.worst[order].update(expected[order], result, contender.finite_only)


@quietly
def sweep(curve, contenders, stride=1, binades=range(512)):
    """Judge every `stride`th bit pattern: with a stride of 1, all 2^32."""
    # Ordinary sizes go first: their errors are the largest, which lets most later blocks pass cheaply.
    for binade in sorted(binades, key=lambda binade: abs(binade % 256 - 127)):
        ends = np.array([binade * BINADE, (binade + 1) * BINADE - 1], np.uint32).view(FLOAT32)
        polynomial = shortcut(curve, *cast(ends, FLOAT64))
        for x in blocks(binade, stride):
            _judge(curve, x, polynomial, contenders)
