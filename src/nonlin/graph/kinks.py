"""Slopes at ties: the points where a formula changes from one piece to another.

The plain rules settle each tie on its own. Two ties at one point can then be settled in ways that never
occur together, which gives max(x, 0) - max(-x, 0) the slope 0 at 0. So the formula as a whole is
differentiated just to the left and just to the right of the point.
"""

import functools
import operator
from typing import NamedTuple

from nonlin.graph import primitives as p
from nonlin.graph.derivatives import ZERO, derivative, differentiated_args, selection
from nonlin.graph.nodes import Node, rewrite, walk
from nonlin.graph.precision import DOUBLE
from nonlin.graph.ranges import Range, range_of
from nonlin.graph.simplification import simplify

_Line = tuple[float, float]  # A slope and an intercept.


class _Sides(NamedTuple):
    left_slope: Node
    right_slope: Node
    continuous: Node


def subderivative(root: Node, x: Node, weight: Node) -> Node:
    """The derivative, but (1 - weight) * left slope + weight * right slope at a kink."""
    left, right, continuous = _sides(root, x)
    mixed = p.times(1 - weight, left) + p.times(weight, right)
    chosen = p.where(p.equal(left, right), left, mixed)
    return p.where(continuous & ~p.isnan(chosen), chosen, derivative(root, x))


def true_derivative(root: Node, x: Node) -> Node:
    """The derivative, which follows the plain rules for ties only at a real kink or jump."""
    plain, ties = derivative(root, x), _ties(root, x)
    if not _can_mislead(ties, x):
        return plain
    left, right, continuous = _sides(root, x)
    agree = abs(left - right) < 32 * p.limit("eps") * (abs(left) + abs(right)) + p.limit("tiny")
    at_tie = functools.reduce(operator.or_, (p.equal(a, b) for _, a, b in ties))
    return simplify([p.where(p.rarely(at_tie) & continuous & agree, left, plain)])[0]


def _sides(root: Node, x: Node) -> _Sides:
    left, right = _approached(root, x, -1.0), _approached(root, x, 1.0)
    left_slope, right_slope = derivative(left, x), derivative(right, x)
    # The two pieces at a kink may round differently, so only a larger gap counts as a jump.
    scale = abs(left) + abs(right) + p.times(abs(x), abs(left_slope) + abs(right_slope))
    slack = 2 * p.limit("eps") * scale
    return _Sides(left_slope, right_slope, (abs(left - right) <= slack) & (abs(left - root) <= slack))


def _approached(root: Node, x: Node, side: float) -> Node:
    """The graph with each tie settled as it is just to one side of x."""

    def drift(difference: Node) -> Node:
        """Has the sign that the difference takes on that side, if it is 0 at x."""
        slope = derivative(difference, x)
        return simplify([p.where(p.equal(slope, 0), derivative(slope, x), side * slope)])[0]

    def settle(comparison: Node) -> Node:
        a, b = comparison.args
        leaves_tie = p.equal(a, b) & (abs(drift(a - b)) > 0)
        if comparison.op == "eq":
            return comparison & ~leaves_tie
        return (leaves_tie & (drift(a - b) < 0)) | (~leaves_tie & comparison)

    def rule(node: Node) -> Node:
        match node.op, node.args:
            case (("lt" | "le" | "eq"), _):
                return settle(node)
            # A continuous function keeps its own value, so that both sides share what is computed from it.
            case (("max" | "min"), _):
                condition, chosen, otherwise = selection(node).args
                return p.derived_as(node, p.where(settle(condition), chosen, otherwise))
            case "abs", (a,):
                return p.derived_as(node, p.where(settle(a < 0), -a, p.where(settle(a > 0), a, 0)))
            case "copysign", (a, b):
                return p.where(settle(b < 0), -rule(abs(a)), rule(abs(a)))
            case "floor", (a,):
                return p.where(settle(a < node), node - 1, node)
            case "remainder", (_, b):
                return p.where(settle(node / b < 0), node + b, node)
            case "rint", (a,):
                return p.where(p.equal(abs(a - node), 0.5), rule(p.floor(a + 0.5)), node)
            case "div", (a, b) if a.varies and b.varies and _can_vanish(b):
                return p.where(p.equal(a, 0) & p.equal(b, 0), _limit_of_quotient(a, b, x), node)
        return node

    return rewrite([root], rule)[0]


