"""The loops of a row-wise kernel.

Rows go through in blocks, with one pass over the block for each level of reductions and one for
the outputs. Between passes, what each row has one of is computed for all rows of the block at
once and kept on the stack. So no row waits for its own maximum or division.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from nonlin.backends.cpu.ir import Function, Value
from nonlin.backends.cpu.memory import Stream, open_streams
from nonlin.backends.cpu.passes import Pass, plan_passes
from nonlin.backends.cpu.signature import SCRATCH_BYTES, Layout, Operand, Signature, Stash, Sweep
from nonlin.backends.cpu.targets import Target
from nonlin.backends.cpu.vectors import Values, Vectors, pairwise
from nonlin.graph.expansion import expand
from nonlin.graph.nodes import Node

_MOST_ROWS = 256
_BLOCK_BYTES = SCRATCH_BYTES // 8  # Leaves room in the cache for the inputs and the output.


class Place(NamedTuple):
    """Some consecutive vectors. With `present` there is one, and only so many of its lanes exist."""

    indices: list[Value]
    present: Value | None


class Accumulator:
    """A running maximum, or a running sum with Kahan's correction, whose error ignores the length."""

    def __init__(self, kernel: "RowKernel", node: Node, total: Value, correction: Value) -> None:
        vectors = self.vectors = kernel.vectors
        self.code, self.summing = vectors.code, node.op == "row_sum"
        term = node.args[0]
        self.counting = term.op == "where" and term.args[1].is_const(1) and term.args[2].is_const(0)
        self.is_result = node in kernel.outputs
        self.total, self.correction = total, correction  # Addresses.
        self.neutral = vectors.constant(0.0 if self.summing else -math.inf)

    def combine(self, a: Value, b: Value) -> Value:
        if self.summing:
            return self.code.binary("fadd", a, b)
        return self.code.select(self.code.compare("fcmp ogt", b, a), b, a)

    def clear(self) -> None:
        self.total.store(self.neutral)
        self.correction.store(self.neutral)

    def add(self, term: Value) -> None:
        code, floats = self.code, self.vectors.floats
        before = self.total.load(floats)
        if not self.summing or self.counting:
            # The fence stops LLVM from making a masked store of this, which is slow on AMD's processors.
            self.total.store(code.lanewise("arithmetic.fence", self.combine(before, term)))
            return
        term = code.binary("fadd", term, self.correction.load(floats))
        after = code.binary("fadd", before, term)
        lost = code.binary("fadd", code.binary("fsub", before, after), term)
        self.total.store(after)
        if self.is_result:  # An infinite total loses NaN, which must not come back in.
            usable = code.compare("fcmp olt", code.lanewise("fabs", lost), self.vectors.constant(math.inf))
            lost = code.select(usable, lost, self.neutral)
        self.correction.store(lost)


