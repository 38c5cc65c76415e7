"""The loops of a row-wise kernel.

Rows go through in blocks, with one pass over the block for each level of reductions and one for
the outputs. Between passes, what each row has one of is computed for all rows of the block at
once and kept on the stack. So no row waits for its own maximum or division.
"""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

from nonlin.backends.cpu.ir import Function, Value, Variable
from nonlin.backends.cpu.memory import Stream, open_streams
from nonlin.backends.cpu.rows.accumulator import Accumulator
from nonlin.backends.cpu.rows.passes import Pass, plan_passes
from nonlin.backends.cpu.signature import SCRATCH_BYTES, Layout, Operand, Signature, Stash, Sweep
from nonlin.backends.cpu.targets import Target
from nonlin.backends.cpu.vectors import Values, Vectors
from nonlin.graph.expansion import expand
from nonlin.graph.nodes import Node

MOST_ROWS = 256


class Place(NamedTuple):
    """Some consecutive vectors. With `present` there is one, and only so many of its lanes exist."""

    streams: Sequence[Stream]
    scratch: Value
    indices: list[Value]
    present: Value | None = None


class Write(NamedTuple):
    stream: Stream
    indices: list[Value]
    values: list[Value]
    present: Value | None

    def store(self) -> None:
        self.stream.store_all(self.indices, self.values, self.present)


