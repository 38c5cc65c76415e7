"""Searches along a row, by the sorting and running sums that array libraries have."""

from nonlin.graph import primitives as p
from nonlin.graph.approximations.table import approximation
from nonlin.graph.nodes import Node, apply
from nonlin.graph.precision import Precision


@approximation
def row_first(precision: Precision, x: Node, wanted: Node) -> Node:
    """Whether this is the first entry of its row that equals `wanted`."""
    found = p.equal(x, wanted)
    return found & p.equal(apply("row_cumsum", p.where(found, 1, 0)), 1)


@approximation
def row_level(precision: Precision, x: Node, power: int = 1) -> Node:
    """The t for which the row's max(x - t, 0), or their squares, sum to 1. The row's maximum is 0."""
    descending, count = -apply("row_sorted", -x), apply("row_cumsum", 1)
    if power == 1:
        return p.row_max((apply("row_cumsum", descending) - 1) / count)
    descending = p.maximum(descending, -1)  # No lower entry is ever above the level.
    mean = apply("row_cumsum", descending) / count
    spread = apply("row_cumsum", descending * descending) / count - mean * mean
    levels = mean - p.sqrt(p.maximum(1 / count - spread, 0))  # For each size that the support might have.
    level = p.row_max(p.where(levels < descending, levels, -1))
    # That spread cancels in a long row, which these steps make good.
    for _ in range(3):
        level = towards_level_of_squares(precision, x, level)
    return level


def towards_level_of_squares(precision: Precision, x: Node, guess: Node) -> Node:
    """Newton's step for the length of max(x - t, 0). That is convex in t, so no step ends above the level."""
    above = p.where(x > guess, x - guess, 0)
    length, total = p.sqrt(p.row_sum(above * above)), p.row_sum(above)
    # Near the level the total is at least 1, but in a row that is all masked it is 0.
    step = (length - 1) * length / p.where(total < 0.5, 0.5, total)
    return guess + step * (1 - 8 * precision.eps)  # So that rounding cannot carry it above the level.
