"""Lanes along a row: for rows that are contiguous and fill a few vectors."""

from nonlin.backends.cpu.ir import Value, vector
from nonlin.backends.cpu.memory import Stream
from nonlin.backends.cpu.rows.accumulator import Accumulator
from nonlin.backends.cpu.rows.kernel import MOST_ROWS, Computed, Place, RowKernel, Write
from nonlin.backends.cpu.signature import SCRATCH_BYTES
from nonlin.backends.cpu.vectors import Values
from nonlin.backends.passes import Pass, Passes
from nonlin.backends.work import Access

_BLOCK_BYTES = SCRATCH_BYTES // 4  # Leaves room in the cache for the inputs and the output.
_BLOCKS_IN_A_SPAN = 256  # Of vectors. A sum takes in its corrections after each span.


class AlongRows(RowKernel):
    """A row is blocks of vectors, a few single ones, and a last one that overlaps them to reach its end.

    Interleaved rows are swept together as one long row, in which each lane stays with one of them.
    """

    def divide_rows(self) -> Value:
        code, vectors, lanes = self.code, self.vectors, self.vectors.lanes
        self.together = self.signature.interleaved
        self.length = self.columns * self.together
        self.padded_bytes = (self.length * self.item + 63) & -64
        self.copies = 1 if any(o.access is Access.STRIDED for o in self.signature.arguments) else 4
        self.in_blocks, self.in_vectors = self.length & -(lanes * self.copies), self.length & -lanes
        start = self.last_start = code.larger(self.length - lanes, 0)
        counted = vectors.first_lanes(self.in_vectors - start)
        self.uncounted = vectors.first_lanes(self.length - start) & ~counted
        if self.together > 1:
            return code.integer(self.together)
        size = 4 * _BLOCK_BYTES if self.large_blocks else _BLOCK_BYTES
        return code.smaller(code.larger(code.integer(size) // self.padded_bytes, 1), MOST_ROWS)

    def try_quickly(
        self, form: Passes, block: list[Stream], height: Value, rows_after: Value, redo: str
    ) -> None:
        """A second pass that only scales the stash is limited by its stores, and the first by arithmetic.

        So a block's second pass is put off, and shares a loop with the next block's first.
        """
        code, first, last = self.code, form.sweeps[0], form.sweeps[-1]
        only_scales = set(last.known) <= set(first.kept) and not last.per_row_outputs
        if len(form.sweeps) != 2 or not only_scales or first.settling or self.column_sums:
            return super().try_quickly(form, block, height, rows_after, redo)
        self.form = form
        self.between_passes(form.prologue, height)
        for owing in code.either(self.owing.get()):
            self.sweep(first, block, height, last if owing else None)
        doubtful = self.between_passes(first, height)
        self.owing.set(~doubtful & (rows_after >= self.block))
        code.jump_if(doubtful, redo)
        with code.when(~self.owing.get()):
            self.sweep(last, block, height)

    def sweep(self, step: Pass, block: list[Stream], height: Value, owed: Pass | None = None) -> None:
        """`owed` is a pass that is made at the same time, over the block before."""
        code, vectors = self.code, self.vectors
        if step.reductions or step.outputs:
            with code.loop(0, height, self.together) as row:
                streams = [s.moved(row * stride) for s, stride in zip(block, self.row_strides, strict=True)]
                self._row(step, streams, row, owed)
        if step.per_row_outputs:
            with code.loop(0, height) as row:
                known = self._known(step, row, 1)
                for stream, node, stride in self.per_row_outputs(step, block):
                    vectors.evaluate([node], known)
                    stream.moved(row * stride).store_scalar(known[node][0])

    def _known(self, step: Pass, first: Value, rows: int) -> Values:
        """What the slots hold for so many rows, repeated over the lanes."""
        vectors = self.vectors
        order, type = [lane % rows for lane in range(vectors.lanes)], vector(rows, vectors.scalar)
        return {
            n: [vectors.shuffle((self.slots[n] + first * self.item).load(type), order)] for n in step.known
        }

    def _row(self, step: Pass, streams: list[Stream], row: Value, owed: Pass | None) -> None:
        code, vectors, lanes = self.code, self.vectors, self.vectors.lanes
        known = {own: self._known(own, row, self.together) for own in (step, owed) if own}
        earlier = [
            s.moved(self.block * -1 * stride) for s, stride in zip(streams, self.row_strides, strict=True)
        ]
        scratch = self.scratch + row * self.padded_bytes
        zero = vectors.constant(0.0)
        running = {n: Accumulator(vectors, n, lambda part: code.variable(zero)) for n in step.reductions}
        for accumulator in running.values():
            accumulator.clear()

        def compute(own: Pass, at: Place) -> Computed:
            offsets = [
                [n // self.together for n in order] for order in streams[0].lane_order(len(at.indices))
            ]
            return self.compute(
                own, [at], known[own] | self.counters(own, [at.indices[0] // self.together], offsets)
            )

        def visit(at: Place, in_block: bool = False) -> list[Write]:
            self.prefetch(step, at, lanes * len(at.indices))
            terms, writes = compute(step, at)
            if owed:
                writes = compute(owed, at._replace(streams=earlier)).writes + writes
            for accumulator, own in zip(running.values(), terms, strict=True):
                if at.present is not None:
                    own = [code.select(self.uncounted, term, accumulator.neutral) for term in own]
                term = accumulator.one_term(own)
                if in_block:
                    accumulator.add_deferred(term)
                else:
                    accumulator.add(term, corrected=False)
            return [self._added(write) if write.is_term else write for write in writes]

        # The last vector is computed first and stored last, since an output may be an input's memory.
        # On the stack it overlaps nothing.
        ragged, start = self.in_vectors < self.length, self.last_start
        last = Place(streams, scratch + (self.in_vectors - start) * self.item, [start], self.length - start)
        with code.when(ragged):
            waiting = [(write, code.variable(write.values[0])) for write in visit(last)]
        with code.loop(self.in_blocks, self.in_vectors, lanes, turns=2) as index:
            for write in visit(Place(streams, scratch, [index])):
                write.store()
        width = lanes * self.copies
        with code.loop(0, self.in_blocks, width) as index:
            block = Place(streams, scratch, [index + i * lanes for i in range(self.copies)])
            for write in visit(block, in_block=True):
                write.store()
            if any(accumulator.compensated for accumulator in running.values()):
                with code.when(((index + width) & (width * _BLOCKS_IN_A_SPAN - 1)).equals(0), rarely=True):
                    for accumulator in running.values():
                        accumulator.settle()
        with code.when(ragged):
            for write, held in waiting:
                write._replace(values=[held.get()]).store()
        for node, accumulator in running.items():
            totals = accumulator.folded(self.together)
            (self.slots[node] + row * self.item).store(vectors.shuffle(totals, range(self.together)))

    def _added(self, write: Write) -> Write:
        """What to store, so that this row's terms join the sums of the rows before it."""
        sums = write.stream.load_all(write.indices, write.present)
        return write._replace(
            values=[self.code.binary("fadd", *pair) for pair in zip(sums, write.values, strict=True)]
        )
