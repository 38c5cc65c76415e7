"""Slopes at kinks: the slope on each side, and a chosen mix of the two."""

from nonlin.graph import primitives as p
from nonlin.graph.derivatives import derivative, selection
from nonlin.graph.nodes import Node, rewrite


def subderivative(root: Node, x: Node, weight: Node) -> Node:
    """The derivative, but (1 - weight) * left slope + weight * right slope at a kink."""
    left, right = _approached(root, x, -1.0), _approached(root, x, 1.0)
    left_slope, right_slope = derivative(left, x), derivative(right, x)
    # The two pieces at a kink may round differently, so only a larger gap counts as a jump.
    scale = abs(left) + abs(right) + p.times(abs(x), abs(left_slope) + abs(right_slope))
    continuous = abs(left - right) <= 2 * p.limit("eps") * scale
    mixed = p.times(1 - weight, left_slope) + p.times(weight, right_slope)
    chosen = p.where(p.equal(left_slope, right_slope), left_slope, mixed)
    return p.where(continuous & ~p.isnan(chosen), chosen, derivative(root, x))


def _approached(root: Node, x: Node, side: float) -> Node:
    """The graph with each tie settled as it is just to one side of x."""

    def settle(comparison: Node) -> Node:
        a, b = comparison.args
        drift = side * derivative(a - b, x)
        leaves_tie = p.equal(a, b) & (abs(drift) > 0)
        if comparison.op == "eq":
            return comparison & ~leaves_tie
        return (leaves_tie & (drift < 0)) | (~leaves_tie & comparison)

    def rule(node: Node) -> Node:
        if node.op in ("lt", "le", "eq"):
            return settle(node)
        if node.op in ("max", "min"):
            condition, chosen, otherwise = selection(node).args
            return p.where(settle(condition), chosen, otherwise)
        if node.op == "copysign":
            size = rule(abs(node.args[0]))
            return p.where(settle(node.args[1] < 0), -size, size)
        if node.op == "abs":
            (a,) = node.args
            return p.where(settle(a < 0), -a, p.where(settle(a > 0), a, 0))
        return node

    return rewrite([root], rule)[0]
