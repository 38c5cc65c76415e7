"""Local rewrites that leave every result as it was: identities, and arithmetic on constants.

The exception is -0 + 0, which becomes -0: derivatives are full of terms of 0. `textbook` keeps a typed one.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from nonlin.graph.nodes import Node, const, rewrite

# The operations that are Python operators, on numbers and on arrays alike.
ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
    "abs": abs,
    "lt": operator.lt,
    "le": operator.le,
    "eq": operator.eq,
}

# fma is left out on purpose: approximations rely on its rounding.
_ON_CONSTANTS: dict[str, Callable[..., Any]] = {
    **ARITHMETIC,
    "sqrt": math.sqrt,
    "not": operator.not_,
    "isnan": math.isnan,
    "copysign": math.copysign,
    "sin": math.sin,
    "cos": math.cos,
}


def simplify(roots: Sequence[Node]) -> list[Node]:
    return rewrite(roots, simplified)


def simplified(node: Node) -> Node:
    """A simpler node with the same value, given that its arguments are simplified already."""
    if node.op in _ON_CONSTANTS and all(arg.op == "const" for arg in node.args):
        try:
            return const(_ON_CONSTANTS[node.op](*(arg.value for arg in node.args)))
        except (ValueError, ZeroDivisionError):
            return node  # The back end produces the NaN or infinity.
    rule = _IDENTITIES.get(node.op)
    result = rule(*node.args) if rule else None
    return node if result is None else result


def _add(a: Node, b: Node) -> Node | None:
    return a if b.is_const(0) else b if a.is_const(0) else None


def _sub(a: Node, b: Node) -> Node | None:
    return a if b.is_const(0) else None


def _mul(a: Node, b: Node) -> Node | None:
    for factor, other in ((a, b), (b, a)):
        if factor.is_const(1):
            return other
        if factor.is_const(-1):
            return simplified(-other)
    return None


def _fma(a: Node, b: Node, c: Node) -> Node | None:
    return b + c if a.is_const(1) else None


def _div(a: Node, b: Node) -> Node | None:
    by_power_of_two = b.op == "const" and abs(math.frexp(b.value)[0]) == 0.5 and 1e-30 < abs(b.value) < 1e30
    return simplified(a * (1 / b.value)) if by_power_of_two else None


def _is_ordinary(node: Node) -> bool:
    return node.op == "const" and 1e-30 < abs(node.value) < 1e30


def _times(a: Node, b: Node) -> Node | None:
    if a.is_const(0) or b.is_const(0):
        return const(0.0)
    return simplified(a * b) if _is_ordinary(a) or _is_ordinary(b) else None


def _divide_no_nan(a: Node, b: Node) -> Node | None:
    if a.is_const(0):
        return a
    return simplified(a / b) if _is_ordinary(a) or _is_ordinary(b) else None


def _where(condition: Node, chosen: Node, otherwise: Node) -> Node | None:
    if condition.op == "const":
        return chosen if condition.value else otherwise
    return chosen if chosen is otherwise else None


def _connective(decisive: bool) -> Callable[[Node, Node], Node | None]:
    def rule(a: Node, b: Node) -> Node | None:
        for known, other in ((a, b), (b, a)):
            if known.op == "const":
                return known if known.value == decisive else other
        return None

    return rule


_IDENTITIES: dict[str, Callable[..., Node | None]] = {
    "add": _add,
    "sub": _sub,
    "mul": _mul,
    "fma": _fma,
    "eq": lambda a, b: const(False) if b.op == "const" and math.isnan(b.value) else None,
    "div": _div,
    "times": _times,
    "divide_no_nan": _divide_no_nan,
    "where": _where,
    "and": _connective(False),
    "or": _connective(True),
    "neg": lambda a: a.args[0] if a.op == "neg" else None,
    "not": lambda a: a.args[0] if a.op == "not" else None,
    "abs": lambda a: a if a.op == "abs" else abs(a.args[0]) if a.op == "neg" else None,
}
