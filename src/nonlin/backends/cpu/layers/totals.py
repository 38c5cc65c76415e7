"""A script's totals. Each tile has partial sums of its own, so a total does not depend on the threads."""

import itertools
import math
from collections.abc import Mapping

from nonlin.backends.cpu.layers import calls
from nonlin.backends.cpu.layers.interpreter import FIRST_ARRAY
from nonlin.backends.cpu.layers.matrix import Matrix
from nonlin.backends.cpu.layers.part import Part, rounded_up
from nonlin.backends.cpu.targets import Target
from nonlin.backends.layouts import ITEM_BYTES, Layout, dense_strides, precision_of
from nonlin.graph.network.graph import NetworkGraph
from nonlin.graph.network.nodes import ADD, Kind, kind_of
from nonlin.graph.nodes import Node


class Totals:
    def __init__(
        self, graph: NetworkGraph, operands: Mapping[Node, Layout], dtype: str, target: Target
    ) -> None:
        self._target, self._precision = target, precision_of(dtype)
        self.layouts: list[Layout] = []  # Of the results.
        self.of_one_tile: list[Layout] = []  # The same in the compute type, for one tile's partial sums.
        for node in graph.totals:
            # A gradient is in its weight's order, as an optimiser will read the two side by side.
            (shape, strides, _), compute = operands[node.args[0]], self._precision.name
            own = compute if kind_of(node) is Kind.PARAMETER else dtype
            self.layouts.append(Layout.of_elements(shape, dense_strides(shape, strides), own))
            self.of_one_tile.append(Layout.of_elements(shape, dense_strides(shape, strides), compute))
        sizes = [math.prod(own.shape) * self._precision.bits // 8 for own in self.layouts]
        # Where each starts among one tile's partial sums, and how far apart the tiles' are, in bytes.
        *self.starts, self.tile_bytes = itertools.accumulate((rounded_up(n, 64) for n in sizes), initial=0)

    def partial_sums(self, tiles: int) -> Layout:
        item = self._precision.bits // 8
        return Layout((tiles * self.tile_bytes // item,), (item,), self._precision.name)

    def adder(self, tiles: int) -> Part:
        """The part that adds up the tiles' partial sums. Its arrays are those, and then the totals."""
        part, compute = Part(self._target, self._precision), self._precision.name

        def flat(position: int, dtype: str, length: int, offset: int = 0) -> Matrix:
            return Matrix(FIRST_ARRAY + position, dtype, (1, length), (0, ITEM_BYTES[dtype]), offset)

        while half := tiles // 2:  # Adding in pairs rounds least.
            tiles -= half
            length = half * self.tile_bytes // part.item
            lower, upper = flat(0, compute, length), flat(0, compute, length, tiles * self.tile_bytes)
            calls.evaluate(part, ADD, [lower, upper], [lower])
        for position, (layout, start) in enumerate(zip(self.layouts, self.starts, strict=True), 1):
            length = math.prod(layout.shape)
            calls.copy(part, flat(0, compute, length, start), flat(position, layout.dtype, length))
        return part
