"""Bounds on what a node can hold, so that guards against the impossible can be dropped."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from nonlin.graph.nodes import Node, walk
from nonlin.graph.precision import Precision

INF = math.inf


class Range(NamedTuple):
    low: float = -INF
    high: float = INF
    nan: bool = True

    @property
    def finite(self) -> bool:
        return not self.nan and self.low > -INF and self.high < INF

    def within(self, other: "Range") -> "Range":
        return Range(max(self.low, other.low), min(self.high, other.high), self.nan and other.nan)

    def negated(self) -> "Range":
        return Range(-self.high, -self.low, self.nan)

    def magnitude(self) -> "Range":
        return Range(max(self.low, -self.high, 0.0), max(-self.low, self.high), self.nan)


def _exp(x: float) -> float:
    return math.exp(x) if x < 709 else INF


def _log(x: float) -> float:
    return math.log(x) if x > 0 else -INF


# Increasing functions, each with the start of its domain.
_INCREASING: dict[str, tuple[Callable[[float], float], float]] = {
    "exp": (_exp, -INF),
    "expm1": (lambda x: math.expm1(x) if x < 709 else INF, -INF),
    "sqrt": (math.sqrt, 0.0),
    "log": (_log, 0.0),
    "log1p": (lambda x: math.log1p(x) if x > -1 else -INF, -1.0),
    "arcsinh": (math.asinh, -INF),
}

# Functions that stay within bounds, and give NaN only for NaN.
_BOUNDED = {
    **dict.fromkeys(("tanh", "erf"), (-1.0, 1.0)),
    **dict.fromkeys(("sigmoid", "sigmoid_slope", "tanh_softplus", "tanh_softplus_slope"), (0.0, 1.0)),
    **dict.fromkeys(("bell", "rough_bell", "gaussian", "normal_cdf", "rough_normal_cdf"), (0.0, 1.0)),
    **dict.fromkeys(("log1p_unit", "tanh_exp", "tanh_exp_slope"), (0.0, 1.0)),
    "erfc": (0.0, 2.0),
    "arctan": (-2.0, 2.0),
}


def range_of(node: Node, args: Sequence[Range], precision: Precision) -> Range:
    """The range of a node, given those of its arguments."""
    nan = any(arg.nan for arg in args)
    match node.op, args:
        case "const", _:
            return Range() if math.isnan(node.value) else Range(node.value, node.value, False)
        case "neg", (a,):
            return a.negated()
        case "abs", (a,):
            return a.magnitude()
        case "copysign", (a, _):
            return Range(-a.magnitude().high, a.magnitude().high, a.nan)
        case "max", (a, b):
            return Range(max(a.low, b.low), max(a.high, b.high), nan)
        case "min", (a, b):
            return Range(min(a.low, b.low), min(a.high, b.high), nan)
        case "where", (_, a, b):
            return Range(min(a.low, b.low), max(a.high, b.high), a.nan or b.nan)
    return _with_rounding(_exact_range(node, args, nan), precision)


def _exact_range(node: Node, args: Sequence[Range], nan: bool) -> Range:
    if node.op in _BOUNDED:
        return Range(*_BOUNDED[node.op], nan)
    if node.op in _INCREASING:
        (function, start), (a,) = _INCREASING[node.op], args
        return Range(function(max(a.low, start)), function(max(a.high, start)), nan or a.low < start)
    match node.op, args:
        case "add", (a, b):
            return _sum(a, b)
        case "sub", (a, b):
            return _sum(a, b.negated())
        case "mul", (a, b):
            return _product(a, b, node)
        case "fma", (a, b, c):
            return _sum(_product(a, b, node), c)
        case "div", (a, b) if a.finite and (b.low > 0 or b.high < 0):
            quotients = [top / bottom for top in a[:2] for bottom in b[:2]]
            return Range(min(quotients), max(quotients), nan)
        case "flushed_exp", (a,):
            return Range(0.0, _exp(a.high) * 2, nan)
        case "softplus", (a,):
            return Range(0.0, max(a.high, 0.0) + 1, nan)
        case (("sin" | "cos"), (a,)):
            return Range(-1.0, 1.0, not a.finite)
    return Range()


def _sum(a: Range, b: Range) -> Range:
    if (a.low == -INF and b.high == INF) or (a.high == INF and b.low == -INF):
        return Range()
    return Range(a.low + b.low, a.high + b.high, a.nan or b.nan)


def _product(a: Range, b: Range, node: Node) -> Range:
    if node.args[0] is node.args[1]:
        low, high, nan = a.magnitude()
        return Range(low * low, high * high, nan)
    corners = [0.0 if u == 0 or v == 0 else u * v for u in a[:2] for v in b[:2]]
    zero_by_infinity = any(u.magnitude().low == 0 and v.magnitude().high == INF for u, v in ((a, b), (b, a)))
    return Range(min(corners), max(corners), a.nan or b.nan or zero_by_infinity)


def _with_rounding(exact: Range, precision: Precision) -> Range:
    """Widened by what rounding, approximation, overflow and underflow can do."""

    def raised(bound: float) -> float:
        bound *= 1 + math.copysign(1e-5, bound)
        if abs(bound) < precision.tiny:
            return precision.tiny if bound > 0 else 0.0
        return INF if bound > precision.max else max(bound, -precision.max)

    return Range(-raised(-exact.low), raised(exact.high), exact.nan)


def decide(op: str, args: Sequence[Range]) -> bool | None:
    """The outcome of a test, if the ranges settle it."""
    match op, args:
        case "isnan", (a,) if not a.nan:
            return False
        case "eq", (a, b) if a.low > b.high or a.high < b.low:
            return False
        case (("lt" | "le"), (a, b)):
            if a.low > b.high or (op == "lt" and a.low == b.high):
                return False
            if not (a.nan or b.nan) and (a.high < b.low or (op == "le" and a.high == b.low)):
                return True
    return None


_PASS_NAN_ON = frozenset(
    {"add", "sub", "mul", "div", "fma", "neg", "abs", "sqrt", "rint", "floor", "min", "max"}
    | {"exp", "exp2", "expm1", "log", "log1p", "tanh", "sin", "cos", "arctan"}
    | {"tan", "arcsin", "arccos", "sinh", "cosh", "arcsinh", "arccosh", "arctanh", "log2", "cbrt"}
    | {"sigmoid", "softplus", "erf", "erfc", "normal_ramp", "row_sum", "nan_guard"}
)


def passes_nan(root: Node, source: Node) -> bool:
    """Whether `root` is sure to be NaN wherever `source` is."""
    nan: set[Node] = {source}
    outcome: dict[Node, bool] = {}
    for node in walk([root], known=[source]):
        if node.op == "where":
            condition, chosen, otherwise = node.args
            taken = [chosen if outcome[condition] else otherwise] if condition in outcome else node.args[1:]
            if nan.issuperset(taken):
                nan.add(node)
        elif not nan.isdisjoint(node.args[:1] if node.op == "copysign" else node.args):
            if node.op in ("lt", "le", "eq", "isnan"):
                outcome[node] = node.op == "isnan"
            elif node.op in _PASS_NAN_ON or node.op == "copysign":
                nan.add(node)
    return root in nan
