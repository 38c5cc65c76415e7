"""Lanes across rows: for short rows, and for rows along an outer axis."""

import functools
from collections import defaultdict

from nonlin.backends.cpu.ir import Value
from nonlin.backends.cpu.memory import Stream
from nonlin.backends.cpu.rows.accumulator import Accumulator
from nonlin.backends.cpu.rows.kernel import MOST_ROWS, Place, RowKernel
from nonlin.backends.cpu.signature import SCRATCH_BYTES, Stash
from nonlin.backends.passes import Pass
from nonlin.backends.work import Access
from nonlin.graph.nodes import Node


class AcrossRows(RowKernel):
    def divide_rows(self) -> Value:
        if self.signature.stash is not Stash.STACK:
            return self.code.integer(MOST_ROWS)
        fitting = (self.code.integer(SCRATCH_BYTES // self.item) // self.columns) & -self.vectors.lanes
        return self.code.smaller(fitting, MOST_ROWS)

    def sweep(self, step: Pass, block: list[Stream], height: Value) -> None:
        code, vectors = self.code, self.vectors
        self.state = {node: defaultdict(self.per_row, total=self.slots[node]) for node in step.reductions}
        with code.loop(0, height, vectors.lanes) as row:
            for accumulator in self._running(step, row):
                accumulator.clear()
            values = self.results(step.known, row)
            for stream, node, _ in self.per_row_outputs(step, block):
                vectors.evaluate([node], values)
                stream.store(row, values[node][0], code.smaller(height - row, vectors.lanes))
        if not (step.reductions or step.outputs):
            return
        # Several columns at once, since each turn waits for the running values to go through memory.
        copies = 1 if any(stream.argument.access is Access.STRIDED for stream in block) else 4
        in_groups = self.columns & -copies
        with code.loop(0, in_groups, copies) as first:
            self._columns(step, block, height, [first + copy for copy in range(copies)])
        if copies > 1:
            with code.loop(in_groups, self.columns, turns=2) as column:
                self._columns(step, block, height, [column])

    def _running(self, step: Pass, row: Value) -> list[Accumulator]:
        def of(node: Node) -> Accumulator:
            return Accumulator(self.vectors, node, lambda part: self.state[node][part] + row * self.item)

        return list(map(of, step.reductions))

    def _columns(self, step: Pass, block: list[Stream], height: Value, columns: list[Value]) -> None:
        code, lanes, add = self.code, self.vectors.lanes, functools.partial(self.code.binary, "fadd")
        starts = [
            (
                [s.moved(column * stride) for s, stride in zip(block, self.column_strides, strict=True)],
                self.scratch + column * self.block * self.item,
            )
            for column in columns
        ]

        zero = self.vectors.constant(0.0)
        summed = [i for i in self.column_sums if i - len(self.signature.leaves) in step.outputs]
        totals = [streams[i] for streams, _ in starts for i in summed]
        sums = [code.variable(zero) for _ in totals]  # Each lane sums its own rows of the block.

        def visit(row: Value, present: Value | None) -> None:
            places = [Place(streams, scratch, [row], present) for streams, scratch in starts]
            values = self.results(step.known, row) | self.counters(step, columns, [[0] * lanes])
            terms, writes = self.compute(step, places, values)
            for write in writes:
                if not write.is_term:
                    write.store()
            for total, term in zip(sums, (write.values[0] for write in writes if write.is_term), strict=True):
                term = term if present is None else code.select(self.vectors.first_lanes(present), term, zero)
                total.set(add(total.get(), term))
            for accumulator, own in zip(self._running(step, row), terms, strict=True):
                accumulator.add(accumulator.one_term(own))

        whole = height & -lanes
        with code.loop(0, whole, lanes) as row:
            visit(row, None)
        with code.when(whole < height):
            visit(whole, height - whole)
        for total, stream in zip(sums, totals, strict=True):
            earlier = stream.pointer.load(self.vectors.scalar)
            stream.pointer.store(add(earlier, self.vectors.across_lanes(total.get(), add)))
