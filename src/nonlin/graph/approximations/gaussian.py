"""The normal distribution and the error function. A tail is a bell curve times a slowly varying ratio."""

import math

from nonlin.graph import primitives as p
from nonlin.graph.approximations import coefficients as fitted
from nonlin.graph.approximations.table import approximation
from nonlin.graph.nodes import Node, apply
from nonlin.graph.precision import Precision


def reach(precision: Precision, rate: float) -> float:
    """Where exp(rate * x^2) has become zero."""
    return math.sqrt((precision.bias + precision.fraction_bits + 2) * math.log(2) / -rate)


def _times_bell(precision: Precision, factor: Node | float, x: Node, rate: float) -> Node:
    """factor * exp(rate * x^2), making up for the rounding of the square."""
    size = p.minimum(abs(x), reach(precision, rate))
    scaled = rate * size
    e = p.exp(scaled * size)
    return p.fma(factor, e, p.product_error(scaled, size) * factor * e)


@approximation
def bell(precision: Precision, x: Node) -> Node:
    return _times_bell(precision, 1.0, x, -0.5)


@approximation
def gaussian(precision: Precision, x: Node) -> Node:
    return _times_bell(precision, 1.0, x, -1.0)


def _tail(precision: Precision, x: Node, rate: float, coefficients: tuple[float, ...]) -> Node:
    """(1 + P(t)) / (1 + 2|x|) * exp(rate * x^2), where t maps all of |x| into [-1, 1]."""
    size = p.minimum(abs(x), reach(precision, rate))
    centre, shrink = fitted.TAIL_CENTRE, 1 / (size + fitted.TAIL_CENTRE)
    t = (size - centre) * shrink
    t = p.fma(p.fma(t, -size, p.fma(t + 1, -centre, size)), shrink, t)  # Undo three roundings.
    excess = p.polynomial(t, coefficients)
    inverse = 1 / p.fma(size, 2, 1)
    ratio = p.fma(excess, inverse, inverse)
    residual = (p.fma(ratio, -2 * size, 1) - ratio) + excess
    return _times_bell(precision, p.fma(residual, inverse, ratio), x, rate)


@approximation
def erfc(precision: Precision, x: Node) -> Node:
    tail = _tail(precision, x, -1.0, fitted.ERFC[precision.bits])
    return p.where(x < 0, 2 - tail, tail)


@approximation
def normal_cdf(precision: Precision, x: Node) -> Node:
    tail = 0.5 * _tail(precision, x, -0.5, fitted.NORMAL_TAIL[precision.bits])
    return p.where(x < 0, tail, 1 - tail)


@approximation
def erf(precision: Precision, x: Node) -> Node:
    size = abs(x)
    near = p.fma(x, p.polynomial(x * x, fitted.ERF[precision.bits]), x)
    # From 1 on, the tail is small beside 1, so the quicker form is accurate enough.
    far = p.fma(-2, _rough_tail(precision, p.minimum(size, 6) * math.sqrt(2)), 1)
    return p.where(size < 1, near, p.copysign(far, x))


def _size(precision: Precision, x: Node) -> Node:
    """|x|, up to where the bell curve has just been flushed to 0, so that exp needs no bound of its own."""
    return p.minimum(abs(x), math.sqrt(2 * (precision.bias - 0.1) * math.log(2)))


@approximation
def rough_bell(precision: Precision, x: Node) -> Node:
    return apply("decay", p.square_in_sum(_size(precision, x)), value=-0.5)


def _mills(precision: Precision, x: Node) -> Node:
    """Phi(-|x|) over the bell curve."""
    size = _size(precision, x)
    numerator = p.polynomial(size, fitted.MILLS_NUMERATOR[precision.bits])
    return numerator / p.polynomial(size, fitted.MILLS_DENOMINATOR[precision.bits])


def _rough_tail(precision: Precision, x: Node) -> Node:
    return _mills(precision, x) * p.rough_bell(x)


@approximation
def rough_normal_cdf(precision: Precision, x: Node) -> Node:
    """The normal CDF, to within a few times what moving x by an ULP explains."""
    tail = _rough_tail(precision, x)
    return p.where(x < 0, tail, 1 - tail)


@approximation
def normal_ramp_slope(precision: Precision, x: Node) -> Node:
    """The slope at -|x| is the tail less |x| times the density, and the two slopes add up to 1."""
    below = p.fma(_size(precision, x), -1 / math.sqrt(2 * math.pi), _mills(precision, x)) * p.rough_bell(x)
    return p.where(x < 0, below, 1 - below)


@approximation
def normal_ramp(precision: Precision, x: Node) -> Node:
    """x times that CDF, which is max(x, 0) less |x| times the tail."""
    return p.fma(p.rough_bell(x), -_size_times_mills(precision, _size(precision, x)), p.maximum(x, 0))


def _size_times_mills(precision: Precision, size: Node) -> Node:
    above, below = fitted.MILLS_NUMERATOR[precision.bits], fitted.MILLS_DENOMINATOR[precision.bits]
    if precision.bits == 32:
        # The numerator's constant term is 1, so this multiplies it by |x| with hardly another rounding.
        return p.fma(size * p.polynomial(size, above[1:]), size, size) / p.polynomial(size, below)
    # Longer polynomials round more. The denominator is nearly (2 + 2|x|) times the numerator,
    # and written that way it has the same roundings, which then cancel.
    numerator = p.polynomial(size, above)
    rest = [math.fsum((c, -2 * a, -2 * b)) for c, a, b in zip(below[1:], above, (*above[1:], 0), strict=True)]
    return size * numerator / p.fma(p.fma(size, 2, 2), numerator, size * p.polynomial(size, rest))
