"""Lanes across rows that are so short that all their columns stay in registers.

The kernel is written for one length of row. A reduction is then plain arithmetic between the columns'
vectors, so a single pass does everything.
"""

import functools

from nonlin.backends.cpu.ir import Function, Value
from nonlin.backends.cpu.memory import Stream, open_streams
from nonlin.backends.cpu.rows.accumulator import combine
from nonlin.backends.cpu.rows.forms import with_summed_exps
from nonlin.backends.cpu.signature import Signature
from nonlin.backends.cpu.targets import Target
from nonlin.backends.cpu.vectors import Values, Vectors, pairwise
from nonlin.backends.work import Access
from nonlin.graph.expansion import expand
from nonlin.graph.extent import Extent
from nonlin.graph.nodes import REDUCTIONS, walk


class WholeRows:
    """Each node has a vector for every column, or one for the whole row."""

    def __init__(self, code: Function, signature: Signature, target: Target) -> None:
        self.code, self.signature, self.length = code, signature, signature.row_length
        self.vectors = Vectors(code, target, signature.precision)
        roots = with_summed_exps(signature.outputs, target)
        self.outputs = expand(roots, signature.precision, target.dialect).outputs

    def emit(self) -> None:
        code, signature, lanes = self.code, self.signature, self.vectors.lanes
        pointers, rows, _, row_strides, column_strides = code.arguments
        streams = open_streams(self.vectors, signature, pointers, row_strides)
        columns = [
            self._columns(stream, extent, column_strides.word(i).load())
            for i, (stream, extent) in enumerate(zip(streams, signature.extents, strict=True))
        ]

        def visit(row: Value, count: Value | None) -> None:
            inputs = zip(signature.leaves, columns, strict=False)
            values = {leaf: self._load(own, row, count) for leaf, own in inputs}
            self._evaluate(values)
            for node, own in zip(self.outputs, columns[len(signature.leaves) :], strict=True):
                self._store(own, row, count, self._in_every_column(values[node]))

        whole = rows & -lanes
        with code.loop(0, whole, lanes, turns=500) as row:
            visit(row, None)
        with code.when(whole < rows):
            visit(whole, rows - whole)

    def _columns(self, stream: Stream, extent: Extent, stride: Value) -> list[Stream]:
        """One stream serves for a packed array, and for one with a value for each row."""
        count = 1 if extent == Extent.ROW or stream.argument.access is Access.PACKED else self.length
        return [stream.moved(stride * column) for column in range(count)]

    def _load(self, columns: list[Stream], row: Value, count: Value | None) -> list[Value]:
        if columns[0].argument.access is Access.PACKED:
            return columns[0].load_columns(row, count, self.length)
        return [stream.load(row, count) for stream in columns]

    def _store(self, columns: list[Stream], row: Value, count: Value | None, values: list[Value]) -> None:
        if columns[0].argument.access is Access.PACKED:
            return columns[0].store_columns(row, count, values)
        for stream, value in zip(columns, values, strict=False):
            stream.store(row, value, count)

    def _in_every_column(self, values: list[Value]) -> list[Value]:
        return (values * self.length)[: self.length]

    def _evaluate(self, values: Values) -> None:
        vectors = self.vectors
        for node in walk(self.outputs, known=values):
            if node.op in REDUCTIONS:
                join = functools.partial(combine, self.code, node.op)
                terms = self._in_every_column(values[node.args[0]])
                values[node] = [pairwise(terms, join)]
            elif node.op == "row_position":
                values[node] = [vectors.constant(float(column)) for column in range(self.length)]
            elif node.op == "row_rank":
                values[node] = [
                    vectors.constant(float(self.length - column)) for column in range(self.length)
                ]
            else:
                vectors.evaluate([node], values)
