"""Views of two-dimensional arrays, as a script's steps name them before any address is known."""

from typing import NamedTuple

from nonlin.backends.layouts import ITEM_BYTES

COUNTERS = 5  # Two number a script's tiles, and the rest count its nested loops.
_STILL = (0,) * COUNTERS


class Span(NamedTuple):
    """A run of indices that moves as loops turn: it starts at `start` plus each counter times its step."""

    start: int
    length: int
    steps: tuple[int, ...] = _STILL

    @property
    def is_first(self) -> bool:
        return self.start == 0 and self.steps == _STILL

    def number(self, step: int) -> "Span":
        """Which piece this is, if the pieces are `step` long."""
        return Span(self.start // step, 1, tuple([own // step for own in self.steps]))


class Matrix(NamedTuple):
    # A position among the call's arrays, the name of a part of the workspace, or None for a fixed address.
    array: int | str | None
    dtype: str
    shape: tuple[int, int]
    strides: tuple[int, int]  # In bytes, as are the rest.
    offset: int = 0
    steps: tuple[int, ...] = _STILL  # How far it moves with each counter.

    @property
    def item(self) -> int:
        return ITEM_BYTES[self.dtype]

    @property
    def T(self) -> "Matrix":
        array, dtype, shape, strides, offset, steps = self
        return Matrix(array, dtype, shape[::-1], strides[::-1], offset, steps)

    def is_dense(self, axis: int) -> bool:
        return self.strides[axis] == self.item or self.shape[axis] == 1

    def moved(self, span: Span, stride: int) -> "Matrix":
        """The same view, `stride` bytes further on for each index before the span."""
        array, dtype, shape, strides, offset, steps = self
        if span.steps != _STILL:
            steps = tuple([own + step * stride for own, step in zip(steps, span.steps, strict=True)])
        return Matrix(array, dtype, shape, strides, offset + span.start * stride, steps)

    def rows(self, span: Span) -> "Matrix":
        return self.moved(span, self.strides[0]).shaped(span.length, self.shape[1])

    def columns(self, span: Span) -> "Matrix":
        return self.moved(span, self.strides[1]).shaped(self.shape[0], span.length)

    def shaped(self, rows: int, columns: int) -> "Matrix":
        """With the same start and strides. This cuts padding off, or broadcasts along a stride of 0."""
        array, dtype, _, strides, offset, steps = self
        return Matrix(array, dtype, (rows, columns), strides, offset, steps)
