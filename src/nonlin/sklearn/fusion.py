"""Ties a graph to fixed buffers, so that running it takes one call with no arguments."""

import functools
from collections.abc import Mapping, Sequence

from nonlin.adapters.numpy.arguments import Array
from nonlin.adapters.numpy.bound import BoundCall, bound_program
from nonlin.graph import primitives as p
from nonlin.graph.extent import Extent
from nonlin.graph.nodes import Node, apply
from nonlin.graph.program import Operand, Program, Result


def leaf(name: str) -> Node:
    return apply("input", value=name)


_FIRST, _SECOND = leaf("first"), leaf("second")
_SUM_OF_PRODUCTS = p.row_sum(_FIRST * _SECOND)


def flushed(x: Node) -> Node:
    """x, or 0 if it is so small that its square nears the subnormals, where arithmetic is slow."""
    return p.where(abs(x) < 32 * p.sqrt(p.limit("tiny")), 0, x)


def fuse(
    inputs: Mapping[Node, Array], outputs: Sequence[tuple[Node, Array]], axis: int | None = None
) -> BoundCall:
    """The step that computes each output node into its array.

    The first input has the full shape, to which the others broadcast. An output may be an input's
    memory. Row operations run along `axis`, where the array for a reduction is 1 long.
    """
    operands, written = [*inputs.values()], [array for _, array in outputs]
    extents = [
        Extent.ELEMENT if axis is None or a.shape == operands[0].shape else Extent.ROW for a in written
    ]
    results = tuple(Result(node, extent) for (node, _), extent in zip(outputs, extents, strict=True))
    program = _program(tuple(inputs), results, axis is not None)
    return bound_program(program, operands, axis, written)


def sum_of_products(first: Array, second: Array, total: Array) -> BoundCall:
    """For arrays of one axis. BLAS would wake its own threads for this, which then spin beside nonlin's."""
    return fuse({_FIRST: first, _SECOND: second}, [(_SUM_OF_PRODUCTS, total)], axis=0)


@functools.lru_cache(maxsize=512)  # partial_fit asks for the same ones on every call.
def _program(leaves: tuple[Node, ...], results: tuple[Result, ...], rowwise: bool) -> Program:
    return Program(tuple(map(Operand, leaves)), results, rowwise=rowwise)
