"""A network graph's script: where its arrays lie, its parts, and the jobs for any number of rows."""

import array
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from nonlin.backends.cpu.driver import MOST_ARRAYS, job_words
from nonlin.backends.cpu.layers import interpreter, rules
from nonlin.backends.cpu.layers.block import Block
from nonlin.backends.cpu.layers.interpreter import BLOCK_CASES, FIRST_ARRAY, Header
from nonlin.backends.cpu.layers.lowering import Lowering
from nonlin.backends.cpu.layers.matrix import Counter, Matrix, Span, moving
from nonlin.backends.cpu.layers.part import Part, divided_up, rounded_up
from nonlin.backends.cpu.layers.tape import Tape
from nonlin.backends.cpu.layers.totals import Totals
from nonlin.backends.cpu.layers.workspace import SLOT_BYTES
from nonlin.backends.cpu.scheduling import Schedule
from nonlin.backends.cpu.targets import Target
from nonlin.backends.layouts import Layout, Shape, dense_strides, precision_of
from nonlin.backends.planner import NO_ARRAY, Plan, Source
from nonlin.graph.caching import cached_property
from nonlin.graph.network.graph import NetworkGraph
from nonlin.graph.network.nodes import OVER_ROWS, PRODUCT, is_batch
from nonlin.graph.network.shapes import widths
from nonlin.graph.nodes import Node
from nonlin.graph.program import Role


class Jobs(NamedTuple):
    """If there is a second, the first gives partial sums in place of the totals, for the second to add up."""

    first: Plan[Schedule]
    second: Plan[Schedule] | None


