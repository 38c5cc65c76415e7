"""The loops of a row-wise kernel.

Rows go through in blocks, with one pass over the block for each level of reductions and one for
the outputs. Between passes, what each row has one of is computed for all rows of the block at
once and kept on the stack. So no row waits for its own maximum or division.
"""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nonlin.backends.cpu.ir import Function, Value
from nonlin.backends.cpu.memory import Stream, open_streams
from nonlin.backends.cpu.rows.accumulator import combine
from nonlin.backends.cpu.rows.forms import LENGTH, forms_of
from nonlin.backends.cpu.signature import SCRATCH_BYTES, Signature, Stash, Sweep
from nonlin.backends.cpu.targets import Target
from nonlin.backends.cpu.vectors import Values, Vectors, pairwise
from nonlin.backends.passes import Pass, Passes
from nonlin.backends.work import Access, Argument
from nonlin.graph.extent import Extent
from nonlin.graph.nodes import Node, walk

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


class Computed(NamedTuple):
    terms: list[list[Value]]  # For each reduction.
    writes: list[Write]


class RowKernel:
    """What the two ways of laying rows along lanes have in common."""

    def __init__(self, code: Function, signature: Signature, target: Target) -> None:
        self.code, self.signature = code, signature
        self.vectors = Vectors(code, target, signature.precision)
        self.item = signature.precision.bits // 8
        self.full, self.quick = forms_of(signature, target)
        self.form = self.full  # The one whose code is being written.
        self.outputs, passes = self.full.outputs, self.full.sweeps
        # Between its passes a norm waits for a root and divisions, so it gains by blocks that are too large
        # for the first-level cache. A row's stash, a pass that repeats, or a quick form would lose more.
        waits = any(node.op == "sqrt" for step in passes for node in walk(step.kept, step.known_after))
        needs_the_cache = self.quick or any(step.writes_stash or step.settling for step in passes)
        self.large_blocks = waits and not needs_the_cache
        # The positions of the arrays that are summed over the tile's rows.
        self.column_sums = [i for i, extent in enumerate(signature.extents) if extent == Extent.COLUMN]
        # One float for each row of the block.
        steps = [step for form in (self.full, self.quick) if form for step in (form.prologue, *form.sweeps)]
        kept = self.full.prologue.leaves + [node for step in steps for node in step.reductions + step.kept]
        self.slots = {node: self.per_row() for node in dict.fromkeys(kept)}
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
        self.owing = code.variable(code.literal("i1", "false"))  # Whether a block's outputs were put off.
        for index in self.column_sums:
            zero = self.vectors.constant(0.0)
            with code.loop(0, self.columns, self.vectors.lanes if along else 1) as column:
                if along:
                    streams[index].store(
                        column, zero, code.smaller(self.columns - column, self.vectors.lanes)
                    )
                else:
                    streams[index].moved(column * self.column_strides[index]).store_scalar(zero)
        with code.loop(0, rows, self.block) as first:
            height = code.smaller(rows - first, self.block)
            block = [s.moved(first * stride) for s, stride in zip(streams, self.row_strides, strict=True)]
            self._read_per_row_leaves(block, height)
            if self.quick:
                self._either_form(self.quick, block, height, rows - first - height)
            else:
                list(self._passes(self.full, block, height))

    def _either_form(self, quick: Passes, block: list[Stream], height: Value, rows_after: Value) -> None:
        """Rows tend to be like the last ones, so after a block in doubt the quick form is not tried.

        All threads and calls share that forecast. It affects only the speed.
        """
        code, redo, done = self.code, self.code.label(), self.code.label()
        forecast = code.static("i8")
        was_doubtful = code.emit("i8", f"load atomic i8, {forecast} monotonic, align 1")
        code.jump_if((was_doubtful > 0) & ~self.owing.get(), redo)
        self.try_quickly(quick, block, height, rows_after, redo)
        code.jump(done, then=redo)
        for doubtful in self._passes(self.full, block, height):
            is_doubtful = doubtful.cast("zext", "i8")
            with code.when(~is_doubtful.equals(was_doubtful)):
                code.do(f"store atomic {is_doubtful}, {forecast} monotonic, align 1")
        code.place(done)

    def try_quickly(
        self, form: Passes, block: list[Stream], height: Value, rows_after: Value, redo: str
    ) -> None:
        """The quick form on one block. It jumps to `redo` if a row is in doubt."""
        for doubtful in self._passes(form, block, height):
            self.code.jump_if(doubtful, redo)

    def _passes(self, form: Passes, block: list[Stream], height: Value) -> Iterator[Value]:
        """Write a form's passes. As soon as it is known, yields whether any row of the block is in doubt."""
        code, self.form = self.code, form
        self.between_passes(form.prologue, height)
        for step in form.sweeps:
            with code.repeat() if step.settling else contextlib.nullcontext("") as settled:
                self.sweep(step, block, height)
                if step.settling:
                    code.jump_if(~self._improve_guesses(step, height), settled)
            doubtful = self.between_passes(step, height)
            if step.doubt is not None:
                yield doubtful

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
        code, vectors, along = self.code, self.vectors, self.signature.sweep is Sweep.ALONG_ROWS
        if not self.full.prologue.leaves:
            return
        # With the lanes along the rows, a block may have only a row or two, so they are read one by one.
        with code.loop(0, height, 1 if along else vectors.lanes) as row:
            for leaf in self.full.prologue.leaves:
                if leaf is LENGTH:
                    values = vectors.splat(self.columns.cast("sitofp", vectors.scalar))
                elif along:
                    index = self.signature.leaves.index(leaf)
                    values = block[index].moved(row * self.row_strides[index]).load_scalar()
                else:
                    stream = block[self.signature.leaves.index(leaf)]
                    values = stream.load(row, code.smaller(height - row, vectors.lanes))
                (self.slots[leaf] + row * self.item).store(vectors.lane(values, 0) if along else values)

    def between_passes(self, step: Pass, height: Value) -> Value:
        """Fill the slots of what is kept, and say whether that puts any row in doubt."""
        code, vectors = self.code, self.vectors
        doubtful = code.variable(code.literal("i1", "false"))
        if not step.kept:
            return doubtful.get()
        with code.loop(0, height, vectors.lanes) as row:
            values = self.results(step.known_after, row)
            vectors.evaluate(step.kept, values)
            for node in step.kept:
                (self.slots[node] + row * self.item).store(values[node][0])
            if step.doubt is not None:
                rows = values[step.doubt.args[0]][0] & vectors.first_lanes(height - row)
                doubtful.set(doubtful.get() | vectors.any(rows))
        return doubtful.get()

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

    def counters(self, step: Pass, columns: Sequence[Value], lanes: Sequence[Sequence[int]]) -> Values:
        """For vectors whose lanes lie so far past each column."""
        count = {"row_rank": self._ranks, "row_position": self._positions}
        return {
            n: [count[n.op](column, offsets) for column in columns for offsets in lanes]
            for n in step.counters
        }

    def _ranks(self, column: Value, offsets: Sequence[int]) -> Value:
        """Their bits count down from the top."""
        vectors, precision = self.vectors, self.signature.precision
        first = self.code.integer(precision.to_bits(precision.max)) - column
        return vectors.counting(first, [-n for n in offsets]).cast("bitcast", vectors.floats)

    def _positions(self, column: Value, offsets: Sequence[int]) -> Value:
        vectors = self.vectors
        first = vectors.splat(column.cast("sitofp", vectors.scalar))
        return self.code.binary("fadd", first, vectors.constants(offsets))

    def compute(self, step: Pass, places: Sequence[Place], values: Values) -> Computed:
        """The pass on these vectors."""
        for leaf in step.leaves:
            number = self.signature.leaves.index(leaf)
            values[leaf] = [v for at in places for v in at.streams[number].load_all(at.indices, at.present)]
        if step.reads_stash:
            stashes = [(at, *self._stash(at)) for at in places]
            values[self.form.stashed] = [
                v for at, s, present in stashes for v in s.load_all(at.indices, present)
            ]
        written = [self.form.outputs[i] for i in step.outputs] + [self.form.stashed] * step.writes_stash
        each = len(places[0].indices)
        found = self._evaluate(written, step.reductions, values, each * len(places))

        writes = []
        for number, at in enumerate(places):
            arrays = [len(self.signature.leaves) + i for i in step.outputs]
            targets = [(at.streams[i], at.present, i in self.column_sums) for i in arrays]
            targets.append((*self._stash(at), False))
            for own, (stream, present, is_term) in zip(found[: len(written)], targets, strict=False):
                writes.append(Write(stream, at.indices, own[number * each :][:each], present, is_term))
        return Computed(found[len(written) :], writes)

    def _evaluate(
        self, written: list[Node], reductions: list[Node], values: Values, count: int
    ) -> list[list[Value]]:
        """`count` vectors for each written node, and then the terms of each reduction."""
        code, roots = self.code, written + [reduction.args[0] for reduction in reductions]
        ops = [None] * len(written) + [reduction.op for reduction in reductions]
        twofold = [index for index, root in enumerate(roots) if root.op == "unless_nan"]
        plain, guarded = ([r.args[side] if r.op == "unless_nan" else r for r in roots] for side in (0, 1))
        if count == 1 or not twofold:  # A single vector is not worth the code of a second form.
            return self._vectors_of(guarded, ops, values, count)
        found = self._vectors_of(plain, ops, values, count)
        doubtful = [value for index in twofold for value in found[index]]
        kept = {index: list(map(code.variable, found[index])) for index in twofold}
        pairs = zip(doubtful[::2], [*doubtful[1::2], doubtful[0]], strict=False)
        spoilt = pairwise([code.compare("fcmp uno", *pair) for pair in pairs], Value.__or__)
        with code.when(self.vectors.any(spoilt), rarely=True):
            again = self._vectors_of([guarded[i] for i in twofold], [ops[i] for i in twofold], values, count)
            for variables, results in zip(kept.values(), again, strict=True):
                for variable, value in zip(variables, results, strict=True):
                    variable.set(value)
        return [[variable.get() for variable in kept[i]] if i in kept else own for i, own in enumerate(found)]

    def _vectors_of(
        self, roots: list[Node], ops: Sequence[str | None], values: Values, count: int
    ) -> list[list[Value]]:
        """Each root's vectors, combined into one if `ops` says that it is summed."""
        code, found = self.code, []
        # Products are summed by multiply-adds, since many processors run short of adders first.
        parts = [
            r.args if (op, r.op) == ("row_sum", "mul") else (r,) for r, op in zip(roots, ops, strict=True)
        ]
        self.vectors.evaluate([node for part in parts for node in part], values)
        for part, op in zip(parts, ops, strict=True):
            first, *others = [(values[node] * count)[:count] for node in part]  # Copies may share one value.
            if others:
                total = code.binary("fmul", first[0], others[0][0])
                for a, b in zip(first[1:], others[0][1:], strict=True):
                    total = code.lanewise("fma", a, b, total)
                found.append([total])
            elif op == "row_sum":  # A maximum would drop a NaN, which the caller has yet to look for.
                found.append([pairwise(first, functools.partial(combine, code, op))])
            else:
                found.append(first)
        return found

    def _stash(self, at: Place) -> tuple[Stream, Value | None]:
        if self.signature.stash is not Stash.STACK:
            return at.streams[len(self.signature.leaves)], at.present
        dense = Argument(self.signature.precision.name, Access.DENSE)
        return Stream(self.vectors, dense, at.scratch, self.item), None  # Padded, so whole vectors fit.

    def prefetch(self, step: Pass, at: Place, elements: int) -> None:
        """The pass that has the arithmetic fetches the outputs, and the next block's inputs."""
        # That is the second, unless a quick form has merged it into the first.
        merged = len(self.form.sweeps) < len(self.full.sweeps)
        if step not in (self.form.sweeps[:1] if merged else self.form.sweeps[1:2]):
            return
        for index, stream in enumerate(at.streams):
            if self.signature.extents[index] == Extent.ELEMENT:
                ahead = self.block * self.row_strides[index] if index < len(self.signature.leaves) else 0
                stream.moved(ahead).prefetch(at.indices[0], elements, level=2 if self.large_blocks else 1)

    def per_row_outputs(self, step: Pass, block: list[Stream]) -> list[tuple[Stream, Node, Value]]:
        """The outputs with one value for each row that this pass writes, and their row strides."""
        offset = len(self.signature.leaves)
        return [
            (block[offset + i], self.form.outputs[i], self.row_strides[offset + i])
            for i in step.per_row_outputs
        ]
