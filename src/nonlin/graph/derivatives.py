"""Forward-mode differentiation, from graph to graph.

The chain rule uses `times` and `divide_no_nan`, so that a vanishing slope wins over an overflowing one.
`where` selects between derivatives, so that nothing leaks from the branch not taken.
"""

import math
from collections.abc import Callable, Mapping

from nonlin.graph import primitives as p
from nonlin.graph.nodes import Node, NodeOrNumber, apply, const, walk
from nonlin.graph.primitives import divide_no_nan, times
from nonlin.graph.simplification import simplified, simplify

ZERO = const(0.0)

_ROOT_PI = math.sqrt(math.pi)
_ROOT_TWO_PI = math.sqrt(2 * math.pi)


def _tanh_softplus_curvature(x: Node, slope: Node) -> Node:
    return slope * (p.sigmoid(-x) - 2 * apply("tanh_softplus", x) * p.sigmoid(x))


# The slope of y = op(x), in a form that keeps its relative accuracy in the tails.
_SLOPES: dict[str, Callable[[Node, Node], NodeOrNumber]] = {
    "usually": lambda x, y: 1,
    "neg": lambda x, y: -1,
    "abs": lambda x, y: p.sign(x),
    "exp": lambda x, y: y,
    "flushed_exp": lambda x, y: y,
    "exp2": lambda x, y: y * math.log(2),
    "expm1": lambda x, y: p.exp(x),
    "exp_remainder": lambda x, y: p.expm1(x),
    "exp_nonpositive": lambda x, y: y,
    "tanh": lambda x, y: 4 * p.sigmoid_slope(2 * x),
    "sinh": lambda x, y: p.cosh(x),
    "cosh": lambda x, y: p.sinh(x),
    "log_cosh": lambda x, y: p.tanh(x),
    "tanh_remainder": lambda x, y: p.tanh(x) * p.tanh(x),
    "sigmoid": lambda x, y: p.sigmoid_slope(x),
    "sigmoid_slope": lambda x, y: -y * p.tanh(0.5 * x),
    "softplus": lambda x, y: p.sigmoid(x),
    "tanh_softplus": lambda x, y: apply("tanh_softplus_slope", x),
    "tanh_softplus_slope": _tanh_softplus_curvature,
    "tanh_exp": lambda x, y: apply("tanh_exp_slope", x),
    "tanh_exp_slope": lambda x, y: y - 2 * times(y, p.exp(x)) * apply("tanh_exp", x),
    "sin": lambda x, y: p.cos(x),
    "cos": lambda x, y: -p.sin(x),
    "sin_squared": lambda x, y: 2 * p.sin(x) * p.cos(x),
    "tan": lambda x, y: 1 + y * y,
    "erf": lambda x, y: (2 / _ROOT_PI) * apply("gaussian", x),
    "erfc": lambda x, y: (-2 / _ROOT_PI) * apply("gaussian", x),
    "gaussian": lambda x, y: -2 * times(x, y),
    "normal_cdf": lambda x, y: p.bell(x) * (1 / _ROOT_TWO_PI),
    "rough_normal_cdf": lambda x, y: p.rough_bell(x) * (1 / _ROOT_TWO_PI),
    "normal_ramp": lambda x, y: apply("rough_normal_cdf", x) + times(x, p.rough_bell(x) * (1 / _ROOT_TWO_PI)),
    "bell": lambda x, y: -times(x, y),
    "rough_bell": lambda x, y: -times(x, y),
}

# One over the slope. Dividing by it keeps higher derivatives from overflowing on the way.
_INVERSE_SLOPES: dict[str, Callable[[Node, Node], Node]] = {
    "sqrt": lambda x, y: 2 * y,
    "cbrt": lambda x, y: 3 * y * y,
    "log": lambda x, y: x,
    "log2": lambda x, y: x * math.log(2),
    "log1p": lambda x, y: 1 + x,
    "log1p_unit": lambda x, y: 1 + x,
    "arctan": lambda x, y: 1 + x * x,
    "arcsin": lambda x, y: p.sqrt((1 - x) * (1 + x)),
    "arccos": lambda x, y: -p.sqrt((1 - x) * (1 + x)),
    "arcsinh": lambda x, y: p.hypot(x, 1),
    "arccosh": lambda x, y: p.sqrt(x - 1) * p.sqrt(x + 1),
    "arctanh": lambda x, y: (1 - x) * (1 + x),
}