class Script:
    """All that does not depend on the number of rows. A batch's layout has two axes, of which the first
    may have any length."""

    def __init__(self, graph: NetworkGraph, layouts: Sequence[Layout], dtype: str, target: Target) -> None:
        self.graph, self.dtype, self.target, self.precision = graph, dtype, target, precision_of(dtype)
        self.lanes = target.vector_bits // self.precision.bits
        self.layouts = dict(zip(graph.operands, layouts, strict=True))
        self.widths: dict[Node, int] = widths(graph, [layout.shape for layout in layouts])
        weights = [layouts[i] for i in graph.weights]
        products = [own for own in graph.operations if own.op in (PRODUCT, OVER_ROWS)]
        self.size = rules.Size(
            weights=sum(math.prod(own.shape) for own in weights),
            largest=max(math.prod(own.shape) for own in weights),
            widest=max(self.widths.values()),
            live_units=rules.live_units(graph, max(own.shape[0] for own in weights)),
            first=weights[0],
            is_one_layer=graph.layer is not None,
            row_multiplications=sum(self._multiplications(own.op, own.arguments) for own in products),
        )
        self._arguments = len(layouts) + bool(graph.given)  # A backward pass takes a tape too.
        self._batch_results = len(graph.results) - len(graph.totals)
        self._tape = Tape(graph, self.widths, self.lanes, self.precision.bits // 8)
        self._totals = Totals(graph, self.layouts, dtype, target)
        self._parts: dict[tuple[int | bool, ...], Part] = {}
        self._adder = functools.lru_cache(maxsize=32)(self._totals.adder)

    def _multiplications(self, op: str, arguments: Sequence[Node]) -> int:
        if op == PRODUCT:
            return math.prod(self.layouts[arguments[1]].shape)
        return math.prod(self.layouts[arguments[0]].shape) * (len(arguments) // 2)

    @cached_property
    def can_be_written(self) -> bool:
        """Whether every argument of a program is a whole block, a number, or one value for each unit."""
        for _, arguments, _, program, _ in self.graph.operations:
            if program:
                units = max(self.widths[node] for node in arguments if is_batch(node))
                shapes = [self.layouts[node].shape for node in arguments if not is_batch(node)]
                roles = {operand.role for operand in program.operands}
                if not program.keepdims or roles & {Role.MASK, Role.LABEL}:
                    return False
                if any(shape not in ((), (1,), (units,)) for shape in shapes):
                    return False
        arrays = FIRST_ARRAY + self._arguments + len(self.graph.results) + 1
        is_computed = {*self.graph.operands, *self.graph.given}.isdisjoint(self.graph.results)
        return is_computed and arrays <= MOST_ARRAYS and 0 not in self.widths.values()

    def tape_layout(self, rows: int) -> Layout:
        return self._tape.layout(rows, rules.has_few_rows(self.size, self.lanes, rows))

    def jobs(self, batch_shape: Shape, threads: int) -> Jobs | None:
        """For batches with these axes before their units. None if a block would not fit in the workspace."""
        graph, rows = self.graph, math.prod(batch_shape)
        units = self.widths[graph.results[0]] if graph.layer else 0
        header = rules.tiling(self.size, self.target, self.lanes, rows, units, bool(graph.totals), threads)
        if (parts := self._parts_for(header, units)) is None:
            return None
        buffers = [self._layout_of_result(node, batch_shape) for node in graph.results[: self._batch_results]]
        totals, tiles, second = self._totals, divided_up(rows, header.tile_rows), None
        # A single tile writes the totals themselves, unless they must then be rounded to 16 bits.
        if graph.totals and (tiles > 1 or totals.layouts != totals.of_one_tile):
            position = self._arguments + len(buffers)
            sources = [*_whole_arrays(position), *(Source(position, start) for start in totals.starts)]
            buffers.append(totals.partial_sums(tiles))
            adder, arrays = [self._adder(tiles)] * len(BLOCK_CASES), _whole_arrays(1 + len(graph.totals))
            second = self._plan(Header(1, 1, 1, 1), adder, arrays, totals.layouts, 1)
        else:
            buffers += [self.tape_layout(rows)] if graph.keeps else totals.layouts
            sources = list(_whole_arrays(self._arguments + len(buffers)))
        first = self._plan(header, parts, sources, buffers, rules.tiles_per_thread(self.size, header))
        return Jobs(first, second)

    def _layout_of_result(self, node: Node, batch_shape: Shape) -> Layout:
        layer, shape = self.graph.layer, (*batch_shape, self.widths[node])
        dtype = self.precision.name if layer and layer.unrounded else self.dtype
        strides = (1, shape[0]) if layer and layer.by_column else dense_strides(shape)
        return Layout.of_elements(shape, strides, dtype)

    def _parts_for(self, header: Header, units: int) -> list[Part | None] | None:
        """A part for each of the `BLOCK_CASES` that occurs. None if one would not fit in the workspace."""
        rows, tile_rows, height, lanes, unit_tiles, tile_units = header
        last_start, parts = (rows - 1) // height * height, list[Part | None]()
        for has_last_units, is_first, is_short in BLOCK_CASES:
            if is_short:
                occurs = rows % height and is_first == (last_start % tile_rows == 0)
            else:
                occurs = rows >= height if is_first else min(rows, tile_rows) >= 2 * height
            if not occurs or not (has_last_units or unit_tiles > 1):
                parts.append(None)
                continue
            own_units = units - (unit_tiles - 1) * tile_units if has_last_units else tile_units
            columns = rounded_up(rows % height if is_short else height, lanes)
            key = columns, lanes == 1, is_short, own_units, is_first or not self.graph.totals
            part = self._parts.get(key) or self._parts.setdefault(key, self._part(rows, *key))
            if part.scratch_bytes > SLOT_BYTES:
                return None
            parts.append(part)
        return parts

    def _part(
        self, rows: int, columns: int, has_few_rows: bool, is_short: bool, units: int, is_first: bool
    ) -> Part:
        graph, block = self.graph, Block(Part(self.target, self.precision), columns, has_few_rows, is_short)
        operands = {
            node: _as_matrix(node, layout, position)
            for position, (node, layout) in enumerate(self.layouts.items())
        }
        results = [
            _as_matrix(node, self._layout_of_result(node, (rows,)), position)
            for position, node in enumerate(graph.results[: self._batch_results], self._arguments)
        ]
        for node, layout in zip(graph.totals, self._totals.of_one_tile, strict=True):
            first = _as_matrix(node, layout, self._arguments + len(results))
            results.append(first.moved(Span(0, 1, moving(Counter.TILE)), self._totals.tile_bytes))
        own_widths = self.widths
        if graph.layer:  # A tile has only some of the units, of all but x.
            is_cut = units < self.widths[graph.results[0]]
            span, x = Span(0, units, moving(Counter.UNIT, is_cut)), graph.operands[0]
            operands = {n: a if n is x or a.shape[0] == 1 else a.rows(span) for n, a in operands.items()}
            results = [matrix.rows(span) for matrix in results]
            own_widths = dict.fromkeys(own_widths, units)
        position = self._arguments - 1 if graph.given else self._arguments + len(results)
        tape = self._tape.matrices(block, FIRST_ARRAY + position)
        Lowering(block, own_widths, operands, tape, is_first).write(graph, results, self.dtype)
        return block.part

    def _plan(
        self,
        header: Header,
        parts: Sequence[Part | None],
        arrays: Sequence[Source],
        buffers: list[Layout],
        tiles_per_thread: int,
    ) -> Plan[Schedule]:
        words = array.array("q", [*header, *[part.words.buffer_info()[0] if part else 0 for part in parts]])
        sources = [Source(NO_ARRAY, words.buffer_info()[0]), *[Source(NO_ARRAY)] * (FIRST_ARRAY - 1), *arrays]
        tiles = divided_up(header.rows, header.tile_rows) * header.unit_tiles
        # From one tile to the next, no pointer moves but the one that stands for the tile's number.
        still, counting = [0] * len(sources), [0] * len(sources)
        counting[interpreter.TILE] = 1
        axes = [(1, still, 1, still), (tiles, still, 1, counting)]
        job = job_words(
            interpreter.interpreter(self.target), [s.offset for s in sources], axes, tiles_per_thread
        )
        schedule = Schedule((words, parts), array.array("q", job).tobytes(), tiles, {}, tiles_per_thread)
        return Plan(schedule, self.precision, 0, sources, buffers, {})


@functools.lru_cache(maxsize=64)
def _whole_arrays(count: int) -> tuple[Source, ...]:
    return tuple(map(Source, range(count)))


def _as_matrix(node: Node, layout: Layout, position: int) -> Matrix:
    """A batch as (units, rows), a weight as it is, and anything else as one column."""
    shape, strides = (*layout.shape, 1, 1), (*layout.strides, 0, 0)
    matrix = Matrix(FIRST_ARRAY + position, layout.dtype, (shape[0], shape[1]), (strides[0], strides[1]))
    if is_batch(node):
        return matrix.T
    return matrix._replace(is_cold=math.prod(shape) * matrix.item > rules.CACHED_BYTES)