class RowKernel:
    """What the two ways of laying rows along lanes have in common."""

    def __init__(self, code: Function, signature: Signature, target: Target) -> None:
        self.code, self.signature = code, signature
        self.vectors = Vectors(code, target, signature.precision)
        self.item = signature.precision.bits // 8
        self.outputs = expand(signature.outputs, signature.precision, target.dialect).outputs
        self.passes, self.stashed = plan_passes(signature, self.outputs)
        # One float for each row of the block.
        self.slots = {node: self._per_row() for step in self.passes for node in step.reductions + step.kept}
        self.scratch = code.allocate(f"[{SCRATCH_BYTES if signature.stash is Stash.STACK else 0} x i8]")
        self.columns = code.arguments[2]

    def _per_row(self) -> Value:
        return self.code.allocate(f"[{_MOST_ROWS} x {self.vectors.scalar}]")

    def emit(self) -> None:
        code = self.code
        pointers, rows, _, row_strides, column_strides = code.arguments
        along = self.signature.sweep is Sweep.ALONG_ROWS
        streams = open_streams(
            self.vectors, self.signature, pointers, column_strides if along else row_strides
        )
        self.row_strides = [row_strides.word(i).load() for i in range(len(streams))]
        self.column_strides = [column_strides.word(i).load() for i in range(len(streams))]
        self.block = self.rows_in_block()
        with code.loop(0, rows, self.block) as first:
            height = code.smaller(rows - first, self.block)
            block = [s.moved(first * stride) for s, stride in zip(streams, self.row_strides, strict=True)]
            for step in self.passes:
                self.sweep(step, block, height)
                self._between_passes(step, height)

    def rows_in_block(self) -> Value:
        raise NotImplementedError

    def sweep(self, step: Pass, block: list[Stream], height: Value) -> None:
        """Fill the slots of the pass's reductions, and write its outputs."""
        raise NotImplementedError

    def _between_passes(self, step: Pass, height: Value) -> None:
        if not step.kept:
            return
        with self.code.loop(0, height, self.vectors.lanes) as row:
            values = {
                n: [(self.slots[n] + row * self.item).load(self.vectors.floats)] for n in step.known_after
            }
            self.vectors.evaluate(step.kept, values)
            for node in step.kept:
                (self.slots[node] + row * self.item).store(values[node][0])

    def each_place(self, length: Value, copies: int, body: Callable[[Place], None]) -> None:
        code, lanes = self.code, self.vectors.lanes
        whole = length & -(lanes * copies)
        with code.loop(0, whole, lanes * copies) as index:
            body(Place([index + copy * lanes for copy in range(copies)], None))
        with code.loop(whole, length, lanes, turns=2) as index:
            body(Place([index], code.smaller(length - index, lanes)))

    def compute(
        self, step: Pass, streams: Sequence[Stream], scratch: Value, at: Place, values: Values
    ) -> None:
        """Evaluate the pass at one place, adding the terms of its reductions to `values`."""
        leaves = dict(zip(self.signature.leaves, streams, strict=False))
        outputs = streams[len(leaves) :]
        if step in self.passes[1:2] and at.present is None:
            self._prefetch(streams, at)
        for leaf in step.leaves:
            values[leaf] = leaves[leaf].load_all(at.indices, at.present)
        stash, stash_count = outputs[0], at.present
        if self.signature.stash is Stash.STACK:  # Padded, so whole vectors always fit.
            dense = Operand(self.signature.precision.name, Layout.DENSE)
            stash, stash_count = Stream(self.vectors, dense, scratch, self.item), None
        if step.reads_stash:
            values[self.stashed] = stash.load_all(at.indices, stash_count)
        written = [(outputs[i], self.outputs[i], at.present) for i in step.outputs]
        written += [(stash, self.stashed, stash_count)] if step.writes_stash else []
        self.vectors.evaluate([node for _, node, _ in written] + [r.args[0] for r in step.reductions], values)
        for stream, node, count in written:
            stream.store_all(at.indices, values[node], count)

    def _prefetch(self, streams: Sequence[Stream], at: Place) -> None:
        """The second pass has the arithmetic, so it fetches the outputs, and the next block's inputs."""
        leaves = len(self.signature.leaves)
        upcoming = [s.moved(self.block * d) for s, d in zip(streams[:leaves], self.row_strides, strict=False)]
        upcoming += [s for s, one in zip(streams[leaves:], self.signature.reduced, strict=True) if not one]
        for stream in upcoming:
            stream.prefetch(at.indices[0], len(at.indices) * self.vectors.lanes)

    def reduced_outputs(self, step: Pass, block: list[Stream]) -> list[tuple[Stream, Node, Value]]:
        """The outputs with one value for each row that this pass writes, and their row strides."""
        offset = len(self.signature.leaves)
        return [
            (block[offset + i], self.outputs[i], self.row_strides[offset + i]) for i in step.reduced_outputs
        ]


