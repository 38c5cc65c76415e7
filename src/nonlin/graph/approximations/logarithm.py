"""Logarithms and powers, from log(1 + f) = 2 * artanh(s) with s = f / (2 + f)."""

import functools
import math
from collections.abc import Callable

from nonlin.graph import primitives as p
from nonlin.graph.approximations import bits
from nonlin.graph.approximations.coefficients import LOG, LOG_PRECISE, LOG_UNIT
from nonlin.graph.approximations.exponential import LN2, LN2_LOW
from nonlin.graph.approximations.table import approximation
from nonlin.graph.nodes import Node, apply, const
from nonlin.graph.precision import Precision

_TWO_THIRDS_LOW = 3.700743415417188e-17  # 2/3 - float(2/3)


def _log1p_near_zero(f: Node, coefficients: tuple[float, ...]) -> Node:
    # 2s = f - s * f, which leaves the rounding of s to the smaller term.
    s = f / (2 + f)
    square = p.square_in_sum(s)
    return p.fma(s, p.fma(square, p.polynomial(square, coefficients), -f), f)


def decompose(precision: Precision, x: Node, start: int) -> tuple[Node, Node, Node]:
    """k and m with x = 2^k * m, for positive x, and a pattern whose fraction counts the floats from
    the least m to this one. `start` is the least m's bit pattern."""
    subnormal = x < precision.tiny
    x = p.where(subnormal, x / precision.eps, x)
    offset = bits.add(x, bits.pattern(precision.to_bits(1.0) - start))
    biased = bits.shift_right(offset, precision.fraction_bits)
    k = bits.add(biased, bits.pattern(precision.to_bits(precision.shifter))) - (
        precision.shifter + precision.bias
    )
    mantissa = bits.add(bits.fraction(precision, offset), bits.pattern(start))
    return p.where(subnormal, k - precision.fraction_bits, k), mantissa, offset


def _decompose(precision: Precision, x: Node) -> tuple[Node, Node]:
    """k and f with x = 2^k * (1 + f) and 1 + f between sqrt(1/2) and sqrt(2)."""
    k, mantissa, _ = decompose(precision, x, precision.to_bits(math.sqrt(0.5)))
    return k, mantissa - 1


def _with_special_cases(precision: Precision, x: Node, logarithm: Node) -> Node:
    special = p.where(x < 0, math.nan, p.where(p.equal(x, 0), -math.inf, x))
    return p.where((x > 0) & (x <= precision.max), logarithm, special)


@approximation
def log_of_positive(precision: Precision, x: Node, correction: Node | None = None) -> Node:
    """log(x) plus a correction that is below its last digit."""
    k, f = _decompose(precision, x)
    high, low = precision.split(LN2, LN2_LOW)
    small = _log1p_near_zero(f, LOG[precision.bits])
    small = p.fma(k, low, small) if correction is None else small + p.fma(k, low, correction)
    return p.fma(k, high, small)


def _log_plus(precision: Precision, x: Node, *correction: Node) -> Node:
    x = p.usually(x, precision.tiny, precision.max)
    return _with_special_cases(precision, x, apply("log_of_positive", x, *correction))


@approximation
def log(precision: Precision, x: Node) -> Node:
    return _log_plus(precision, x)


@approximation
def log1p(precision: Precision, x: Node) -> Node:
    rounded = 1 + x
    return _log_plus(precision, rounded, (x - (rounded - 1)) / rounded)


@approximation
def log1p_unit(precision: Precision, x: Node) -> Node:
    return _log1p_near_zero(x, LOG_UNIT[precision.bits])


@approximation
def log2(precision: Precision, x: Node) -> Node:
    x = p.usually(x, precision.tiny, precision.max)
    k, f = _decompose(precision, x)
    return _with_special_cases(precision, x, p.fma(_log1p_near_zero(f, LOG[precision.bits]), 1 / LN2, k))


@approximation
def logaddexp(precision: Precision, a: Node, b: Node) -> Node:
    gap = p.where(p.equal(a, b), 0, abs(a - b))  # Equal infinities have no difference.
    return p.maximum(a, b) + p.log1p_unit(p.exp(-gap))


def _sum_error(a: Node, b: Node) -> Node:
    """What rounding a + b loses (Knuth's two-sum)."""
    total = a + b
    b_part = total - a
    return (a - (total - b_part)) + (b - b_part)


def _precise_log(precision: Precision, x: Node) -> tuple[Node, Node]:
    """log(x) as the sum of two floats, since a power multiplies its error by the exponent."""
    k, f = _decompose(precision, x)
    divisor = 2 + f
    s = f / divisor
    s_low = p.fma(-s, f - (divisor - 2), p.fma(-s, divisor, f)) / divisor
    square = s * s
    cube = square * s
    cube_low = p.fma(p.product_error(s, s), s, p.product_error(square, s))
    weight, weight_low = precision.split(2 / 3, _TWO_THIRDS_LOW)
    cubic = cube * weight
    higher = p.fma(square, p.polynomial(square, LOG_PRECISE[precision.bits]), weight_low)
    rest = p.fma(cube, higher, p.fma(cube_low, weight, p.product_error(cube, weight)))
    rest = p.fma(s_low, 2 / (1 - square), rest)
    ln2, ln2_low = precision.split(LN2, LN2_LOW)
    rest = rest + p.fma(k, ln2_low, p.product_error(k, ln2))
    total = k * ln2
    for term in (2 * s, cubic):
        total, rest = total + term, rest + _sum_error(total, term)
    return total + rest, _sum_error(total, rest)


@approximation
def pow_(precision: Precision, base: Node, exponent: Node) -> Node:
    return power_by(functools.partial(_precise_log, precision), precision, base, exponent)


def power_by(
    precise_log: Callable[[Node], tuple[Node, Node]], precision: Precision, base: Node, exponent: Node
) -> Node:
    size = p.usually(abs(base), precision.tiny, precision.max)
    high, low = precise_log(size)
    high = _with_special_cases(precision, size, high)
    product = p.usually(p.times(exponent, high), -precision.exp_limit, precision.exp_limit)
    product_low = p.fma(exponent, low, p.product_error(exponent, high))
    rough = p.exp(product)
    corrected = p.fma(rough, product_low, rough)
    guarded = p.where((abs(product_low) < 0.01) & (rough < math.inf), corrected, rough)
    ordinary = (size > 0) & (size < math.inf) & (abs(product) <= precision.exp_limit)
    result = apply("if_sure", ordinary & (abs(exponent) < 1e6), corrected, guarded)
    if exponent.op == "const":
        whole, odd = const(exponent.value % 1 == 0), const(exponent.value % 2 == 1)
    else:
        whole = p.equal(p.rint(exponent), exponent)
        odd = whole & ~p.equal(p.rint(0.5 * exponent), 0.5 * exponent)
    undefined = (base < 0) & (base > -math.inf) & ~whole
    return p.where(undefined, math.nan, p.where(odd, p.copysign(result, base), result))
