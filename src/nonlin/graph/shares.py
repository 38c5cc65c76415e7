"""Exponentials as shares of their row's sum, and a form of them that seldom needs the row's maximum first.

Subtracting the maximum only keeps `exp` in range, since the shares are the same for any shift. So a row
whose maximum is moderate is not shifted, which also spares it the rounding of the subtraction.
"""

import math
from collections.abc import Sequence

from nonlin.graph import primitives as p
from nonlin.graph.nodes import Node, apply, const, rewrite, walk

# The maxima that need no shift. Below them, a weight that is flushed to 0 could be a share that matters.
# Above them, the low part of the sum's reciprocal could underflow.
_LOWEST, _HIGHEST = -4.0, 50.0


def top_of(x: Node) -> Node:
    """The row's maximum, or 0 if every entry is -inf."""
    top = p.row_max(x)
    return p.where(p.equal(top, -math.inf), 0, top)


def centred(x: Node) -> Node:
    """x less the row's maximum: 0 at the maximum even if that is +inf, and -inf where x is."""
    return p.with_slope(p.where(p.equal(x, top_of(x)), 0, x - top_of(x)), x, const(1.0))


def weights(x: Node) -> Node:
    return _exp(centred(x))


def factor(x: Node) -> Node:
    """What makes the weights of a row sum to 1."""
    return 1 / _total(weights(x))


def _exp(x: Node) -> Node:
    return apply("exp_nonpositive", x, value=0)


def _total(terms: Node) -> Node:
    total = apply("row_sum", terms, value=p.BOUNDED)
    return p.where(p.equal(total, 0), 1, total)


def seldom_shifted(roots: Sequence[Node]) -> list[Node]:
    """The graph, with each product of weights and their factor in the form that is seldom shifted."""
    for x in [node.args[0] for node in reversed(walk(roots)) if node.op == "row_max"]:
        shares = weights(x) * factor(x)
        # If the weights have another use, a second form of them would double the work.
        if shares in walk(roots) and weights(x) not in walk(roots, known={shares}):
            roots = _replaced(roots, shares, _shares(x))
    return list(roots)


def _replaced(roots: Sequence[Node], old: Node, new: Node) -> list[Node]:
    return rewrite(roots, lambda node: new if node is old else node)


def _shares(x: Node) -> Node:
    top = top_of(x)
    extreme = p.rarely((top < _LOWEST) | (top > _HIGHEST))
    shift = p.where(extreme, top, 0)
    # NaN equals nothing, so only a shifted row has the guard against inf - inf.
    terms = _exp(p.where(p.equal(x, p.where(extreme, top, math.nan)), 0, x - shift))
    # The largest weight is no longer 1. With the reciprocal in two parts, a lone entry's share still is.
    total = _total(terms)
    high = 1 / total
    low = p.where(extreme, 0, p.fma(-total, high, 1) * high)
    return p.fma(terms, high, terms * low)
