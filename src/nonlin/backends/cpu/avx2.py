"""exp for AVX2 in float32: four table entries fit the quick shuffle, and save two multiply-adds."""

from nonlin.graph import primitives as p
from nonlin.graph.approximations import Approximation, bits, exponential
from nonlin.graph.approximations.coefficients import EXP_QUARTER
from nonlin.graph.approximations.exponential import reduce, series, short_of_overflow, short_of_zero
from nonlin.graph.nodes import Node, apply
from nonlin.graph.precision import SINGLE, Precision

NATIVE = frozenset({"permute"})


def power_from_table(x: Node, rate: float | None, boost: int, entries: int) -> tuple[Node, Node]:
    """2^(boost + k + j/entries) in float32, and the r that is left of x."""
    # Shifting entries * k + j brings k to the exponent and j to the top of the fraction, so entry j has the
    # bits of its power less those. That borrows from the exponent, below which a bit is worth half as much.
    table = tuple(1 + (SINGLE.round(2 ** (j / entries)) - 1 - j / entries) / 2 for j in range(entries))
    x = short_of_zero(SINGLE, x, rate, boost)
    shifted, _, r = reduce(SINGLE, x, SINGLE.shifter / entries + boost, rate)
    exponent = bits.shift_left(shifted, SINGLE.fraction_bits - (entries - 1).bit_length())
    return bits.add(exponent, apply("permute", shifted, value=table)), r


def _parts(x: Node, rate: float | None, boost: int) -> tuple[Node, Node, list[float]]:
    """2^(boost + k + j/4), r, and the series in r that they multiply to 2^boost * e^(rate * x) with."""
    return *power_from_table(x, rate, boost, 4), series(EXP_QUARTER[32], rate)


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
