"""The *tape*: one array with all that a script keeps for its backward pass, block by block."""

from collections.abc import Mapping

from nonlin.backends.cpu.layers.block import Block
from nonlin.backends.cpu.layers.matrix import Matrix, Span
from nonlin.backends.cpu.layers.part import rounded_up
from nonlin.backends.layouts import ITEM_BYTES, Layout
from nonlin.graph.network.graph import NetworkGraph
from nonlin.graph.nodes import Node

TAPE = "int32"  # Only a script can read a tape, so it is given a dtype that no other result has.


class Tape:
    def __init__(self, graph: NetworkGraph, widths: Mapping[Node, int], lanes: int, item: int) -> None:
        self._widths = {node: widths[node] for node in graph.keeps or graph.given}
        self._lanes, self._item = lanes, item
        self._has_streams = len(self._widths) > len(graph.weights)

    def _padded(self, has_few_rows: bool) -> list[int]:
        """How many units each batch has room for."""
        if has_few_rows:
            return [rounded_up(units, self._lanes) for units in self._widths.values()]
        # An odd number keeps streams, which are read together, apart in the cache.
        return [units | 1 if self._has_streams else units for units in self._widths.values()]

    def layout(self, rows: int, has_few_rows: bool) -> Layout:
        padded_rows = rows if has_few_rows else rounded_up(rows, self._lanes)
        size = sum(self._padded(has_few_rows)) * padded_rows * self._item
        return Layout((size // ITEM_BYTES[TAPE],), (ITEM_BYTES[TAPE],), TAPE)

    def matrices(self, block: Block, array: int) -> dict[Node, Matrix]:
        """Where each of a block's batches lies."""
        dtype, padded, found = block.part.precision.name, self._padded(block.has_few_rows), {}
        start = Matrix(array, dtype, (0, 0), (0, 0)).moved(block.rows, sum(padded) * self._item)
        for (node, units), length in zip(self._widths.items(), padded, strict=True):
            found[node] = start._replace(shape=(units, block.columns), strides=block.strides(units, dtype))
            start = start.moved(Span(length * block.columns, 0), self._item)
        return found
