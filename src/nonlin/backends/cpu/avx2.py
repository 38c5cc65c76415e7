"""exp for AVX2 in float32: four table entries fit the quick shuffle, and save two multiply-adds."""

from nonlin.graph import primitives as p
from nonlin.graph.approximations import Approximation, bits, exponential
from nonlin.graph.approximations.coefficients import EXP_QUARTER
from nonlin.graph.approximations.exponential import reduce, series, short_of_overflow, short_of_zero
from nonlin.graph.nodes import Node, apply
from nonlin.graph.precision import SINGLE, Precision

NATIVE = frozenset({"permute"})

# Shifting 4k + j brings k to the exponent and j to the top of the fraction, so entry j has the bits of
# 2^(j/4) less those. That borrows from the exponent, below which a bit is worth half as much.
_SHIFT = SINGLE.fraction_bits - 2
_FRACTIONS = tuple(1 + (SINGLE.round(2 ** (j / 4)) - 1 - j / 4) / 2 for j in range(4))


def _parts(x: Node, rate: float | None, boost: int) -> tuple[Node, Node, list[float]]:
    """2^(boost + k + j/4), r, and the series in r that they multiply to 2^boost * e^(rate * x) with."""
    shifted, _, r = reduce(SINGLE, short_of_zero(SINGLE, x, rate, boost), SINGLE.shifter / 4 + boost, rate)
    fraction = apply("permute", shifted, value=_FRACTIONS)
    return bits.add(bits.shift_left(shifted, _SHIFT), fraction), r, series(EXP_QUARTER[32], rate)


def flushed_exp(precision: Precision, x: Node, boost: int = 0) -> Node:
    """A product, which a sigmoid's 1 + e fuses with. Mish, which boosts, cannot spare its rounding."""
    if precision is not SINGLE or boost:
        return exponential.flushed_exp(precision, x, boost)
    scale, r, coefficients = _parts(short_of_overflow(precision, x), None, 0)
    return p.polynomial(r, coefficients) * scale


def _bounded(x: Node, rate: float, boost: int) -> Node:
    """The sum rounds less than the product, but would make NaN of an infinite scale."""
    scale, r, coefficients = _parts(x, rate, boost)
    return p.fma(scale, r * p.polynomial(r, coefficients[1:]), scale)


def decay(precision: Precision, x: Node, rate: float) -> Node:
    return _bounded(x, rate, 0) if precision is SINGLE else exponential.decay(precision, x, rate)


def exp_nonpositive(precision: Precision, x: Node, boost: int) -> Node:
    return _bounded(x, 1, boost) if precision is SINGLE else exponential.exp_nonpositive(precision, x, boost)


def sigmoid_slope(precision: Precision, x: Node) -> Node:
    """Here a second division costs less than the general form's choice between two products."""
    e = p.flushed_exp(-x)
    return p.minimum(e, precision.max) / apply("fused_add", e, 1) * p.sigmoid(x)


APPROXIMATIONS: dict[str, Approximation] = {
    "sigmoid_slope": sigmoid_slope,
    "flushed_exp": flushed_exp,
    "decay": decay,
    "exp_nonpositive": exp_nonpositive,
}