def _limit_of_quotient(a: Node, b: Node, x: Node) -> Node:
    """L'Hopital's rule, for the hole that where(x == 0, 1, expm1(x) / x) fills."""
    a_slope, b_slope = derivative(a, x), derivative(b, x)
    limit = a_slope / b_slope
    return p.with_slope(limit, x, (derivative(a_slope, x) - limit * derivative(b_slope, x)) / (2 * b_slope))


def _can_vanish(root: Node) -> bool:
    ranges: dict[Node, Range] = {}
    for node in walk([root]):
        ranges[node] = range_of(node, [ranges[arg] for arg in node.args], DOUBLE)
    return ranges[root].low <= 0 <= ranges[root].high


def _ties(root: Node, x: Node) -> list[tuple[str, Node, Node]]:
    """For each choice that the derivative depends on: its kind, and the two values that can tie."""
    reached, found = {root}, []
    for node in reversed(walk([root])):
        if node not in reached:
            continue
        reached.update(differentiated_args(node))
        match node.op, node.args:
            case "le", (a, b):  # It is the opposite of b < a, and so settles its tie in the same way.
                found.append(("lt", b, a))
            case (("lt" | "eq" | "max" | "min"), (a, b)):
                found.append((node.op, a, b))
            case "abs", (a,):
                found.append(("abs", a, ZERO))
            case "copysign", (a, b):
                found += [("abs", a, ZERO), ("lt", b, ZERO)]
            case "floor", (a,):
                found.append(("floor", a, node))
            case "remainder", _:
                found.append(("floor", node, ZERO))
            case "rint", (a,):
                found.append(("floor", a + 0.5, p.floor(a + 0.5)))
    return [tie for tie in dict.fromkeys(found) if derivative(tie[1] - tie[2], x) is not ZERO]


def _can_mislead(ties: list[tuple[str, Node, Node]], x: Node) -> bool:
    """A tie that is alone at its point gets one side's slope, or their mean. That is right if they agree."""
    if any(kind == "eq" for kind, _, _ in ties):
        return True
    if len(ties) == 1:  # A comparison must also cross its threshold, and not only touch it.
        ((kind, a, b),) = ties
        return kind == "lt" and derivative(a - b, x).op != "const"
    points: list[float] = []
    for _, a, b in ties:
        lines = _pieces(a - b, x)
        if lines is None or (0, 0) in lines:
            return True
        points += {round(-intercept / slope, 4) for slope, intercept in lines if slope}
    return len(set(points)) < len(points)


def _pieces(root: Node, x: Node) -> set[_Line] | None:
    """The lines that a piecewise linear function of x is made of, or None if it is not known to be one."""
    lines: dict[Node, set[_Line]] = {x: {(1.0, 0.0)}}
    for node in walk([root], known=[x]):
        args = [lines[arg] for arg in node.args]
        pairs = [(a, b) for a in args[0] for b in args[1]] if len(args) == 2 else []
        match node.op:
            case "const":
                lines[node] = {(0.0, node.value)}
            case "max" | "min":
                lines[node] = args[0] | args[1]
            case "neg":
                lines[node] = {(-slope, -intercept) for slope, intercept in args[0]}
            case "add" | "sub" if len(pairs) <= 16:
                sign = 1 if node.op == "add" else -1
                lines[node] = {(a[0] + sign * b[0], a[1] + sign * b[1]) for a, b in pairs}
            case "mul" if any(arg.op == "const" for arg in node.args):
                lines[node] = {(a[0] * b[1] + a[1] * b[0], a[1] * b[1]) for a, b in pairs}
            case "div" if node.args[1].op == "const" and node.args[1].value:
                lines[node] = {(a[0] / b[1], a[1] / b[1]) for a, b in pairs}
            case _:
                return None
    return lines[root]
