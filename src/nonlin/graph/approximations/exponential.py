"""exp and its near relatives: e^x = 2^k * e^r, with k whole and |r| <= ln(2) / 2."""

import math
from typing import NamedTuple

from nonlin.graph import primitives as p
from nonlin.graph.approximations import bits
from nonlin.graph.approximations.coefficients import EXP, EXP_REMAINDER
from nonlin.graph.approximations.table import approximation
from nonlin.graph.nodes import Node, apply
from nonlin.graph.precision import Precision

LN2 = math.log(2)
LN2_LOW = 2.3190468138462996e-17  # ln(2) - LN2


class Reduction(NamedTuple):
    """rate * x = k * ln(2) + rate * r. `shifted` is k plus the shifter, so its low bits are k's."""

    shifted: Node
    k: Node
    r: Node


def reduce(precision: Precision, x: Node, shifter: float, rate: float | None = None) -> Reduction:
    """With a rate, subtract in one step: the error is below that of moving x by half an ULP."""
    shifted = p.fma(x, (rate or 1) / LN2, shifter)
    k = shifted - shifter
    if rate is not None:
        return Reduction(shifted, k, p.fma(k, -LN2 / rate, x))
    high, low = precision.split(LN2, LN2_LOW)
    return Reduction(shifted, k, p.fma(k, -low, p.fma(k, -high, x)))


def series(coefficients: tuple[float, ...], rate: float | None) -> list[float]:
    """The coefficients of e^(rate * r), given those of (e^r - 1 - r) / r^2."""
    return [c * (rate or 1) ** power for power, c in enumerate((1.0, 1.0, *coefficients))]


def saturated(precision: Precision, x: Node, rate: float | None) -> Node:
    """x, clipped to just past where e^(rate * x) overflows or vanishes."""
    usual = precision.exp_limit / abs(rate or 1)
    vanishes = -(precision.bias + precision.fraction_bits + 1) * LN2 / (rate or 1)
    overflows = (precision.bias + 2) * LN2 / (rate or 1)
    return p.clip(p.usually(x, -usual, usual), *sorted((vanishes, overflows)))


@approximation
def exp(precision: Precision, x: Node, rate: float | None = None) -> Node:
    x = saturated(precision, x, rate)
    shifted, k, r = reduce(precision, x, precision.shifter, rate)
    mantissa = p.polynomial(r, series(EXP[precision.bits], rate))
    normal = bits.add(mantissa, bits.shift_left(shifted, precision.fraction_bits))
    # Two factors reach the subnormals and infinity, which one cannot.
    first = p.copysign(precision.bias // 2, k)
    # Underflowing to zero takes processors far longer than multiplying by it.
    kept = p.where(k <= -(precision.bias + precision.fraction_bits + 1), 0, mantissa)
    extreme = kept * bits.power_of_two(precision, first) * bits.power_of_two(precision, k - first)
    return apply("if_sure", abs(x) <= precision.exp_limit / abs(rate or 1), normal, extreme)


@approximation
def exp2(precision: Precision, x: Node) -> Node:
    return exp(precision, x, LN2)


def short_of_zero(precision: Precision, x: Node, rate: float | None, boost: int) -> Node:
    """x, clipped to where the exponent field of 2^boost * e^(rate * x) is all zeros."""
    vanishes = -(precision.bias + boost) * LN2 / (rate or 1)
    return p.maximum(x, vanishes) if vanishes < 0 else p.minimum(x, vanishes)


def _flushed(precision: Precision, x: Node, rate: float | None, boost: int) -> Node:
    """2^boost * e^(rate * x). Its scale is a bare exponent field: all zeros is 0, and all ones inf."""
    x = short_of_zero(precision, x, rate, boost)
    shifted, _, r = reduce(precision, x, precision.shifter + precision.bias + boost, rate)
    mantissa = p.polynomial(r, series(EXP[precision.bits], rate))
    return mantissa * bits.shift_left(shifted, precision.fraction_bits)


def short_of_overflow(precision: Precision, x: Node) -> Node:
    usual = precision.exp_limit
    return p.minimum(p.usually(x, -usual, usual), (precision.bias + 1) * LN2 + 1e-3)


@approximation
def flushed_exp(precision: Precision, x: Node, boost: int = 0) -> Node:
    return _flushed(precision, short_of_overflow(precision, x), None, boost)


@approximation
def decay(precision: Precision, x: Node, rate: float) -> Node:
    """e^(rate * x) for x >= 0 > rate, flushed, to within what moving x by an ULP explains."""
    return _flushed(precision, x, rate, 0)


def softmax_rate(precision: Precision) -> float | None:
    """float32's ln(2) happens to be so close that one step adds only |x| / 20 ULP."""
    return 1.0 if precision.bits == 32 else None


@approximation
def exp_nonpositive(precision: Precision, x: Node, boost: int) -> Node:
    """2^boost * e^x for x <= 0, flushed. As quick at -inf as at -1."""
    return _flushed(precision, x, softmax_rate(precision), boost)


def _expm1_parts(precision: Precision, x: Node) -> tuple[Node, Node]:
    """2^k and e^r - 1, for an x that keeps 2^k normal."""
    shifted, _, r = reduce(precision, x, precision.shifter + precision.bias)
    excess = p.fma(r * p.polynomial(r, EXP[precision.bits]), r, r)
    return bits.shift_left(shifted, precision.fraction_bits), excess


@approximation
def expm1(precision: Precision, x: Node) -> Node:
    limit = precision.exp_limit
    x = p.usually(x, -limit, limit)
    scale, excess = _expm1_parts(precision, p.clip(x, -limit, limit))
    result = p.fma(scale, excess, scale - 1)
    # Past the limit, x - limit is exact and small, so its exp needs no care for range.
    top_scale, top_excess = _expm1_parts(precision, p.clip(x - limit, 0, 4))
    return p.where(x > limit, p.fma(top_scale, top_excess, top_scale) * math.exp(limit), result)


@approximation
def exp_remainder(precision: Precision, x: Node) -> Node:
    """e^x - 1 - x, for -1.5 <= x <= 0."""
    ratio = p.polynomial(x, EXP_REMAINDER[precision.bits])
    return p.fma(x * x, ratio, p.product_error(x, x) * ratio)