class RowKernel:
    """What the two ways of laying rows along lanes have in common."""

    def __init__(self, code: Function, signature: Signature, target: Target) -> None:
        self.code, self.signature = code, signature
        self.vectors = Vectors(code, target, signature.precision)
        self.item = signature.precision.bits // 8
        self.outputs = expand(signature.outputs, signature.precision, target.dialect).outputs
        self.passes, self.stashed = plan_passes(signature, self.outputs)
        # One float for each row of the block.
        self.slots = {node: self.per_row() for step in self.passes for node in step.reductions + step.kept}
        self.scratch = code.allocate(f"[{SCRATCH_BYTES if signature.stash is Stash.STACK else 0} x i8]")
        self.columns = code.arguments[2]

    def per_row(self) -> Value:
        return self.code.allocate(f"[{MOST_ROWS} x {self.vectors.scalar}]")

    def emit(self) -> None:
        code = self.code
        pointers, rows, _, row_strides, column_strides = code.arguments
        along = self.signature.sweep is Sweep.ALONG_ROWS
        streams = open_streams(
            self.vectors, self.signature, pointers, column_strides if along else row_strides
        )
        self.row_strides = [row_strides.word(i).load() for i in range(len(streams))]
        self.column_strides = [column_strides.word(i).load() for i in range(len(streams))]
        self.block = self.divide_rows()
        with code.loop(0, rows, self.block) as first:
            height = code.smaller(rows - first, self.block)
            block = [s.moved(first * stride) for s, stride in zip(streams, self.row_strides, strict=True)]
            for step in self.passes:
                with code.repeat() if step.settling else contextlib.nullcontext("") as settled:
                    self.sweep(step, block, height)
                    if step.settling:
                        code.jump_if(~self._improve_guesses(step, height), settled)
                self._between_passes(step, height)

    def divide_rows(self) -> Value:
        """Work out what all blocks share, and say how many rows make one."""
        raise NotImplementedError

    def sweep(self, step: Pass, block: list[Stream], height: Value) -> None:
        """Fill the slots of the pass's reductions, and write its outputs."""
        raise NotImplementedError

    def results(self, nodes: Sequence[Node], row: Value) -> Values:
        """What the slots hold, for a vector of rows."""
        return {node: [(self.slots[node] + row * self.item).load(self.vectors.floats)] for node in nodes}

    def _between_passes(self, step: Pass, height: Value) -> None:
        if not step.kept:
            return
        with self.code.loop(0, height, self.vectors.lanes) as row:
            values = self.results(step.known_after, row)
            self.vectors.evaluate(step.kept, values)
            for node in step.kept:
                (self.slots[node] + row * self.item).store(values[node][0])

    def _improve_guesses(self, step: Pass, height: Value) -> Value:
        """Whether any row's guess rose."""
        code, vectors = self.code, self.vectors
        rose = code.variable(code.literal("i1", "false"))
        with code.loop(0, height, vectors.lanes) as row:
            values = self.results(step.known_after, row)
            for guess, better in (node.args for node in step.settling):
                vectors.evaluate([rises := better > guess], values)
                chosen = code.select(values[rises][0], values[better][0], values[guess][0])
                (self.slots[guess] + row * self.item).store(chosen)
                rose.set(rose.get() | vectors.any(values[rises][0] & vectors.first_lanes(height - row)))
        return rose.get()

    def ranks(self, step: Pass, columns: Sequence[Value], lanes: Sequence[Sequence[int]]) -> Values:
        """For vectors whose lanes lie so far past each column. The bits count down from the top."""
        if not step.ranks:
            return {}
        vectors, precision = self.vectors, self.signature.precision
        firsts = [self.code.integer(precision.to_bits(precision.max)) - column for column in columns]
        patterns = [vectors.counting(first, [-n for n in offsets]) for first in firsts for offsets in lanes]
        return {node: [bits.cast("bitcast", vectors.floats) for bits in patterns] for node in step.ranks}

    def accumulator(self, node: Node, total: Value | Variable, correction: Value | Variable) -> Accumulator:
        return Accumulator(self.vectors, node, node in self.outputs, total, correction)

    def compute(
        self, step: Pass, places: Sequence[Place], values: Values
    ) -> tuple[list[list[Value]], list[Write]]:
        """The pass on these vectors: each reduction's terms, and what is to be stored."""
        for leaf in step.leaves:
            number = self.signature.leaves.index(leaf)
            values[leaf] = [v for at in places for v in at.streams[number].load_all(at.indices, at.present)]
        if step.reads_stash:
            stashes = [(at, *self._stash(at)) for at in places]
            values[self.stashed] = [v for at, s, present in stashes for v in s.load_all(at.indices, present)]
        summands = [reduction.args[0] for reduction in step.reductions]
        written = [self.outputs[i] for i in step.outputs] + [self.stashed] * step.writes_stash
        self.vectors.evaluate(written + summands, values)

        each = len(places[0].indices)
        for node in written + summands:  # A value that they all share is there once.
            values[node] = (values[node] * each * len(places))[: each * len(places)]

        writes = []
        for number, at in enumerate(places):
            targets = [(at.streams[len(self.signature.leaves) + i], at.present) for i in step.outputs]
            for node, (stream, present) in zip(written, [*targets, self._stash(at)], strict=False):
                writes.append(Write(stream, at.indices, values[node][number * each :][:each], present))
        return [values[node] for node in summands], writes

    def _stash(self, at: Place) -> tuple[Stream, Value | None]:
        if self.signature.stash is not Stash.STACK:
            return at.streams[len(self.signature.leaves)], at.present
        dense = Operand(self.signature.precision.name, Layout.DENSE)
        return Stream(self.vectors, dense, at.scratch, self.item), None  # Padded, so whole vectors fit.

    def prefetch(self, step: Pass, at: Place, elements: int) -> None:
        """The second pass has the arithmetic, so it fetches the outputs, and the next block's inputs."""
        if step not in self.passes[1:2]:
            return
        leaves, streams = len(self.signature.leaves), at.streams
        upcoming = [s.moved(self.block * d) for s, d in zip(streams[:leaves], self.row_strides, strict=False)]
        upcoming += [s for s, one in zip(streams[leaves:], self.signature.reduced, strict=True) if not one]
        for stream in upcoming:
            stream.prefetch(at.indices[0], elements)

    def reduced_outputs(self, step: Pass, block: list[Stream]) -> list[tuple[Stream, Node, Value]]:
        """The outputs with one value for each row that this pass writes, and their row strides."""
        offset = len(self.signature.leaves)
        return [
            (block[offset + i], self.outputs[i], self.row_strides[offset + i]) for i in step.reduced_outputs
        ]
