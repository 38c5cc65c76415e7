"""Hyperbolic functions and their inverses."""

import math

from nonlin.graph import primitives as p
from nonlin.graph.approximations import bits
from nonlin.graph.approximations.coefficients import COSH, TANH, TANH_PRECISE, TANH_REMAINDER
from nonlin.graph.approximations.exponential import LN2, reduce
from nonlin.graph.approximations.table import approximation
from nonlin.graph.nodes import Node, apply
from nonlin.graph.precision import SINGLE, Precision


def _reduced(precision: Precision, x: Node) -> tuple[Node, Node]:
    """2^k and r, with x = k * ln(2) / 2 + r."""
    shifted, _, r = reduce(precision, x, precision.shifter + precision.bias, rate=2.0)
    return bits.shift_left(shifted, precision.fraction_bits), r


def _tanh_near_zero(precision: Precision, r: Node) -> Node:
    return r * p.polynomial(p.square_in_sum(r), (1.0, *TANH[precision.bits]))


def _tanh_of_sum(scale: Node, t: Node) -> tuple[Node, Node]:
    """The addition formula's numerator and denominator, from t = tanh(r) and 2^k.

    tanh(k * ln(2) / 2) is (2^k - 1) / (2^k + 1).
    """
    above, below = scale + 1, -(1 - scale)  # Negated, so that tanh(-0.0) is -0.0.
    return p.fma(above, t, below), p.fma(below, t, above)


@approximation
def tanh(precision: Precision, x: Node) -> Node:
    scale, r = _reduced(precision, p.clip(x, -20, 20))
    numerator, denominator = _tanh_of_sum(scale, _tanh_near_zero(precision, r))
    return numerator / denominator


@approximation
def tanh_remainder(precision: Precision, x: Node) -> Node:
    """x - tanh(x), which cancels near zero. There it is x^3 / (3 + 6/5 x^2 - ...)."""
    square = x * x
    near = x * (square / p.polynomial(square, (3.0, *TANH_REMAINDER[precision.bits])))
    return p.where(abs(x) < 1.5, near, x - p.tanh(x))


def _tanh_exp_parts(precision: Precision, x: Node) -> tuple[Node, Node, Node]:
    """u = e^x, whether it is below 1, and the share by which tanh(u) falls short of u, or else of 1.

    That share is small, which damps its rounding errors. From x = 7 it is 0.
    """
    u = p.exp(p.minimum(x, 7))
    near, square, tail = u < 1, p.square_in_sum(u), apply("exp_nonpositive", -2 * u, value=0)
    divisor = p.where(
        near, p.polynomial(square, (3.0, *TANH_REMAINDER[precision.bits])), p.fma(tail, 0.5, 0.5)
    )
    return u, near, p.where(near, square, tail) / divisor


@approximation
def tanh_exp(precision: Precision, x: Node) -> Node:
    """tanh(e^x)."""
    u, near, share = _tanh_exp_parts(precision, x)
    bound = p.where(near, u, 1)
    return p.fma(-bound, share, bound)


@approximation
def tanh_exp_slope(precision: Precision, x: Node) -> Node:
    """u * (1 - tanh(u)^2), where 1 - tanh(u) is known without cancelling."""
    u, near, share = _tanh_exp_parts(precision, x)
    value = tanh_exp(precision, x)
    return u * p.where(near, p.fma(-value, value, 1), share * (2 - share))


def tanh_ramp(precision: Precision, x: Node) -> Node:
    """x * tanh(x). With the usual tanh, the product would be over 3 ULP."""
    size, square = abs(x), x * x
    if precision is SINGLE:  # A better tanh is just enough, as only a check of all inputs can show.
        scale, r = _reduced(precision, p.minimum(size, 20))
        cubic = p.square_in_sum(r) * p.polynomial(p.square_in_sum(r), TANH_PRECISE[32])
        numerator, denominator = _tanh_of_sum(scale, p.fma(r, cubic, r))
        return size * (numerator / denominator)
    # x^2 or |x|, less a smaller term whose roundings then count for little.
    near, bounded = size < 1, p.minimum(size, 20)
    top = p.where(near, square * square, bounded + bounded)
    series = p.polynomial(square, (3.0, *TANH_REMAINDER[precision.bits]))
    deficit = top / p.where(near, series, apply("fused_add", p.flushed_exp(bounded + bounded), 1))
    return p.where(near, p.fma(x, x, -deficit), size - deficit)


def tanh_ramp_slope(precision: Precision, x: Node) -> Node:
    """tanh(x) + x * (1 - tanh(x)^2). By the addition formula that difference is 4 * 2^k * (1 - t^2) / d^2."""
    x = p.clip(x, -22, 22)
    scale, r = _reduced(precision, x)
    t = _tanh_near_zero(precision, r)
    numerator, denominator = _tanh_of_sum(scale, t)
    return p.fma(x * scale * p.fma(-t, t, 1), 4 / denominator, numerator) / denominator


def _half_exp(precision: Precision, size: Node, ordinary: Node) -> Node:
    """`ordinary`, or e^size / 2 where e^size alone might overflow."""
    root = p.exp(0.5 * size)
    return p.where(size > precision.exp_limit, 0.5 * root * root, ordinary)


@approximation
def sinh(precision: Precision, x: Node) -> Node:
    size = p.usually(abs(x), -precision.exp_limit, precision.exp_limit)
    excess = p.expm1(size)
    return p.copysign(_half_exp(precision, size, 0.5 * (excess + excess / (excess + 1))), x)


@approximation
def cosh(precision: Precision, x: Node) -> Node:
    size = p.usually(abs(x), -precision.exp_limit, precision.exp_limit)
    e = p.exp(size)
    return _half_exp(precision, size, p.fma(e, 0.5, 0.5 / e))


@approximation
def log_cosh(precision: Precision, x: Node) -> Node:
    """log1p(cosh(x) - 1) near zero, and |x| - ln(2) + log1p(e^-2|x|) elsewhere."""
    size, square = abs(x), x * x
    near = size < 1.25
    cosh_excess = p.fma(0.5 * x, x, square * square * p.polynomial(square, COSH[precision.bits]))
    far_excess = p.exp(-2 * p.minimum(size, 20))
    return p.log1p_unit(p.where(near, cosh_excess, far_excess)) + p.where(near, 0, size - LN2)


def _inverse(size: Node, excess: Node, precision: Precision) -> Node:
    """log1p(excess), or log(2 * size) where the excess would overflow and the two agree."""
    far = size > 1 / precision.eps
    return p.log1p(p.where(far, size - 1, excess)) + p.where(far, LN2, 0)


@approximation
def arcsinh(precision: Precision, x: Node) -> Node:
    size = abs(x)
    excess = p.fma(size, size / (1 + p.sqrt(p.fma(x, x, 1))), size)
    return p.copysign(_inverse(size, excess, precision), x)


@approximation
def arccosh(precision: Precision, x: Node) -> Node:
    above = x - 1
    return p.where(x < 1, math.nan, _inverse(x, above + p.sqrt(p.fma(above, above, 2 * above)), precision))


@approximation
def arctanh(precision: Precision, x: Node) -> Node:
    size = abs(x)
    return p.copysign(0.5 * p.log1p(2 * size / (1 - size)), x)
