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
from nonlin.backends.cpu.signature import SCRATCH_BYTES, Signature, Stash, Sweep
from nonlin.backends.cpu.targets import Target
from nonlin.backends.cpu.vectors import Values, Vectors
from nonlin.backends.passes import Pass, plan_passes
from nonlin.backends.work import Access, Argument
from nonlin.graph.expansion import expand
from nonlin.graph.extent import Extent
from nonlin.graph.hoisting import hoisted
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
    is_term: bool = False  # Whether the values are terms of a sum over rows, which the stream holds.

    def store(self) -> None:
        self.stream.store_all(self.indices, self.values, self.present)


class RowKernel:
    """What the two ways of laying rows along lanes have in common."""

    def __init__(self, code: Function, signature: Signature, target: Target) -> None:
        self.code, self.signature = code, signature
        self.vectors = Vectors(code, target, signature.precision)
        self.item = signature.precision.bits // 8
        count = len(signature.leaves)
        extents = dict(zip(signature.leaves, signature.extents, strict=False))
        varying = [leaf for leaf, extent in extents.items() if Extent.COLUMN in extent]
        self.outputs = expand(
            hoisted(signature.outputs, varying), signature.precision, target.dialect
        ).outputs
        self.prologue, self.passes, self.stashed = plan_passes(
            self.outputs,
            [extent == Extent.ROW for extent in signature.extents[count:]],
            varying,
            extents.keys() - varying,
            can_stash=signature.stash is not Stash.NOWHERE,
        )
        # The positions of the arrays that are summed over the tile's rows.
        self.column_sums = [i for i, extent in enumerate(signature.extents) if extent == Extent.COLUMN]
        # One float for each row of the block.
        kept = [node for step in (self.prologue, *self.passes) for node in step.reductions + step.kept]
        self.slots = {node: self.per_row() for node in self.prologue.leaves + kept}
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
        for index in self.column_sums:
            with code.loop(0, self.columns) as column:
                streams[index].moved(column * self.column_strides[index]).store_scalar(
                    self.vectors.constant(0.0)
                )
        with code.loop(0, rows, self.block) as first:
            height = code.smaller(rows - first, self.block)
            block = [s.moved(first * stride) for s, stride in zip(streams, self.row_strides, strict=True)]
            self._read_per_row_leaves(block, height)
            self._between_passes(self.prologue, height)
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

    def _read_per_row_leaves(self, block: list[Stream], height: Value) -> None:
        code, along = self.code, self.signature.sweep is Sweep.ALONG_ROWS
        for leaf in self.prologue.leaves:
            index = self.signature.leaves.index(leaf)
            stream = block[index].gathering(self.row_strides[index]) if along else block[index]
            with code.loop(0, height, self.vectors.lanes) as row:
                values = stream.load(row, code.smaller(height - row, self.vectors.lanes))
                (self.slots[leaf] + row * self.item).store(values)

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
        return Accumulator(self.vectors, node, total, correction)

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
            arrays = [len(self.signature.leaves) + i for i in step.outputs]
            targets = [(at.streams[i], at.present, i in self.column_sums) for i in arrays]
            targets.append((*self._stash(at), False))
            for node, (stream, present, is_term) in zip(written, targets, strict=False):
                writes.append(
                    Write(stream, at.indices, values[node][number * each :][:each], present, is_term)
                )
        return [values[node] for node in summands], writes

    def _stash(self, at: Place) -> tuple[Stream, Value | None]:
        if self.signature.stash is not Stash.STACK:
            return at.streams[len(self.signature.leaves)], at.present
        dense = Argument(self.signature.precision.name, Access.DENSE)
        return Stream(self.vectors, dense, at.scratch, self.item), None  # Padded, so whole vectors fit.

    def prefetch(self, step: Pass, at: Place, elements: int) -> None:
        """The second pass has the arithmetic, so it fetches the outputs, and the next block's inputs."""
        if step not in self.passes[1:2]:
            return
        for index, stream in enumerate(at.streams):
            if self.signature.extents[index] == Extent.ELEMENT:
                ahead = self.block * self.row_strides[index] if index < len(self.signature.leaves) else 0
                stream.moved(ahead).prefetch(at.indices[0], elements)

    def per_row_outputs(self, step: Pass, block: list[Stream]) -> list[tuple[Stream, Node, Value]]:
        """The outputs with one value for each row that this pass writes, and their row strides."""
        offset = len(self.signature.leaves)
        return [
            (block[offset + i], self.outputs[i], self.row_strides[offset + i]) for i in step.per_row_outputs
        ]