_FLAT = frozenset(
    {"stop_gradient", "rint", "floor", "product_error", "product_less", "row_level", "row_position"}
)


def selection(node: Node) -> Node:
    """A `max` or `min` as a `where`. A tie goes to the constant side, or else to the first."""
    first, second = node.args
    if first.varies and not second.varies:
        first, second = second, first
    second_wins = second > first if node.op == "max" else second < first
    return p.where(second_wins, second, first)


def differentiated_args(node: Node) -> tuple[Node, ...]:
    """The arguments that the node's derivative goes through."""
    if node.op in ("derived_as", "with_slope"):
        return node.args[1:2]
    return () if node.op == "stop_gradient" else node.args


def tangent(root: Node, seeds: Mapping[Node, Node]) -> Node:
    """How `root` changes when each leaf in `seeds` changes by its entry."""
    tangents: dict[Node, Node] = {}
    for node in walk([root]):
        if node in seeds:
            tangents[node] = seeds[node]
        elif node.is_condition or node.op in _FLAT or all(tangents[arg] is ZERO for arg in node.args):
            tangents[node] = ZERO
        else:
            tangents[node] = _tangent_of(node, tangents)
    return simplify([tangents[root]])[0]


def derivative(root: Node, leaf: Node) -> Node:
    return tangent(root, {leaf: const(1.0)})


def _tangent_of(y: Node, tangents: Mapping[Node, Node]) -> Node:
    changes = [tangents[arg] for arg in y.args]
    if y.op in _SLOPES:
        return times(_SLOPES[y.op](y.args[0], y), changes[0])
    if y.op in _INVERSE_SLOPES:
        return divide_no_nan(changes[0], _INVERSE_SLOPES[y.op](y.args[0], y))
    match y.op, y.args, changes:
        case "add", _, (da, db):
            return da + db
        case "sub", _, (da, db):
            return -db if da is ZERO else da - db
        case (("mul" | "times"), (a, b), (da, db)):
            return 2 * times(a, da) if a is b else times(da, b) + times(a, db)
        case "fma", (a, b, _), (da, db, dc):
            return times(da, b) + times(a, db) + dc
        case (("div" | "divide_no_nan"), (_, b), (da, db)):
            return divide_no_nan(-times(y, db) if da is ZERO else da - times(y, db), b)
        case "where", (condition, _, _), (_, chosen, otherwise):
            return simplified(p.where(condition, chosen, otherwise))
        case (("max" | "min"), _, _):
            condition, chosen, otherwise = selection(y).args
            return p.where(condition, tangents[chosen], tangents[otherwise])
        case "copysign", (a, b), (da, _):
            return times(p.sign(a) * p.copysign(1, b), da)
        case "pow", (a, b), (da, db):
            return times(times(b, _power_below(a, b)), da) + times(times(y, p.log(a)), db)
        case "remainder", (a, b), (da, db):
            return da - times(p.floor_divide(a, b), db)
        case "hypot", (a, b), (da, db):
            return times(divide_no_nan(a, y), da) + times(divide_no_nan(b, y), db)
        case "logaddexp", (a, b), (da, db):
            return times(p.sigmoid(a - b), da) + times(p.sigmoid(b - a), db)
        case "with_slope", (_, _, slope), (_, change, _):
            return times(slope, change)
        case "derived_as", _, (_, borrowed):
            return borrowed
        case "nan_guard", _, (change, _):
            return change
        case "row_sum", _, (change,):
            return p.row_sum(change)
        case "row_max", (a,), (change,):
            top = p.equal(a, y)
            return p.row_sum(p.where(top, change, 0)) / p.row_sum(p.where(top, 1, 0))
    raise NotImplementedError(f"no derivative rule for {y.op!r}")


def _power_below(base: Node, exponent: Node) -> Node:
    """base ** (exponent - 1). Rounding that difference would cost log(base) ULP, so divide instead."""
    whole = p.power(base, exponent)
    normal = (abs(whole) >= p.limit("tiny")) & (abs(whole) <= p.limit("max"))
    return p.where(normal & (abs(base) > 0), whole / base, p.power(base, exponent - 1))
