"""The rules for the shapes of a call's arguments, which are the same in every array library."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy.exceptions import AxisError

from nonlin.backends.layouts import Shape
from nonlin.graph.extent import Extent
from nonlin.graph.program import Operand, Program, Role


class Shapes(NamedTuple):
    common: Shape  # What every operand broadcasts to.
    axis: int | None  # Counted from the front.
    results: list[Shape]

    def is_summed(self, program: Program, index: int) -> bool:
        """Whether a result is the gradient for an operand that broadcasts."""
        is_gradient = program.results[index].gradient_of is not None
        return is_gradient and math.prod(self.results[index]) != math.prod(self.common)

    def with_axis(self, own: Sequence[int], entry: int = 1) -> Shape:
        """The shape or strides of an array that lacks the row's axis, with this entry for it."""
        assert self.axis is not None
        split = max(len(own) - (len(self.common) - 1 - self.axis), 0)
        return (*own[:split], entry, *own[split:])


def checked_shapes(program: Program, shapes: Sequence[Shape], axis: int | None) -> Shapes:
    """Raises unless the operands' shapes go together. Sizes may be symbolic."""
    given, x = dict(zip(program.operands, shapes, strict=True)), shapes[program.subject]
    # The inputs of an elementwise function broadcast together. Everything else must broadcast to x.
    free = {o: s for o, s in given.items() if axis is None and o.role in (Role.INPUT, Role.TANGENT)}
    common, kept, dropped = _common_shape(free) if free else x, x, x
    if axis is not None:
        axis = from_front(axis, len(x))
        kept, dropped = (*x[:axis], 1, *x[axis + 1 :]), x[:axis] + x[axis + 1 :]
    for operand, shape in given.items():
        if operand.extent == Extent.ROW:
            _require_fit(operand, shape, dropped if program.lacks_axis(operand) else kept, "the result's")
        elif operand not in free:
            _require_fit(operand, shape, x, f"{program.x.value}'s")
    per_row = kept if program.keepdims else dropped
    results = [
        given[result.gradient_of]
        if result.gradient_of
        else per_row
        if result.extent == Extent.ROW
        else common
        for result in program.results
    ]
    return Shapes(common, axis, results)


def half_length(shape: Shape, axis: int) -> int:
    axis = from_front(axis, len(shape))
    if shape[axis] % 2:
        raise ValueError(f"axis {axis} must split into two halves, but its length is {shape[axis]}")
    return shape[axis] // 2


def doubled(shape: Shape, axis: int) -> Shape:
    axis = from_front(axis, len(shape))
    return (*shape[:axis], 2 * shape[axis], *shape[axis + 1 :])


def in_groups(shape: Sequence[Any], axis: int, size: int) -> list[Any]:
    """The shape with one axis split in two: the groups of this size, and the entries of each."""
    axis = from_front(axis, len(shape))
    if isinstance(shape[axis], int) and shape[axis] % size:
        raise ValueError(f"axis {axis} must split into groups of {size}, but its length is {shape[axis]}")
    return [*shape[:axis], shape[axis] // size, size, *shape[axis + 1 :]]


def ungrouped(shape: Sequence[Any], axis: int) -> list[Any]:
    """Undoes `in_groups`, given the axis of each group's entries."""
    axis = from_front(axis, len(shape))
    return [*shape[: axis - 1], shape[axis - 1] * shape[axis], *shape[axis + 1 :]]


def from_front(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise AxisError(axis, rank)
    return axis % rank


def _common_shape(shapes: dict[Operand, Shape]) -> Shape:
    common, *others = sorted(shapes.values(), key=len, reverse=True)
    for other in others:
        if other != common:
            pairs = list(zip(common, (1,) * (len(common) - len(other)) + other, strict=True))
            if any(a != b and a != 1 and b != 1 for a, b in pairs):
                listed = " and ".join(f"{operand.name} {shape}" for operand, shape in shapes.items())
                raise ValueError(f"the shapes of {listed} do not broadcast together")
            common = tuple([b if a == 1 else a for a, b in pairs])
    return common


def _require_fit(operand: Operand, own: Shape, shape: Shape, whose: str) -> None:
    pairs = zip(reversed(own), reversed(shape), strict=False)
    if len(own) > len(shape) or any(size not in (wanted, 1) for size, wanted in pairs):
        raise ValueError(f"{operand.name} has shape {own}, which does not broadcast to {whose} shape {shape}")
