"""What the planner hands to a back end, and the steps that every back end takes to lay it out in tiles."""

import enum
import math
from collections.abc import Mapping
from typing import NamedTuple

from nonlin.backends.layouts import ITEM_BYTES, Shape
from nonlin.graph.nodes import Node
from nonlin.graph.precision import Precision


class Work(NamedTuple):
    """A graph on particular arrays: one for each leaf, and then one for each output.

    Each array has a stride in bytes for every axis, which is 0 where it broadcasts. An output that
    broadcasts is `summed` over those axes, unless the graph itself gives it one value for each row.
    """

    leaves: tuple[Node, ...]
    outputs: tuple[Node, ...]
    precision: Precision
    shape: Shape
    dtypes: tuple[str, ...]
    strides: tuple[Shape, ...]
    row_axis: int | None
    per_row: frozenset[int]  # Positions among the arrays.
    summed: frozenset[int]
    in_place: bool


class Axis(NamedTuple):
    size: int
    strides: tuple[int, ...]  # For each array.
    tile: int = 1
    tile_strides: tuple[int, ...] = ()  # How far each array moves from one tile to the next.

    @property
    def tiles(self) -> int:
        return -(-self.size // self.tile)

    def broadcasts(self, array: int) -> bool:
        return self.size > 1 and not self.strides[array]


class Access(enum.Enum):
    """How an array lies along the lanes of a vector."""

    DENSE = enum.auto()
    UNIFORM = enum.auto()
    STRIDED = enum.auto()
    PACKED = enum.auto()  # Each lane has a short row, and these rows lie end to end.


class Argument(NamedTuple):
    """What a kernel knows about one of its arrays when it is compiled."""

    dtype: str
    access: Access
    shifted: bool = False  # Whether a GPU kernel is told to start past the pointer that it gets.


def merged_axes(work: Work) -> tuple[list[Axis], Axis | None]:
    """The axes other than the row's, in memory order and joined where they can be, and the row's axis.

    There are at least two, and the outer ones may be 1 long.
    """
    axes = [Axis(size, tuple(strides[i] for strides in work.strides)) for i, size in enumerate(work.shape)]
    row = None if work.row_axis is None else axes.pop(work.row_axis)
    # The order is that of the first output that has every axis, or else of such a leaf.
    arrays = [*range(len(work.leaves), len(work.dtypes)), *range(len(work.leaves))]
    lead = min(arrays, key=lambda array: sum(axis.broadcasts(array) for axis in axes))
    merged: list[Axis] = []
    for axis in sorted((axis for axis in axes if axis.size > 1), key=lambda axis: -abs(axis.strides[lead])):
        if merged and merged[-1].strides == tuple(stride * axis.size for stride in axis.strides):
            axis = axis._replace(size=axis.size * merged.pop().size)
        merged.append(axis)
    return [Axis(1, (0,) * len(work.dtypes))] * (2 - len(merged)) + merged, row


def with_partial_sums(
    work: Work, axes: list[Axis], summing: Mapping[int, int]
) -> tuple[list[Axis], dict[int, int]]:
    """The tiled axes with their tile strides, and how many partial sums each summed output is given.

    `summing` has, for each such output, the position of the axis along which the kernel sums a tile.
    Whatever else is to be summed goes to partial sums: copies of the output, one after another in memory.
    No two tiles then write to one place, and the total does not depend on which thread ran which.
    """
    strides = [list(axis.strides) for axis in axes]
    tile_strides = [[stride * axis.tile for stride in axis.strides] for axis in axes]
    counts = {}
    for array in work.summed:
        one = ITEM_BYTES[work.dtypes[array]] * math.prod(a.size for a in axes if not a.broadcasts(array))
        count = 1
        for position, axis in reversed(list(enumerate(axes))):
            if axis.broadcasts(array):
                within = summing.get(array) == position
                strides[position][array] = 0 if within else count * one
                tile_strides[position][array] = count * one * (1 if within else axis.tile)
                count *= axis.tiles if within else axis.size
        counts[array] = count
    parts = zip(axes, strides, tile_strides, strict=True)
    return [Axis(axis.size, tuple(own), axis.tile, tuple(steps)) for axis, own, steps in parts], counts
