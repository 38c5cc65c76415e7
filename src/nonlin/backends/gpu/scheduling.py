"""Turns work into a signature, its integer arguments, a tile and a grid."""

import math
import operator
from collections.abc import Collection, Sequence
from typing import NamedTuple

from nonlin.backends.gpu.signature import GROUP, NUMBER, Integer, Rows, Signature, integers
from nonlin.backends.layouts import ITEM_BYTES
from nonlin.backends.planner import Source
from nonlin.backends.work import Access, Argument, Axis, Work, merged_axes, with_partial_sums
from nonlin.graph import primitives as p
from nonlin.graph.nodes import walk

_WARP = 32
_TILE_BYTES = 4096  # Two loads of 16 bytes for each thread of four warps.
_THREAD_BYTES = 64  # Of a row, in the compute type.
_WIDEST_ROW_BYTES = 65536  # Of the compute type. Beyond it, a row would spill from the registers.
_LOOPED_BYTES = 16384
_ROWS_ACROSS = 32  # Enough for a warp to read whole sectors.
_LONG_GRAPH = 150  # Nodes. Such a graph needs as many registers as one with several inputs.
_PIECE_ALONG, _PIECE_ACROSS = 1024, 64
_INTERPRETED_TILE = 1 << 15  # The interpreter pays for each operation, and little for each element.


class Schedule(NamedTuple):
    signature: Signature
    integers: tuple[int, ...]
    programs: int
    tile: tuple[int, int]
    warps: int
    partial_sums: dict[int, int]


def _summing_axis(work: Work, axes: list[Axis]) -> Axis | None:
    """Remove the axis along which an elementwise program's gradients are best summed, if all share one."""
    shared = [axis for axis in axes if work.summed and all(map(axis.broadcasts, work.summed))]
    best = max(reversed(shared), key=lambda axis: min(axis.size, _PIECE_ALONG), default=None)
    return best and axes.pop(axes.index(best))


def schedule(numbers: Collection[int], interpreted: bool, work: Work, sources: Sequence[Source]) -> Schedule:
    """`numbers` are the positions of the operands that are passed by value."""
    items, first_output = [ITEM_BYTES[dtype] for dtype in work.dtypes], len(work.leaves)
    numbers = {index for index, source in enumerate(sources) if source.array in numbers}
    axes, row = merged_axes(work)
    piece = None  # How many terms go into each partial sum, if a row is not summed whole.
    if row is None and (row := _summing_axis(work, axes)):
        contiguous = any(row.strides[leaf] == items[leaf] for leaf in _full_size_leaves(work))
        piece = _PIECE_ALONG if contiguous else _PIECE_ACROSS
    axes = [axis for axis in axes if axis.size > 1] or [Axis(1, (0,) * len(items))]
    count = math.prod(axis.size for axis in axes)

    summing = {index: len(axes) for index in work.summed if row and row.broadcasts(index)}
    outputs = tuple(p.row_sum(y) if i in summing else y for i, y in enumerate(work.outputs, first_output))
    reduced = tuple(index in summing or index in work.per_row for index in range(first_output, len(items)))
    axes, partial_sums = with_partial_sums(
        work, axes + ([row._replace(tile=piece or row.size)] if row else []), summing
    )

    def in_elements(axis: Axis) -> Axis:
        """A summed output moves along the row only from one piece to the next."""
        strides = [axis.tile_strides[i] if i in summing else stride for i, stride in enumerate(axis.strides)]
        return Axis(axis.size, tuple(map(operator.floordiv, strides, items)))

    axes = list(map(in_elements, axes))
    row = row and axes.pop()
    if row is None:
        style, warps = None, 4
        # Two loads for each thread hide the memory's latency. More would only take up registers.
        item, several = items[len(work.leaves)], len(work.leaves) - len(numbers) > 1
        several |= len(walk(work.outputs)) > _LONG_GRAPH
        wide, narrow = _TILE_BYTES // (max(item, 4) if several else item), warps * _WARP
        if interpreted:
            wide = narrow = min(_power_of_two(count), _INTERPRETED_TILE)
        tile, programs = (narrow, wide), count // wide + -(-(count % wide) // narrow)
    else:
        style, rows, columns = _row_tile(work, reduced, axes[-1], row, piece, interpreted)
        # A gradient's graph is long, and would run short of registers.
        each_thread = (_THREAD_BYTES // 2 if piece else _THREAD_BYTES) * 8 // work.precision.bits
        warps = min(max(rows * columns // (each_thread * _WARP), 4), 16)
        if interpreted:
            rows = min(_power_of_two(count), max(_INTERPRETED_TILE // columns, 1))
        programs = -(-count // rows) * (-(-row.size // columns) if style.pieces else 1)
        tile = rows, columns
        axes.append(row)

    signature = Signature(work.leaves, outputs, (), work.precision, len(axes), True, style)
    lane = axes[signature.lane]

    def argument(index: int) -> Argument:
        if index in numbers:
            return Argument(NUMBER, Access.UNIFORM)
        if signature.is_reduced(index):
            access = Access.STRIDED
        else:
            accesses = {1: Access.DENSE, 0: Access.UNIFORM if lane.size > 1 else Access.DENSE}
            access = accesses.get(lane.strides[index], Access.STRIDED)
        return Argument(work.dtypes[index], access, sources[index].offset > 0)

    def value(integer: Integer) -> int:
        if integer.axis is None:
            return sources[integer.operand or 0].offset // items[integer.operand or 0]
        axis = axes[integer.axis]
        return axis.size if integer.operand is None else axis.strides[integer.operand]

    signature = signature._replace(arguments=tuple(map(argument, range(len(items)))))
    if any(integer.grouped and value(integer) % GROUP for integer in integers(signature)):
        signature = signature._replace(grouped=False)
    values = tuple(value(integer) // (GROUP if integer.grouped else 1) for integer in integers(signature))
    return Schedule(signature, values, programs, tile, warps, partial_sums)


def _row_tile(
    work: Work, reduced: tuple[bool, ...], inner: Axis, row: Axis, piece: int | None, interpreted: bool
) -> tuple[Rows, int, int]:
    """The style, and a tile's rows and columns. `inner` is the last of the axes that count rows."""
    item = work.precision.bits // 8
    votes = [(inner.strides[leaf] == 1) - (row.strides[leaf] == 1) for leaf in _full_size_leaves(work)]
    across = inner.size >= GROUP and sum(votes) > 0
    fewest_rows = _ROWS_ACROSS if across else 1
    columns = max(_power_of_two(row.size), GROUP)
    looped = not piece and columns * fewest_rows * item > (_LOOPED_BYTES if across else _WIDEST_ROW_BYTES)
    if looped:
        columns = _INTERPRETED_TILE // 4 if interpreted else _LOOPED_BYTES // item // fewest_rows
    elif piece:
        columns, fewest_rows = min(columns, piece), fewest_rows if piece == _PIECE_ACROSS else 1
    rows = max(2 * _TILE_BYTES // item // columns, fewest_rows)
    return Rows(reduced, across, looped, piece is not None), rows, columns


def _full_size_leaves(work: Work) -> list[int]:
    """The operands that choose a tile's direction. One that broadcasts is cheap to read however it lies."""
    return [
        leaf
        for leaf, strides in enumerate(work.strides[: len(work.leaves)])
        if all(stride or size == 1 for size, stride in zip(work.shape, strides, strict=True))
    ]


def _power_of_two(size: int) -> int:
    return 1 << (size - 1).bit_length()
