"""Views of two-dimensional arrays, as a script names them before any address is known."""

import enum
import operator
from typing import NamedTuple, TypeAlias

from nonlin.backends.layouts import ITEM_BYTES


class Counter(enum.IntEnum):
    """The numbers that change while a script runs. An address is a fixed offset plus multiples of these."""

    ROW = 0  # The block's first row.
    UNIT = 1  # The tile's first unit, if a layer's units are shared among tiles.
    TILE = 2  # Which run of rows the tile has, and so which partial sums it writes.
    PADDING = 3  # How many rows the block lacks to fill its last vector.
    LOOP = 4  # The turns of the outermost loop. Those of the loops inside it follow.


COUNTERS = Counter.LOOP + 4

Steps: TypeAlias = tuple[int, ...]  # How far something moves with each counter.
_STILL = (0,) * COUNTERS


def moving(counter: int, step: int = 1) -> Steps:
    return tuple([step * (number == counter) for number in range(COUNTERS)])


class Span(NamedTuple):
    """A run of indices, which starts at `start` plus each counter times its step."""

    start: int
    length: int
    steps: Steps = _STILL

    @property
    def is_first(self) -> bool:
        return self.start == 0 and self.steps == _STILL

    def within(self, outer: "Span") -> "Span":
        return Span(self.start + outer.start, self.length, tuple(map(operator.add, self.steps, outer.steps)))


class Matrix(NamedTuple):
    array: int  # Which of the script's pointers it is found from.
    dtype: str
    shape: tuple[int, int]
    strides: tuple[int, int]  # In bytes, as are the offset and the steps.
    offset: int = 0
    steps: Steps = _STILL
    # For each axis: whether it ends with the block's last row, and so is shorter by the padding.
    ragged: tuple[bool, bool] = (False, False)
    is_cold: bool = False  # Whether it is cut from an array that is too large to stay in the cache.

    @property
    def item(self) -> int:
        return ITEM_BYTES[self.dtype]

    @property
    def T(self) -> "Matrix":
        array, dtype, shape, strides, offset, steps, ragged, is_cold = self
        return Matrix(array, dtype, shape[::-1], strides[::-1], offset, steps, ragged[::-1], is_cold)

    def is_dense(self, axis: int) -> bool:
        return self.strides[axis] == self.item or self.shape[axis] == 1

    def moved(self, span: Span, stride: int) -> "Matrix":
        """The same view, `stride` bytes further on for each index before the span."""
        array, dtype, shape, strides, offset, steps, ragged, is_cold = self
        if span.steps != _STILL:
            steps = tuple([own + step * stride for own, step in zip(steps, span.steps, strict=True)])
        return Matrix(array, dtype, shape, strides, offset + span.start * stride, steps, ragged, is_cold)

    def rows(self, span: Span) -> "Matrix":
        return self.T.columns(span).T

    def columns(self, span: Span) -> "Matrix":
        array, dtype, (rows, columns), strides, offset, steps, ragged, is_cold = self.moved(
            span, self.strides[1]
        )
        ragged = ragged[0], ragged[1] and span.start + span.length == columns
        return Matrix(array, dtype, (rows, span.length), strides, offset, steps, ragged, is_cold)

    def broadcast(self, rows: int, columns: int) -> "Matrix":
        down, across = (stride * (size > 1) for size, stride in zip(self.shape, self.strides, strict=True))
        return self._replace(shape=(rows, columns), strides=(down, across))
