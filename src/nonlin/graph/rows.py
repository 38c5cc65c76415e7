"""Rewrites that give a user's row-wise formula what every row-wise function has."""

import math

from nonlin.graph import primitives as p
from nonlin.graph.nodes import REDUCTIONS, Node, rewrite, walk
from nonlin.graph.ranges import passes_nan

# For each operation along a row, the entry that takes no part in it.
_NEUTRAL = {"row_sum": 0.0, "row_max": -math.inf, "row_first": -math.inf, "row_level": -math.inf}


def guarded_against_nan(root: Node, x: Node, per_row: bool) -> Node:
    """The graph, made NaN at each NaN of x, or for a result of each row, in each row that has one."""
    return root if passes_nan(root, x) else p.nan_guard(root, p.row_nan(x) if per_row else x)


def masked_graph(root: Node, mask: Node, per_row: bool) -> Node:
    """The graph on those entries of a row at which the mask holds. The others give 0."""

    def rule(node: Node) -> Node:
        if node.op not in _NEUTRAL:
            return node
        return node.with_args([p.where(mask, node.args[0], _NEUTRAL[node.op]), *node.args[1:]])

    (masked,) = rewrite([root], rule)
    return masked if per_row else p.where(mask, masked, 0)


def _reductions(root: Node) -> set[Node]:
    return {node for node in walk([root]) if node.op in REDUCTIONS}


def leaves_outside_reductions(root: Node) -> set[Node]:
    return {node for node in walk([root], known=_reductions(root)) if node.op == "param"}


def with_leaves_per_row(root: Node, leaves: set[Node]) -> Node:
    """A leaf that is the same all along a row equals its maximum there, which is one value for the row."""
    return rewrite([root], lambda node: p.row_max(node) if node in leaves else node, known=_reductions(root))[
        0
    ]
