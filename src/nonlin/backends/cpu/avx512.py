"""Forms for AVX-512, whose tables stay in registers.

For exp, 16 entries shorten the polynomial, and vscalef applies the exponent in one step, subnormals
and overflow included. Other float32 functions come in 32 pieces.
"""

import functools
from math import isqrt

from nonlin.backends.cpu.avx2 import power_from_table
from nonlin.graph import primitives as p
from nonlin.graph.approximations import APPROXIMATIONS as GENERAL
from nonlin.graph.approximations import Approximation, gaussian, piecewise
from nonlin.graph.approximations.coefficients import EXP_SIXTEENTH
from nonlin.graph.approximations.exponential import (
    LN2,
    Reduction,
    reduce,
    saturated,
    series,
    short_of_overflow,
    softmax_rate,
)
from nonlin.graph.nodes import Node, apply
from nonlin.graph.precision import SINGLE, Precision

NATIVE = frozenset({"permute", "scale"})


@functools.cache
def _sixteenths(precision: Precision) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """2^(j/16) rounded, and the relative error of each rounding."""
    point = 128
    exact = [isqrt(isqrt(isqrt(isqrt(1 << (j + 16 * point))))) for j in range(16)]
    rounded = [precision.round(value / (1 << point)) for value in exact]
    errors = [(value - int(near * (1 << point))) / value for value, near in zip(exact, rounded, strict=True)]
    return tuple(rounded), tuple(map(precision.round, errors))


def _exp(precision: Precision, x: Node, rate: float | None, boost: int = 0) -> Node:
    return _from_reduction(precision, reduce(precision, x, precision.shifter / 16, rate), rate, boost)


def _from_reduction(precision: Precision, reduction: Reduction, rate: float | None, boost: int = 0) -> Node:
    shifted, k, r = reduction
    steps, errors = _sixteenths(precision)
    step = apply("permute", shifted, value=tuple(step * 2.0**boost for step in steps))
    slope = p.polynomial(r, series(EXP_SIXTEENTH[precision.bits], rate)[1:])
    excess = p.fma(r, slope, apply("permute", shifted, value=errors))
    return apply("scale", p.fma(step, excess, step), k)  # vscalef takes the floor of k.


def exp(precision: Precision, x: Node, rate: float | None = None) -> Node:
    return _exp(precision, saturated(precision, x, rate), rate)


def _flushed(precision: Precision, x: Node, rate: float | None, boost: int) -> Node:
    edge = -(precision.exp_limit + 1 + boost * LN2) / (rate or 1)
    return p.where(x < edge if edge < 0 else x > edge, 0, _exp(precision, x, rate, boost))


def flushed_exp(precision: Precision, x: Node, boost: int = 0) -> Node:
    return _flushed(precision, short_of_overflow(precision, x), None, boost)


def _bell(precision: Precision, x: Node, rate: float) -> Node:
    """e^(rate * x^2). What rounding the square loses goes into the reduced argument."""
    size = p.minimum(abs(x), gaussian.reach(precision, rate))
    scaled = rate * size
    shifted, k, r = reduce(precision, scaled * size, precision.shifter / 16)
    return _from_reduction(precision, Reduction(shifted, k, r + p.product_error(scaled, size)), None)


def _in_pieces(op: str, precision: Precision, *args: Node) -> Node:
    return piecewise.FORMS[op](*args) if precision is SINGLE else GENERAL[op](precision, *args)


def _summed_exp(precision: Precision, x: Node, boost: int) -> Node:
    """With 32 entries, a parabola is within 0.45 eps: Chebyshev's line stands in for the cubic term."""
    if precision is not SINGLE:
        return apply("exp_nonpositive", x, value=boost)
    scale, r = power_from_table(x, 1, boost, 32)
    return p.fma(scale, r * p.fma(r, 0.5, 1 + (LN2 / 64) ** 2 / 8), scale)


APPROXIMATIONS: dict[str, Approximation] = {
    **{op: functools.partial(_in_pieces, op) for op in piecewise.FORMS},
    "bell": functools.partial(_bell, rate=-0.5),
    "gaussian": functools.partial(_bell, rate=-1.0),
    "exp": exp,
    "summed_exp": _summed_exp,
    "flushed_exp": flushed_exp,
    "decay": lambda precision, x, rate: _flushed(precision, x, rate, 0),
    "exp_nonpositive": lambda precision, x, boost: _flushed(precision, x, softmax_rate(precision), boost),
}
