"""Stops a call that pairs pandas or xarray objects by position from going against their labels."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from nonlin.adapters.axes import Axes, axes_among
from nonlin.graph.program import Program


class _Axis(NamedTuple):
    size: int
    name: Any  # xarray's name for the dimension.
    index: Any  # A pandas Index, or None.

    def contradicts(self, other: "_Axis") -> bool:
        if self.size != other.size or self.size == 1:  # Then it broadcasts, or the shapes are refused.
            return False
        if self.name is not None and other.name is not None and self.name != other.name:
            return True
        return self.index is not None and other.index is not None and not self.index.equals(other.index)


def _labelled_axes(value: Any) -> list[_Axis]:
    if hasattr(type(value), "get_axis_num"):  # xarray
        indexes = getattr(value, "indexes", {})
        return [_Axis(size, name, indexes.get(name)) for name, size in value.sizes.items()]
    if hasattr(type(value), "reindex_like") and hasattr(type(value), "axes"):  # pandas
        return [_Axis(len(index), None, index) for index in value.axes]
    return []


def check_labels(program: Program, operands: Sequence[Any], axis: Axes | None) -> None:
    labelled = [(i, axes) for i, value in enumerate(operands) if (axes := _labelled_axes(value))]
    seen: list[tuple[int, _Axis, Any]] = []  # Positions count from the last axis, as broadcasting does.
    for i, axes in labelled if len(labelled) > 1 else ():
        operand, skipped = program.operands[i], list[int]()
        if axis is not None and program.lacks_axis(operand):
            rank = len(getattr(operands[program.subject], "shape", ()))
            skipped = [along - rank for along in axes_among(axis, rank)]
        for position, own in enumerate(axes, -len(axes)):
            for along in reversed(skipped):
                position -= position <= along
            for other_position, other, name in seen:
                if other_position == position and own.contradicts(other):
                    raise ValueError(
                        f"{name} and {operand.name} are paired by position here, but their labels differ: "
                        "put them in one order with reindex_like or transpose, or pass NumPy arrays"
                    )
            seen.append((position, own, operand.name))
