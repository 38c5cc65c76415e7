"""Searches along a row by reductions alone, with two operations that only row-wise kernels have.

`row_rank` is a positive float that falls from each entry of a row to the next.
`row_settled(guess, better)` repeats the pass that gives `better`, which becomes the next guess for as
long as it is larger. The guess must be a reduction of an earlier pass.
"""

from nonlin.graph import primitives as p
from nonlin.graph.approximations import Approximation
from nonlin.graph.approximations.searches import towards_level_of_squares
from nonlin.graph.nodes import Node, apply
from nonlin.graph.precision import Precision

NATIVE = frozenset({"row_rank", "row_settled"})


def _first(precision: Precision, x: Node, wanted: Node) -> Node:
    rank = apply("row_rank", x)
    return p.equal(rank, p.row_max(p.where(p.equal(x, wanted), rank, 0)))


def _level(precision: Precision, x: Node, power: int = 1) -> Node:
    """Newton's method from below (Michelot, 1986): each step drops entries, and few steps are needed."""
    guess = p.row_max(-1)
    if power == 2:
        return apply("row_settled", guess, towards_level_of_squares(precision, x, guess))
    above = x > guess
    return apply(
        "row_settled", guess, (p.row_sum(p.where(above, x, 0)) - 1) / p.row_sum(p.where(above, 1, 0))
    )


APPROXIMATIONS: dict[str, Approximation] = {"row_first": _first, "row_level": _level}
