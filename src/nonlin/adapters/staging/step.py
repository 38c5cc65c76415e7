"""A program as one differentiable step of a framework. Its derivatives are steps too."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from nonlin.backends.layouts import precision_of
from nonlin.backends.portable import DIALECT
from nonlin.graph.adjoint import follows_from_output, pullback
from nonlin.graph.expansion import BASIC, expand
from nonlin.graph.nodes import REDUCTIONS, Node, walk
from nonlin.graph.precision import Precision
from nonlin.graph.program import Program

_CHEAP = (BASIC | {"min", "max"}) - REDUCTIONS - {"sqrt"}


class Step(NamedTuple):
    """Each result has the operands' common shape, or one value for each row. None is summed or squeezed."""

    program: Program
    axis: int | None  # Counted from the back, so that a batch in front leaves it alone.
    dtypes: tuple[str, ...]  # Of the results.

    @property
    def precision(self) -> Precision:
        return precision_of(self.dtypes[0])

    @property
    def keeps_output(self) -> bool:
        """Whether the gradient reads the result, and not x."""
        return follows_from_output(self.program, self.dtypes[0] != self.precision.name)

    def only(self, used: Sequence[bool]) -> "Step":
        """Without the results that have no gradient: their slopes may be infinite, and 0 * inf is NaN."""
        dtypes = tuple(dtype for dtype, flag in zip(self.dtypes, used, strict=True) if flag)
        return self if all(used) else Step(_with_outputs(self.program, tuple(used)), self.axis, dtypes)

    def backward(self, wanted: Sequence[int], dtypes: Sequence[str], from_output: bool) -> "Step":
        """Takes a gradient for each result, then the operands, and gives those of the `wanted` operands."""
        return Step(pullback(self.program, tuple(wanted), from_output), self.axis, tuple(dtypes))


@functools.lru_cache(maxsize=1024)
def _with_outputs(program: Program, used: tuple[bool, ...]) -> Program:
    results = tuple(itertools.compress(program.results, used))
    return replace(program, results=results, own_gradient=None, name=None)


@functools.lru_cache(maxsize=1024)
def costly_nodes(roots: tuple[Node, ...], precision: Precision) -> frozenset[Node]:
    """The operations that take longer than a pass over memory."""
    nodes = walk(expand(roots, precision, DIALECT).outputs)
    return frozenset(node for node in nodes if node.op not in _CHEAP)