class AlongRows(RowKernel):
    """For rows that are contiguous and fill a few vectors."""

    def _padded_bytes(self) -> Value:
        return (self.columns * self.item + 63) & -64

    def rows_in_block(self) -> Value:
        fitting = self.code.integer(_BLOCK_BYTES) // self._padded_bytes()
        return self.code.smaller(self.code.larger(fitting, 1), _MOST_ROWS)

    def sweep(self, step: Pass, block: list[Stream], height: Value) -> None:
        code, vectors = self.code, self.vectors
        with code.loop(0, height) as row:
            streams = [s.moved(row * stride) for s, stride in zip(block, self.row_strides, strict=True)]
            scratch = self.scratch + row * self._padded_bytes()
            known = {
                n: [vectors.splat((self.slots[n] + row * self.item).load(vectors.scalar))] for n in step.known
            }
            running = {
                node: Accumulator(self, node, code.allocate(vectors.floats), code.allocate(vectors.floats))
                for node in step.reductions
            }
            for accumulator in running.values():
                accumulator.clear()

            def body(at: Place) -> None:
                values = dict(known)
                self.compute(step, streams, scratch, at, values)
                for node, accumulator in running.items():
                    terms = (values[node.args[0]] * len(at.indices))[: len(at.indices)]
                    term = pairwise(terms, accumulator.combine)
                    if at.present is not None:
                        term = code.select(vectors.first_lanes(at.present), term, accumulator.neutral)
                    accumulator.add(term)

            if step.reductions or step.outputs:
                strided = any(stream.operand.layout is Layout.STRIDED for stream in streams)
                self.each_place(self.columns, 1 if strided else 4, body)
            for node, accumulator in running.items():
                total = vectors.across_lanes(accumulator.total.load(vectors.floats), accumulator.combine)
                (self.slots[node] + row * self.item).store(total)
            for stream, node, stride in self.reduced_outputs(step, block):
                vectors.evaluate([node], known)
                stream.moved(row * stride).store_scalar(known[node][0])


class AcrossRows(RowKernel):
    """For short rows, and for rows along an outer axis."""

    def rows_in_block(self) -> Value:
        if self.signature.stash is not Stash.STACK:
            return self.code.integer(_MOST_ROWS)
        fitting = (self.code.integer(SCRATCH_BYTES // self.item) // self.columns) & -self.vectors.lanes
        return self.code.smaller(fitting, _MOST_ROWS)

    def sweep(self, step: Pass, block: list[Stream], height: Value) -> None:
        code, vectors = self.code, self.vectors
        corrections = {node: self._per_row() for node in step.reductions}

        def accumulator(node: Node, row: Value) -> Accumulator:
            offset = row * self.item
            return Accumulator(self, node, self.slots[node] + offset, corrections[node] + offset)

        def known(rows: list[Value]) -> Values:
            return {
                n: [(self.slots[n] + r * self.item).load(vectors.floats) for r in rows] for n in step.known
            }

        with code.loop(0, height, vectors.lanes) as row:
            for node in step.reductions:
                accumulator(node, row).clear()
            values = known([row])
            for stream, node, _ in self.reduced_outputs(step, block):
                vectors.evaluate([node], values)
                stream.store(row, values[node][0], code.smaller(height - row, vectors.lanes))
        if not (step.reductions or step.outputs):
            return
        with code.loop(0, self.columns) as column:
            streams = [s.moved(column * stride) for s, stride in zip(block, self.column_strides, strict=True)]
            scratch = self.scratch + column * self.block * self.item

            def body(at: Place) -> None:
                values = known(at.indices)
                self.compute(step, streams, scratch, at, values)
                for node in step.reductions:
                    terms = values[node.args[0]]
                    for copy, row in enumerate(at.indices):
                        accumulator(node, row).add(terms[copy % len(terms)])

            strided = any(stream.operand.layout is Layout.STRIDED for stream in streams)
            self.each_place(height, 1 if strided else 2, body)
