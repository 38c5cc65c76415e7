"""Recognises the forms that people type, and replaces them with primitives that cannot overflow."""

import math

from nonlin.graph import primitives as p
from nonlin.graph.nodes import Node, apply, const, rewrite
from nonlin.graph.simplification import simplified, simplify


def stabilise(root: Node) -> Node:
    return simplify(rewrite([root], lambda node: simplified(_stable(simplified(node)))))[0]


def _stable(node: Node) -> Node:
    match node.op, node.args:
        case "pow", (base, exponent):
            return _power(base, exponent)
        case "log", (x,) if (excess := _beyond_one(x)) is not None:
            return _stable(p.log1p(excess))
        case "log", (x,) if x.op == "sigmoid":
            return -p.softplus(-x.args[0])
        case "log", (x,) if x.op == "cosh":
            return apply("log_cosh", x.args[0])
        case "log", (x,) if x.op == "add" and all(term.op == "exp" for term in x.args):
            return apply("logaddexp", *(term.args[0] for term in x.args))
        case "log1p", (x,) if x.op == "exp":
            return p.softplus(x.args[0])
        case "logaddexp", (a, b) if a.is_const(0) or b.is_const(0):
            return p.softplus(b if a.is_const(0) else a)
        case "tanh", (x,) if x.op == "softplus":
            return apply("tanh_softplus", x.args[0])
        case "sub", (a, b) if a.op == "exp" and b.is_const(1):
            return p.expm1(a.args[0])
        case "sub", (a, b) if a.is_const(1) and b.op in ("exp", "sigmoid", "erf"):
            (x,) = b.args
            return {"exp": -p.expm1(x), "sigmoid": p.sigmoid(-x), "erf": p.erfc(x)}[b.op]
        case "add", _ if (excess := _beyond_one(node)) is not None and excess.op in ("erf", "tanh"):
            (x,) = excess.args
            return p.erfc(-x) if excess.op == "erf" else 2 * p.sigmoid(2 * x)
        case "div", (numerator, denominator):
            return _quotient(numerator, denominator)
    return node


def _beyond_one(node: Node) -> Node | None:
    """u, if the node is 1 + u."""
    if node.op == "add":
        a, b = node.args
        return b if a.is_const(1) else a if b.is_const(1) else None
    return None


def _power(base: Node, exponent: Node) -> Node:
    if base.is_const(math.e):
        return p.exp(exponent)
    if base.is_const(2):
        return apply("exp2", exponent)
    if exponent.op != "const" or abs(exponent.value) not in (0, 0.5, 1, 2, 3, 4):
        return p.power(base, exponent)
    square = base * base
    # Products are quicker than pow, and up to the fourth power as accurate.
    powers = {0: const(1.0), 0.5: p.sqrt(base), 1: base, 2: square, 3: square * base, 4: square * square}
    positive = powers[abs(exponent.value)]
    return _quotient(const(1.0), positive) if exponent.value < 0 else positive


def _quotient(numerator: Node, denominator: Node) -> Node:
    ratio = _exponential_ratio(numerator, denominator)
    if ratio is not None:
        return ratio
    excess = _beyond_one(denominator)
    if excess is not None and excess.op == "exp":
        return numerator * p.sigmoid(simplified(-excess.args[0]))
    return numerator / denominator


def _exponential_ratio(numerator: Node, denominator: Node) -> Node | None:
    """A sigmoid or tanh, times whatever else the numerator holds, if the two make one."""
    if denominator.op == "cosh":
        return p.tanh(denominator.args[0]) if numerator is p.sinh(denominator.args[0]) else None
    if denominator.op != "add":
        return None
    if numerator.op == "neg":
        ratio = _exponential_ratio(numerator.args[0], denominator)
        return None if ratio is None else -ratio
    if numerator.op == "mul":
        for part, factor in (numerator.args, numerator.args[::-1]):
            if (ratio := _exponential_ratio(part, denominator)) is not None:
                return factor * ratio
        return None
    for a, b in (denominator.args, denominator.args[::-1]):
        if a.op != "exp" or not (b.op == "exp" or b.is_const(1)):
            continue
        u, v = a.args[0], b.args[0] if b.args else const(0.0)
        opposite = v is simplified(-u) or u is simplified(-v)
        if numerator is a:
            return p.sigmoid(2 * u if opposite else simplified(u - v))
        if numerator is a - b or (b.is_const(1) and numerator is p.expm1(u)):
            return _stable(p.tanh(u if opposite else 0.5 * simplified(u - v)))
    return None
