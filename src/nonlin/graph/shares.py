"""Exponentials as shares of their row's sum, and forms of them that seldom need the row's maximum first.

Subtracting the maximum only keeps `exp` in range, since the shares are the same for any shift. So a row
whose maximum is moderate is not shifted, which also spares it the rounding of the subtraction.
"""

import math
from collections.abc import Sequence

from nonlin.graph import primitives as p
from nonlin.graph.nodes import Node, apply, const, walk

BOOST = 32  # Binary digits by which terms are moved clear of underflow or overflow.

# The maxima that need no shift. Below them, a weight that is flushed to 0 could be a share that matters.
# Above them, a sum of boosted weights could overflow.
_LOWEST, _HIGHEST = -4.0, 40.0


def top_of(x: Node) -> Node:
    """The row's maximum, or 0 if every entry is -inf."""
    top = p.row_max(x)
    return p.where(p.equal(top, -math.inf), 0, top)


def centred(x: Node) -> Node:
    """x less the row's maximum: 0 at the maximum even if that is +inf, and -inf where x is."""
    return less_top(x, x)


def less_top(entry: Node, x: Node) -> Node:
    """As `centred`, for an entry of the row x."""
    return p.with_slope(p.where(p.equal(entry, top_of(x)), 0, entry - top_of(x)), entry, const(1.0))


def weights(x: Node, boost: int = 0) -> Node:
    return _exp(centred(x), boost)


def factor(x: Node) -> Node:
    """What makes the weights of a row sum to 1."""
    return 1 / _total(weights(x))


def lesser_weights(x: Node) -> Node:
    """The sum of a row's weights, without the 1 of its maximum, which would swamp the rest."""
    largest, boosted = p.equal(x, top_of(x)), _exp(x - top_of(x), BOOST)
    ties = p.maximum(_sum(p.where(largest, 1, 0)) - 1, 0)
    return _sum(p.where(largest, 0, boosted)) * 2.0**-BOOST + ties


def _exp(x: Node, boost: int = 0) -> Node:
    return apply("exp_nonpositive", x, value=boost)


def _sum(terms: Node) -> Node:
    return apply("row_sum", terms, value=p.BOUNDED)


def _total(terms: Node) -> Node:
    return p.where(p.equal(_sum(terms), 0), 1, _sum(terms))


def seldom_shifted(roots: Sequence[Node]) -> list[Node]:
    """The graph, with the weights of each row in the forms that are seldom shifted."""
    for x in [node.args[0] for node in reversed(walk(roots)) if node.op == "row_max"]:
        if not {weights(x), weights(x, BOOST), lesser_weights(x)}.isdisjoint(walk(roots)):
            roots = _replaced(roots, _seldom_shifted_forms(x, walk(roots)))
    return list(roots)


def _replaced(roots: Sequence[Node], forms: dict[Node, Node]) -> list[Node]:
    """A replaced expression is not looked into, so the largest one that matches counts."""
    rebuilt = dict(forms)
    for node in walk(roots, known=forms):
        rebuilt[node] = node.with_args([rebuilt[arg] for arg in node.args])
    return [rebuilt[root] for root in roots]


def _seldom_shifted_forms(x: Node, nodes: list[Node]) -> dict[Node, Node]:
    top = top_of(x)
    extreme = p.rarely((top < _LOWEST) | (top > _HIGHEST))
    # NaN equals nothing, so only a shifted row has the guard against inf - inf.
    at_extreme_top = p.equal(x, p.where(extreme, top, math.nan))
    exponent = p.where(at_extreme_top, 0, x - p.where(extreme, top, 0))
    largest = _exp(p.where(extreme, 0, top))  # The maximum's own term, which is no longer 1.

    # With the reciprocal in two parts, a lone entry's share is still exactly 1.
    terms, total = _exp(exponent), _total(_exp(exponent))
    high = 1 / total
    low = p.where(extreme, 0, p.fma(-total, high, 1) * high)
    lesser = apply("row_sum_but_largest", _exp(exponent, BOOST), value=p.BOUNDED)
    forms = {
        centred(x): p.where(at_extreme_top, 0, x - top),
        weights(x) * factor(x): p.fma(terms, high, terms * low),
        lesser_weights(x): lesser / largest * 2.0**-BOOST,
    }
    for boost in 0, BOOST:
        shifted, unshifted = weights(x, boost), _exp(exponent, boost)
        forms |= {shifted: unshifted * (1 / largest), _sum(shifted): _sum(unshifted) / largest}
        # Dividing after a sum, and not within it, lets the sum share a pass with the maximum.
        for some in (node for node in nodes if node.op == "where" and node.args[1:] == (const(0.0), shifted)):
            forms[_sum(some)] = _sum(p.where(some.args[0], 0, unshifted)) / largest
    return forms
