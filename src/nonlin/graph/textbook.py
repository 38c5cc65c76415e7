"""Recognises the forms that people type, and replaces them with primitives that cannot overflow.

A sum that cancels exactly is +0, and dividing by it shows the sign, so its replacement must be +0 too.
A result that only underflows to zero keeps the sign of its true value.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterable

from nonlin.graph import primitives as p
from nonlin.graph.nodes import Node, apply, const, rewrite, walk
from nonlin.graph.ranges import passes_nan
from nonlin.graph.simplification import simplified, simplify


def stabilise(root: Node) -> Node:
    return simplify(rewrite([root], lambda node: simplified(_stable(_simplified_exactly(node)))))[0]


def _simplified_exactly(node: Node) -> Node:
    """Simplification drops a term of 0, which as typed turns -0 into +0."""
    if node.op in ("add", "sub") and not all(arg.op == "const" for arg in node.args):
        a, b = _terms(node, node.args)
        for zero, other in ((a, b), (b, a)):
            if zero is const(0.0):
                return _with_plus_zero(other)
    return simplified(node)


def _terms(node: Node, args: Iterable[Node]) -> tuple[Node, Node]:
    """What a sum or difference of these arguments adds up."""
    a, b = args
    return a, b if node.op == "add" else simplified(-b)


def _with_plus_zero(node: Node) -> Node:
    """node + 0, in a form that simplification keeps."""
    return 0 - simplified(-node) if _may_be_minus_zero(node) else node


def _with_either_zero(node: Node) -> Node:
    """Undoes `_with_plus_zero`."""
    return simplified(-node.args[1]) if node.op == "sub" and node.args[0].is_const(0) else node


_POSITIVE = frozenset({"exp", "exp2", "cosh", "sigmoid", "softplus", "tanh_softplus", "erfc", "normal_cdf"})


def _is_nonzero(node: Node) -> bool:
    """Whether it is sure to be 0 only by underflow."""
    factors, seen = [node], set()
    while factors:
        if (factor := factors.pop()) in seen:
            continue
        seen.add(factor)
        if factor.op in ("neg", "mul", "tanh"):
            factors += factor.args
        elif not (factor.op in _POSITIVE or (factor.op == "const" and factor.value != 0)):
            return False
    return True


def _may_be_minus_zero(node: Node) -> bool:
    match node.op, node.args:
        case "abs", _:
            return False
        case "mul", (a, b) if a is b:
            return False
        case "add", terms:
            return not any(map(_is_nonzero, terms))
        case "sub", (a, b):
            return not (a is const(0.0) or _is_nonzero(a) or _is_nonzero(b))
    return not _is_nonzero(node)


def _stable(node: Node) -> Node:
    match node.op, node.args:
        case "nan_guard", (y, x) if passes_nan(y, x):
            return y
        case "pow", (base, exponent):
            return _power(base, exponent)
        case "sqrt", (x,) if x.op == "mul" and x.args[0] is x.args[1]:
            return abs(x.args[0])
        case (("log" | "log2"), (x,)):
            return _logarithm(node, x)
        case "log1p", (x,) if x.op == "exp":
            return p.softplus(x.args[0])
        case "logaddexp", (a, b) if a.is_const(0) or b.is_const(0):
            return p.softplus(b if a.is_const(0) else a)
        case "tanh", (x,) if x.op == "softplus":
            return apply("tanh_softplus", x.args[0])
        case (("add" | "sub"), _):
            return _sum(node)
        case "div", (numerator, denominator):
            return _quotient(numerator, denominator)
        case "mul", factors:
            for part, other in (factors, factors[::-1]):
                if other.op == "div" and not other.args[0].varies:
                    ratio = _algebraic_sigmoid(part, other.args[1])
                    if ratio is not None:
                        return simplified(other.args[0] * ratio)
    return node


def _beyond(unit: float, node: Node) -> Node | None:
    """u, if the node is unit + u, however the sum or difference is typed."""
    if node.op not in ("add", "sub"):
        return None
    a, b = _terms(node, map(_with_either_zero, node.args))
    return b if a.is_const(unit) else a if b.is_const(unit) else None


# 1 + f(x) and 1 - f(x), for each f that reaches -1 or 1 in a tail, where the typed form would cancel.
_ONE_PLUS: dict[str, Callable[[Node], Node]] = {
    "erf": lambda x: p.erfc(-x),
    "tanh": lambda x: 2 * p.sigmoid(2 * x),
}
_ONE_MINUS: dict[str, Callable[[Node], Node]] = {
    "exp": lambda x: -p.expm1(x),
    "erf": p.erfc,
    "erfc": lambda x: apply("erf", x),
    "tanh": lambda x: 2 * p.sigmoid(-2 * x),
    "sigmoid": lambda x: p.sigmoid(-x),
    "normal_cdf": lambda x: apply("normal_cdf", -x),
}


def _sum(node: Node) -> Node:
    for unit in (1, -1):
        if (excess := _beyond(unit, node)) is not None:
            excess = simplified(unit * excess)  # The node is unit * (1 + excess).
            forms, f = (_ONE_MINUS, excess.args[0]) if excess.op == "neg" else (_ONE_PLUS, excess)
            if f.op in forms:
                return _with_plus_zero(simplified(unit * forms[f.op](f.args[0])))
    return node


def _logarithm(node: Node, x: Node) -> Node:
    if node.op == "log":
        if (excess := _beyond(1, x)) is not None:
            return _stable(p.log1p(_with_plus_zero(excess)))
        if x.op == "sigmoid":
            return -p.softplus(-x.args[0])
        if x.op == "cosh":
            return apply("log_cosh", x.args[0])
        if x.op == "add" and all(term.op == "exp" for term in x.args):
            return apply("logaddexp", *(term.args[0] for term in x.args))
    if (excess := _distance_from_one(_with_either_zero(x))) is None:
        return node
    # Far from 1 the argument has all its digits, and near 1 its distance from 1 has.
    near = p.log1p(_with_plus_zero(excess)) / (1 if node.op == "log" else math.log(2))
    return p.derived_as(p.where(abs(excess) < 0.5, near, node), node)


def _distance_from_one(x: Node) -> Node | None:
    """x - 1, if it has a form that does not cancel. This undoes `_sum`, which serves the other end."""
    match x.op, x.args:
        case "erfc", (u,):
            return -apply("erf", u)
        case "neg", (u,) if u.op == "expm1":
            return -p.exp(u.args[0])
        case "mul", (two, u) if two.is_const(2) and u.op == "sigmoid":
            return p.tanh(0.5 * u.args[0])
    return _beyond(1, x)


def _power(base: Node, exponent: Node) -> Node:
    if base.is_const(math.e):
        return p.exp(exponent)
    if base.is_const(2):
        return apply("exp2", exponent)
    if exponent.op != "const" or abs(exponent.value) not in (0, 0.5, 1, 2, 3, 4):
        return p.power(base, exponent)
    square = base * base
    # Products are quicker than pow, and up to the fourth power as accurate.
    powers = {
        0: const(1.0),
        0.5: _stable(p.sqrt(base)),
        1: base,
        2: square,
        3: square * base,
        4: square * square,
    }
    positive = powers[abs(exponent.value)]
    if exponent.value == -0.5:  # The root of -0 is -0, but its power is +inf.
        positive = _with_plus_zero(positive)
    return _quotient(const(1.0), positive) if exponent.value < 0 else positive


def _quotient(numerator: Node, denominator: Node) -> Node:
    for form in (_exponential_ratio, _algebraic_sigmoid):
        if (ratio := form(numerator, denominator)) is not None:
            return ratio
    excess = _beyond(1, denominator)
    if excess is not None and excess.op == "exp":
        return numerator * p.sigmoid(simplified(-excess.args[0]))
    return numerator / denominator


def _exponential_ratio(numerator: Node, denominator: Node) -> Node | None:
    """A sigmoid or tanh, times whatever else the numerator holds, if the two make one."""
    if denominator.op == "cosh":
        return p.tanh(denominator.args[0]) if numerator is p.sinh(denominator.args[0]) else None
    if denominator.op != "add":
        return None
    if (inner := _with_either_zero(numerator)) is not numerator:
        ratio = _exponential_ratio(inner, denominator)
        return None if ratio is None else _with_plus_zero(ratio)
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
            tanh = _stable(p.tanh(u if opposite else 0.5 * simplified(u - v)))
            return _with_plus_zero(tanh) if numerator.op == "sub" else tanh
    return None


def _factored(node: Node) -> tuple[Node, Node]:
    """The node as a product: what does not vary with the input, and the rest."""
    scale = const(1.0)
    while True:
        match node.op, node.args:
            case "neg", (a,):
                scale, node = simplified(-scale), a
            case "mul", (a, b) if a.varies != b.varies:
                scale, node = (simplified(scale * b), a) if a.varies else (simplified(scale * a), b)
            case "div", (a, b) if a.varies and not b.varies:
                scale, node = simplified(scale / b), a
            case _:
                return scale, node


def _algebraic_sigmoid(numerator: Node, denominator: Node) -> Node | None:
    """A multiple of u / sqrt(c + a * u * u) or of u / (c + a * |u|), if the two make one."""
    if not (numerator.varies and denominator.varies):
        return None
    (above, u), (below, rest) = _factored(numerator), _factored(denominator)
    if is_clipped_against_overflow(u):  # It comes from a called Activation, which needs no second rewrite.
        return None
    if (rest := _with_either_zero(rest)).op == "hypot":
        side, other = sorted(rest.args, key=lambda arg: arg.varies)
        if side.op != "const" or not 1e-10 < abs(side.value) < 1e10:
            return None
        rest = p.sqrt(simplified(side * side) + other * other)
    total = rest.args[0] if rest.op == "sqrt" else rest
    if total.op != "add":
        return None
    c, term = sorted(total.args, key=lambda arg: arg.varies)
    scale, core = _factored(term)
    factors = [_factored(arg) for arg in core.args]
    if c.varies or core.op != ("abs" if total is rest else "mul") or any(v is not u for _, v in factors):
        return None
    inner = [factor for factor, _ in factors]
    y = _softsign(u, c, scale * abs(inner[0])) if total is rest else _isru(u, c, scale * inner[0], inner[1])
    return simplify([above * y / below])[0]


def _softsign(u: Node, c: Node, a: Node) -> Node:
    """u / (c + a * |u|)."""
    v = _clipped_against_overflow(u, 0.5 * p.limit("max") / abs(a))
    total = c + a * abs(v)
    y = v / total
    return _with_slopes(y, (u, c / total / total), (c, -y / total), (a, -y * abs(y)))


def _isru(u: Node, c: Node, a: Node, b: Node) -> Node:
    """u / sqrt(c + (a * u) * (b * u)). The two factors stay apart, because a * b may overflow."""
    v = _clipped_against_overflow(u, 0.5 * p.sqrt(p.limit("max")) / p.sqrt(abs(a)) / p.sqrt(abs(b)))
    total = c + (a * v) * (b * v)
    y = v / p.sqrt(total)
    return _with_slopes(y, (u, c / total / p.sqrt(total)), (c, -0.5 * y / total), (a * b, -0.5 * y * y * y))


def _clipped_against_overflow(u: Node, bound: Node) -> Node:
    """Beyond the bound the result has reached its limit. A bound of 0 or infinity would give NaN."""
    bound = p.stop_gradient(p.where(bound < 1, 1, p.where(bound > p.limit("max"), p.limit("max"), bound)))
    return p.clip(u, -bound, bound)


def is_clipped_against_overflow(u: Node) -> bool:
    return u.op == "min" and u.args[0].op == "max" and p.limit("max") in walk(u.args[1:])


def _with_slopes(value: Node, *slopes: tuple[Node, Node]) -> Node:
    """The value, with its slope for each argument declared, because the quotient rule would cancel."""
    declared = (p.with_slope(0, argument, slope) for argument, slope in slopes)
    return p.derived_as(value, functools.reduce(operator.add, declared))
