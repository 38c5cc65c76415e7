"""Brings a row-wise call to its plainest form: one axis, which every array has."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from numpy.lib.array_utils import normalize_axis_tuple

from nonlin.backends.shapes import from_front
from nonlin.graph.extent import Extent
from nonlin.graph.program import Program

Axes: TypeAlias = int | tuple[int, ...] | Literal["all"]
Run: TypeAlias = Callable[[Program, list[Any], int], Sequence[Any]]


class Reshaping(NamedTuple):
    """An array library's operations on axes, with NumPy's arguments. A size may be known only at run time."""

    shape: Callable[..., Sequence[Any]]
    reshape: Callable[..., Any]
    transpose: Callable[..., Any]
    broadcast_to: Callable[..., Any]
    sum: Callable[..., Any]
    expand_dims: Callable[..., Any]
    squeeze: Callable[..., Any]


def axes_among(axes: Axes, rank: int) -> list[int]:
    """The axes in order, counted from the front."""
    return sorted(range(rank) if axes == "all" else normalize_axis_tuple(axes, rank))


def with_row_axis(
    ops: Reshaping, run: Run, program: Program, operands: Sequence[Any], axis: int
) -> list[Any]:
    """Runs a program whose values for each row lack the row's axis, as one in which they have it."""
    rank = len(operands[program.subject].shape)
    from_back = from_front(axis, rank) - rank
    operands, places = list(operands), {}
    for index, (operand, array) in enumerate(zip(program.operands, operands, strict=True)):
        if program.lacks_axis(operand) and type(array) is not float:
            places[operand] = max(from_back, -1 - len(array.shape))
            operands[index] = ops.expand_dims(array, places[operand])
    return [
        ops.squeeze(array, places[result.gradient_of] if result.gradient_of else from_back)
        if program.lacks_axis(result)
        else array
        for result, array in zip(program.results, run(program.keeping_axis, operands, axis), strict=True)
    ]


def along_several_axes(
    ops: Reshaping, run: Run, program: Program, operands: Sequence[Any], axes: Axes
) -> list[Any]:
    """Runs a program with several axes of x, or none, joined into one row."""
    joining = _Joining(ops, ops.shape(operands[program.subject]), axes)
    joined = [
        array if type(array) is float or program.lacks_axis(operand) else joining.joined(operand.name, array)
        for operand, array in zip(program.operands, operands, strict=True)
    ]
    results = list(run(program, joined, joining.first))
    for index, result in enumerate(program.results):
        if result.gradient_of and not program.lacks_axis(result):
            operand = operands[program.operands.index(result.gradient_of)]
            results[index] = (
                results[index] if type(operand) is float else joining.gradient(results[index], operand)
            )
        elif not program.lacks_axis(result):
            results[index] = joining.parted(results[index], spans_row=result.extent == Extent.ELEMENT)
    return results


def _is_one(size: Any) -> bool:
    return isinstance(size, int) and size == 1


class _Joining:
    """The chosen axes are moved next to the first of them, and become one. Neighbours need no moving."""

    def __init__(self, ops: Reshaping, shape: Sequence[Any], axes: Axes) -> None:
        self.ops, self.shape, rank = ops, list(shape), len(shape)
        self.axes = axes_among(axes, rank)
        self.first = min(self.axes, default=rank)
        others = [axis for axis in range(rank) if axis not in self.axes]
        self.order = others[: self.first] + self.axes + others[self.first :]

    def _transposed(self, array: Any, order: list[int]) -> Any:
        return array if order == sorted(order) else self.ops.transpose(array, order)

    def _padded(self, array: Any) -> list[Any]:
        return [1] * (len(self.shape) - len(array.shape)) + list(self.ops.shape(array))

    def _spans_row(self, array: Any) -> bool:
        return not all(_is_one(self._padded(array)[axis]) for axis in self.axes)

    def joined(self, name: str, array: Any) -> Any:
        sizes = self._padded(array)
        known = [
            pair for pair in zip(sizes, self.shape, strict=False) if all(isinstance(n, int) for n in pair)
        ]
        if len(sizes) > len(self.shape) or any(own not in (1, wanted) for own, wanted in known):
            shapes = f"{tuple(array.shape)}, which does not broadcast to x's shape {tuple(self.shape)}"
            raise ValueError(f"{name} has shape {shapes}")
        spans_row, array = self._spans_row(array), self.ops.reshape(array, sizes)
        if spans_row and any(_is_one(sizes[axis]) for axis in self.axes):
            sizes = [self.shape[axis] if axis in self.axes else size for axis, size in enumerate(sizes)]
            array = self.ops.broadcast_to(array, sizes)
        moved, end = [sizes[axis] for axis in self.order], self.first + len(self.axes)
        length = functools.reduce(operator.mul, moved[self.first : end], 1)
        return self.ops.reshape(
            self._transposed(array, self.order), [*moved[: self.first], length, *moved[end:]]
        )

    def parted(self, array: Any, spans_row: bool) -> Any:
        sizes, row = self.ops.shape(array), [self.shape[axis] if spans_row else 1 for axis in self.axes]
        array = self.ops.reshape(array, [*sizes[: self.first], *row, *sizes[self.first + 1 :]])
        return self._transposed(array, [self.order.index(axis) for axis in range(len(self.order))])

    def gradient(self, array: Any, operand: Any) -> Any:
        """An operand's gradient, from that of the array which `joined` made of it."""
        spans_row = self._spans_row(operand)
        array = self.parted(array, spans_row)
        if stretched := tuple(
            axis for axis in self.axes if spans_row and _is_one(self._padded(operand)[axis])
        ):
            array = self.ops.sum(array, stretched)
        return self.ops.reshape(array, self.ops.shape(operand))
