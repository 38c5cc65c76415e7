"""Arithmetic with particular rules for NaN, infinity and rounding."""

import math

from nonlin.graph import primitives as p
from nonlin.graph.approximations.table import approximation
from nonlin.graph.nodes import Node, apply, const
from nonlin.graph.precision import Precision


@approximation
def fma(precision: Precision, a: Node, b: Node, c: Node) -> Node:
    return a * b + c


def _extreme(a: Node, b: Node, larger: bool) -> Node:
    # A failed comparison passes on the second operand's NaN, so the steadier one goes first.
    if b.op == "const" or (a.varies and not b.varies):
        a, b = b, a
    if a.op == "const" and b.op == "neg":  # Outside, the negation can merge with a multiply-add.
        return -_extreme(const(-a.value), b.args[0], not larger)
    # For a parameter, one check before the loop can stand in for the test.
    doubtful = a if a.varies else p.usually(p.where(p.isnan(a), a, 0), -1, 1)
    return p.where(p.isnan(doubtful), a, p.where(a > b if larger else a < b, a, b))


@approximation
def max_(precision: Precision, a: Node, b: Node) -> Node:
    return _extreme(a, b, larger=True)


@approximation
def min_(precision: Precision, a: Node, b: Node) -> Node:
    return _extreme(a, b, larger=False)


@approximation
def absorbed(precision: Precision, a: Node, partner: Node) -> Node:
    """`a` as a factor of `times`: zero if its partner is."""
    if a.varies and not partner.varies:  # A test of a parameter leaves the loop, so this is one instruction.
        return p.where(p.equal(partner, 0), 0, a)
    return apply("unless_finite", a, p.where(p.equal(partner, 0), p.copysign(0, a), a))


@approximation
def times(precision: Precision, a: Node, b: Node) -> Node:
    return apply("absorbed", a, b) * apply("absorbed", b, a)


@approximation
def divide_no_nan(precision: Precision, a: Node, b: Node) -> Node:
    quotient = a / b
    indeterminate = p.isnan(quotient) & ~p.isnan(a) & ~p.isnan(b)
    return apply("unless_finite", quotient, p.where(indeterminate, 0, quotient))


@approximation
def product_error(precision: Precision, a: Node, b: Node) -> Node:
    """Dekker's product, for back ends that cannot promise a fused multiply-add."""

    def halves(x: Node) -> tuple[Node, Node]:
        # Veltkamp's split, scaled so that every product is exact: it then means the same
        # whether or not a compiler fuses it.
        spread = x + x * 2.0 ** (precision.fraction_bits // 2 + 1)
        high = spread - (spread - x)
        return high, x - high

    (a_high, a_low), (b_high, b_low) = halves(a), halves(b)
    return ((a_high * b_high - a * b) + a_high * b_low + a_low * b_high) + a_low * b_low


@approximation
def product_less(precision: Precision, a: Node, b: Node, c: Node) -> Node:
    """a * b - c, for c so near the product that its rounding matters. Only stored graphs have it."""
    return (a * b - c) + p.product_error(a, b)


@approximation
def hypot(precision: Precision, a: Node, b: Node) -> Node:
    larger = p.maximum(abs(a), abs(b))
    far = 2.0 ** (precision.bias // 2 - 2)
    shrink = 2.0 ** -(precision.bias * 3 // 4)
    scale = p.where(larger > far, shrink, p.where(larger < 1 / far, 1 / shrink, 1))
    unscale = p.where(larger > far, 1 / shrink, p.where(larger < 1 / far, shrink, 1))
    a, b = a * scale, b * scale
    return p.sqrt(p.fma(a, a, b * b)) * unscale


@approximation
def cbrt(precision: Precision, x: Node) -> Node:
    size = abs(x)
    rough = p.power(size, 1 / 3)  # Off by the rounding of 1/3, which one Newton step removes.
    root = p.fma(size / (rough * rough) - rough, 1 / 3, rough)
    return p.where((size > 0) & (size < math.inf), p.copysign(root, x), x)


def _less_a_multiple(a: Node, b: Node) -> Node:
    """a less a whole multiple of b near it. This is exact, but one step removes only so many digits."""
    quotient = p.rint(a / b)
    return p.where(p.equal(quotient, 0), a, p.fma(-quotient, b, a))


@approximation
def remainder(precision: Precision, a: Node, b: Node) -> Node:
    """Python's a % b, which has the sign of b."""
    # A huge quotient takes many steps, and would overflow unless larger multiples of b came first.
    bits, multiples = precision.bias * 3 // 4, [b]
    for _ in range(2):
        larger = multiples[-1] * 2.0**bits
        multiples.append(p.where(abs(larger) < math.inf, larger, multiples[-1]))
    far = a
    for multiple in reversed(multiples):
        for _ in range(bits // precision.fraction_bits + 2):
            far = _less_a_multiple(far, multiple)
    most = 0.25 / precision.eps
    rest = p.where(abs(p.usually(a / b, -most, most)) <= most, _less_a_multiple(a, b), far)
    return with_sign_of_divisor(rest, b)


def with_sign_of_divisor(rest: Node, b: Node) -> Node:
    return p.copysign(p.where(rest * p.copysign(1, b) < 0, rest + b, rest), b)
