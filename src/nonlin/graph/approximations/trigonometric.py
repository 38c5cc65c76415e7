"""Circular functions, from x = k * pi/2 + r with |r| <= pi/4, and their inverses."""

import functools
import math
from fractions import Fraction

from nonlin.graph import primitives as p
from nonlin.graph.approximations import bits
from nonlin.graph.approximations.coefficients import ARCTAN, COS, SIN, SIN_SQUARED
from nonlin.graph.approximations.table import approximation
from nonlin.graph.nodes import Node
from nonlin.graph.precision import Precision

_NEAR = 2.0**15  # Up to here, three floats hold enough of pi/2.


@functools.cache
def _half_pi() -> Fraction:
    """pi/2 to more bits than float64's largest exponent needs, by Machin's formula."""
    unit = 1 << 1200

    def arccot(n: int) -> int:
        return sum((-1) ** i * (unit // n ** (2 * i + 1)) // (2 * i + 1) for i in range(270))

    return Fraction(8 * arccot(5) - 2 * arccot(239), unit)


def _pieces(precision: Precision, value: Fraction, count: int) -> list[float]:
    pieces = []
    for _ in range(count):
        pieces.append(precision.round(float(value)))
        value -= Fraction(pieces[-1])
    return pieces


@functools.cache
def _quarter_turns(precision: Precision) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """For each biased exponent, one ULP in quarter turns modulo 4, as a high and a low part."""
    point, width = 1200, precision.fraction_bits + 1
    per_unit = int((1 << point) / _half_pi())
    high, low = [], []
    for biased in range(2 * precision.bias + 2):
        # Two bits before the point, and enough after it for both parts and the smallest entry used.
        kept = 3 * width
        turns = (per_unit >> (point - kept - biased + precision.bias + width - 1)) % (4 << kept)
        high.append(precision.round(turns / (1 << kept)))
        low.append(precision.round((turns - int(math.ldexp(high[-1], kept))) / (1 << kept)))
    return tuple(high), tuple(low)


def _far_turns(precision: Precision, x: Node) -> Node:
    """x in quarter turns, less a multiple of 4 (Payne and Hanek's reduction)."""
    whole = bits.add(bits.fraction(precision, x), bits.pattern(precision.to_bits(1 / precision.eps)))
    whole = p.copysign(whole, x) + (x - x)  # The second term is NaN at infinity.
    exponent = bits.shift_right(x, precision.fraction_bits)
    high, low = (bits.lookup(exponent, table) for table in _quarter_turns(precision))
    turns = whole * high
    return p.fma(p.rint(0.25 * turns), -4, turns) + p.fma(whole, low, p.product_error(whole, high))


def _reduce(precision: Precision, x: Node) -> tuple[Node, Node]:
    """k, in the low bits of a float, and r."""
    x = p.usually(x, -_NEAR, _NEAR)
    near = abs(x) <= _NEAR
    far_turns = _far_turns(precision, x)
    shifted = p.where(near, p.fma(x, 2 / math.pi, precision.shifter), far_turns + precision.shifter)
    k = shifted - precision.shifter
    r = x
    for piece in _pieces(precision, _half_pi(), 3):
        r = p.fma(k, -piece, r)
    return shifted, p.where(near, r, (far_turns - k) * (math.pi / 2))


def _is_odd(precision: Precision, shifted: Node) -> Node:
    return bits.xor(bits.shift_left(shifted, precision.bits - 1), bits.pattern(precision.to_bits(1.0))) < 0


def _sine_and_cosine(precision: Precision, r: Node) -> tuple[Node, Node]:
    square = r * r
    sine = p.fma(r * square, p.polynomial(square, SIN[precision.bits]), r)
    return sine, p.polynomial(square, (1.0, -0.5, *COS[precision.bits]))


def _sine(precision: Precision, shifted: Node, r: Node) -> Node:
    sine, cosine = _sine_and_cosine(precision, r)
    flip = bits.masked(bits.shift_left(shifted, precision.bits - 2), 1 << (precision.bits - 1))
    return bits.xor(p.where(_is_odd(precision, shifted), cosine, sine), flip)


@approximation
def sin(precision: Precision, x: Node) -> Node:
    return _sine(precision, *_reduce(precision, x))


@approximation
def cos(precision: Precision, x: Node) -> Node:
    shifted, r = _reduce(precision, x)
    return _sine(precision, shifted + 1, r)


@approximation
def tan(precision: Precision, x: Node) -> Node:
    shifted, r = _reduce(precision, x)
    sine, cosine = _sine_and_cosine(precision, r)
    odd = _is_odd(precision, shifted)
    return p.where(odd, -cosine, sine) / p.where(odd, sine, cosine)


@approximation
def sin_squared(precision: Precision, x: Node) -> Node:
    """For |x| <= pi/4. Only stored graphs have it."""
    square = x * x
    return p.fma(x, x, square * square * p.polynomial(square, SIN_SQUARED[precision.bits]))


def plus_sin_squared(precision: Precision, addend: Node, x: Node) -> Node:
    """addend + sin(x)^2, which is sin(r)^2 or 1 less that. If the sum cancels, addend + 1 is exact."""
    shifted, r = _reduce(precision, x)
    k, (high, low) = shifted - precision.shifter, _pieces(precision, _half_pi(), 2)
    lost = p.where(abs(x) <= _NEAR, p.fma(k, -low, p.fma(k, -high, x) - r), 0)  # By rounding r.
    # That matters only near |r| = pi/4, where the slope of sin(r)^2 is about 1.3 * r.
    square = r * r
    rest = p.fma(square * square, p.polynomial(square, SIN_SQUARED[precision.bits]), 1.3 * r * lost)
    flip = bits.shift_left(shifted, precision.bits - 1)
    one_if_odd = 0.5 - bits.xor(flip, bits.pattern(precision.to_bits(0.5)))
    return (addend + one_if_odd) + bits.xor(p.fma(r, r, rest), flip)


@approximation
def arctan(precision: Precision, x: Node) -> Node:
    size = abs(x)
    steep = size > 1
    t = p.where(steep, 1 / size, size)
    square = t * t
    angle = p.fma(t * square, p.polynomial(square, ARCTAN[precision.bits]), t)
    return p.copysign(p.where(steep, math.pi / 2 - angle, angle), x)


@approximation
def arcsin(precision: Precision, x: Node) -> Node:
    return p.arctan(x / p.sqrt(p.fma(-x, x, 1)))


@approximation
def arccos(precision: Precision, x: Node) -> Node:
    return 2 * p.arctan(p.sqrt((1 - x) / (1 + x)))
