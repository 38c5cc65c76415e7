"""Operations on a float's bit pattern. Only back ends without their own exp, log and sin need them."""

from nonlin.graph.nodes import Node, apply
from nonlin.graph.precision import Precision


def pattern(bits: int) -> Node:
    return apply("bit_pattern", value=bits)


def add(a: Node, b: Node) -> Node:
    return apply("bit_add", a, b)


def masked(a: Node, bits: int) -> Node:
    return apply("bit_and", a, pattern(bits))


def xor(a: Node, b: Node) -> Node:
    return apply("bit_xor", a, b)


def shift_left(a: Node, count: int) -> Node:
    return apply("bit_shift_left", a, value=count)


def shift_right(a: Node, count: int) -> Node:
    return apply("bit_shift_right", a, value=count)


def lookup(index: Node, table: tuple[float, ...]) -> Node:
    """The entry that the low bits of `index` select. The table's length is a power of two."""
    return apply("lookup", index, value=table)


def power_of_two(precision: Precision, k: Node) -> Node:
    """2^k, for a whole k that gives a normal float."""
    return shift_left(k + (precision.shifter + precision.bias), precision.fraction_bits)


def fraction(precision: Precision, a: Node) -> Node:
    return masked(a, (1 << precision.fraction_bits) - 1)
