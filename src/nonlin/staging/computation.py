"""Graphs that a framework runs as one differentiable step, and their linearisation.

Slopes are a `Computation` too, so a rule that evaluates them the same way gives every order.
"""

import functools
from typing import NamedTuple, TypeAlias

from nonlin.graph import primitives as p
from nonlin.graph.derivatives import ZERO, tangent
from nonlin.graph.nodes import REDUCTIONS, Node, apply, const, walk
from nonlin.graph.program import ROW_SCANS, varying_along_row

# A change in a node: the sum of slope * change over these sources, which are leaves or row reductions.
Terms: TypeAlias = dict[Node, Node]


class Computation(NamedTuple):
    roots: tuple[Node, ...]
    leaves: tuple[Node, ...]
    subject: Node  # The leaf that has the shape of the whole.
    axis: int | None
    fixed: frozenset[Node] = frozenset()  # Leaves that can have no gradient.

    def with_roots(self, *roots: Node) -> "Computation":
        return self._replace(roots=tuple(dict.fromkeys(roots)))

    @property
    def guarded(self) -> tuple[Node, ...]:
        """The roots as they are evaluated: an elementwise one is NaN wherever the subject is."""
        if self.axis is not None:
            return self.roots
        return tuple(apply("nan_guard", root, self.subject) for root in self.roots)

    @property
    def per_row(self) -> list[bool]:
        """For each root, whether it has one value for each row."""
        if self.axis is None:
            return [False] * len(self.roots)
        varying = varying_along_row(walk(self.roots), set(self.leaves))
        return [root not in varying for root in self.roots]


class Linearisation(NamedTuple):
    """A linear map in sparse form. Each chain between two reductions is folded into one slope."""

    summands: dict[Node, Terms]  # What each reduction sums, innermost first; or a gate, which sums nothing.
    roots: list[Terms]

    @property
    def slopes(self) -> list[Node]:
        return [slope for terms in (*self.summands.values(), *self.roots) for slope in terms.values()]


def _summand(reduction: Node) -> Node:
    """A node whose changes, summed along the row, are those of the reduction."""
    (entry,) = reduction.args
    if reduction.op == "row_sum":
        return entry
    top = p.where(p.equal(entry, reduction), 1, 0)
    return p.times(p.held(top / p.row_sum(top)), entry)


def _is_gated(node: Node, x: Node) -> bool:
    """Whether the node is a function of x and parameters, times another input."""
    if node.op != "mul" or node.args[1].op != "input" or node.args[1] is x or not node.args[0].args:
        return False
    return all(leaf is x for leaf in walk(node.args[:1]) if leaf.op == "input")


@functools.lru_cache(maxsize=1024)
def linearise(computation: Computation) -> Linearisation:
    """How the roots change with the leaves."""
    x = computation.subject
    moving = [leaf for leaf in computation.leaves if leaf not in computation.fixed and not leaf.is_condition]
    summands: dict[Node, Terms] = {}

    def terms(node: Node) -> Terms:
        reductions = [inner for inner in walk([node]) if inner.op in REDUCTIONS]
        if computation.axis is None and _is_gated(node, x):
            gate, up = node.args  # Two steps, since the gate's slope times up may overflow.
            summands[gate] = terms(gate)
            return {source: slope for source, slope in ((gate, up), (up, gate)) if moves(source)}
        still = dict.fromkeys(reductions, ZERO)
        slopes = {source: tangent(node, still | {source: const(1.0)}) for source in (*moving, *reductions)}
        return {source: slope for source, slope in slopes.items() if not slope.is_const(0) and moves(source)}

    def moves(source: Node) -> bool:
        if source.op in REDUCTIONS and source not in summands:
            summands[source] = terms(_summand(source))
        return source in moving or bool(summands.get(source))

    outer = [terms(root) for root in computation.roots]
    for root, found in zip(computation.roots, outer, strict=True):
        # NaN gives NaN, even where a function is flat or goes by comparisons alone.
        if x in moving and computation.axis is None:
            found.setdefault(x, ZERO)
        elif x in moving and any(node.op in ROW_SCANS for node in walk([root])):
            found[x] = p.where(p.isnan(root), p.held(root), found.get(x, ZERO))
    return Linearisation({reduction: inner for reduction, inner in summands.items() if inner}, outer)
