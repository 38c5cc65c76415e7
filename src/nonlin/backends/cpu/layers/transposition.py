"""Copies a matrix whose rows are dense into one whose columns are, a square of vectors at a time."""

from dataclasses import dataclass
from typing import TypeAlias

from nonlin.backends.cpu.ir import Function, Value
from nonlin.backends.cpu.layers.product import stream
from nonlin.backends.cpu.memory import Stream
from nonlin.backends.cpu.targets import Target
from nonlin.backends.cpu.vectors import Vectors
from nonlin.backends.work import Access, Argument
from nonlin.graph.precision import Precision

Edge: TypeAlias = tuple[Value, Value] | None  # The height and width of a square that is not whole.


@dataclass(frozen=True)
class Transposition:
    source: str
    destination: str
    precision: Precision
    # Whether the destination is the one that lies outside the workspace, and so is slow to reach. That one is
    # gone through in the order of its memory, and its next squares are fetched early.
    outwards: bool

    def emit(self, code: Function, target: Target) -> None:
        vectors = Vectors(code, target, self.precision)
        pointers, rows, columns, row_strides, column_strides = code.arguments
        source, destination = (
            stream(vectors, Argument(dtype, Access.DENSE), pointers.word(index).load("ptr"))
            for index, dtype in enumerate((self.source, self.destination))
        )
        down, across, lanes = row_strides.load(), column_strides.word(1).load(), vectors.lanes
        order = -1 if self.outwards else 1
        outer, inner = (rows, columns)[::order]
        with code.loop(0, outer, lanes) as first, code.loop(0, inner, lanes) as second:
            row, column = (first, second)[::order]
            height, width = code.smaller(rows - row, lanes), code.smaller(columns - column, lanes)
            reading, writing = source.moved(row * down), destination.moved(column * across)
            for whole in code.either(height.equals(lanes) & width.equals(lanes)):
                square = self._read(reading, column, down, None if whole else (height, width))
                self._write(
                    writing, row, across, _transposed(vectors, square), None if whole else (height, width)
                )

    def _read(self, source: Stream, column: Value, down: Value, edge: Edge) -> list[Value]:
        code, lanes, square = column.code, source.vectors.lanes, []
        for i in range(lanes):
            square.append(source.load(column, edge and edge[1]))
            if not (edge or self.outwards):
                source.moved(down * lanes).prefetch(column, lanes)
            # At the bottom edge, the last row is read again.
            source = source.moved(code.select(edge[0] > i + 1, down, 0) if edge else down)
        return square

    def _write(self, destination: Stream, row: Value, across: Value, square: list[Value], edge: Edge) -> None:
        code, done = row.code, row.code.label()
        for i, vector in enumerate(square):
            if i and edge:
                code.jump_if(edge[1] <= i, done)
            destination.store(row, vector, edge and edge[0])
            if self.outwards and not edge:
                destination.moved(across * len(square)).prefetch(row, len(square))
            destination = destination.moved(across)
        code.place(done)


def _transposed(vectors: Vectors, square: list[Value]) -> list[Value]:
    """First within each 128 bits and then between them, so that every shuffle is one instruction."""
    lanes, group = vectors.lanes, 128 // vectors.precision.bits
    zips = [
        [start + half + i // 2 + lanes * (i % 2) for start in range(0, lanes, group) for i in range(group)]
        for half in (0, group // 2)
    ]
    unzips = [
        [start + i for start in range(odd, 2 * lanes, 2 * group) for i in range(group)] for odd in (0, group)
    ]
    square = list(square)
    for start in range(0, lanes, group):
        part = square[start : start + group]
        for _ in range(group.bit_length() - 1):
            pairs = zip(part[: group // 2], part[group // 2 :], strict=True)
            part = [vectors.shuffle(first, order, second) for first, second in pairs for order in zips]
        square[start : start + group] = part
    for start in range(group):
        part = square[start::group]
        for _ in range(len(part).bit_length() - 1):
            neighbours = list(zip(part[::2], part[1::2], strict=True))
            part = [vectors.shuffle(first, order, second) for order in unzips for first, second in neighbours]
        square[start::group] = part
    return square
