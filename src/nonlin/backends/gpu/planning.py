"""Turns shapes and strides into a signature, its integer arguments, a tile and a grid."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from nonlin.backends.cpu.driver import Axis
from nonlin.backends.cpu.planning import Work, merged_axes
from nonlin.backends.cpu.signature import ITEM_BYTES, Layout
from nonlin.backends.gpu.signature import GROUP, NUMBER, Integer, Operand, Rows, Signature, integers

_WARP = 32
_TILE_BYTES = 4096  # Two loads of 16 bytes for each thread of four warps.
_THREAD_BYTES = 64  # Of a row, in the compute type.
_WIDEST_ROW_BYTES = 65536  # Of the compute type. Beyond it, a row would spill from the registers.
_LOOPED_BYTES = 16384
_ROWS_ACROSS = 32  # Enough for a warp to read whole sectors.
_PIECE_ALONG, _PIECE_ACROSS = 1024, 64
_INTERPRETED_TILE = 1 << 15  # The interpreter pays for each operation, and little for each element.


class Plan(NamedTuple):
    signature: Signature
    integers: tuple[int, ...]
    programs: int
    tile: tuple[int, int]
    warps: int


def piece_length(contiguous: bool) -> int:
    """How many terms of a parameter's gradient one program sums."""
    return _PIECE_ALONG if contiguous else _PIECE_ACROSS


def plan(
    work: Work, offsets: Sequence[int], numbers: Collection[int], piece: int | None, interpreted: bool
) -> Plan:
    """`offsets` are added to the pointers, and `numbers` are the operands that are passed by value.

    With `piece`, a reduced output gets a sum for every so many entries, one stride along the row apart.
    """
    items = [ITEM_BYTES[dtype] for dtype in work.dtypes]
    axes = [
        Axis(size, tuple(strides[axis] // item for strides, item in zip(work.strides, items, strict=True)))
        for axis, size in enumerate(work.shape)
    ]
    row = None if work.row_axis is None else axes.pop(work.row_axis)
    merged = merged_axes(axes, work)
    axes = [axis for axis in merged if axis.size > 1] or merged[:1]
    count = math.prod(axis.size for axis in axes)

    if row is None:
        style, warps = None, 4
        # Two loads for each thread hide the memory's latency. More would only take up registers.
        item, several = items[len(work.leaves)], len(work.leaves) - len(numbers) > 1
        wide, narrow = _TILE_BYTES // (max(item, 4) if several else item), warps * _WARP
        if interpreted:
            wide = narrow = min(_power_of_two(count), _INTERPRETED_TILE)
        tile, programs = (narrow, wide), count // wide + -(-(count % wide) // narrow)
    else:
        style, rows, columns = _row_tile(work, axes[-1], row, piece, interpreted)
        # A gradient's graph is long, and would run short of registers.
        each_thread = (_THREAD_BYTES // 2 if piece else _THREAD_BYTES) * 8 // work.precision.bits
        warps = min(max(rows * columns // (each_thread * _WARP), 4), 16)
        if interpreted:
            rows = min(_power_of_two(count), max(_INTERPRETED_TILE // columns, 1))
        programs = -(-count // rows) * (-(-row.size // columns) if style.pieces else 1)
        tile = rows, columns
        axes.append(row)

    signature = Signature(work.leaves, work.outputs, (), work.precision, len(axes), True, style)
    lane = axes[signature.lane]

    def operand(index: int) -> Operand:
        if index in numbers:
            return Operand(NUMBER, Layout.UNIFORM)
        if signature.is_reduced(index):
            layout = Layout.STRIDED
        else:
            layouts = {1: Layout.DENSE, 0: Layout.UNIFORM if lane.size > 1 else Layout.DENSE}
            layout = layouts.get(lane.strides[index], Layout.STRIDED)
        return Operand(work.dtypes[index], layout, offsets[index] > 0)

    def value(integer: Integer) -> int:
        if integer.axis is None:
            return offsets[integer.operand or 0] // items[integer.operand or 0]
        axis = axes[integer.axis]
        return axis.size if integer.operand is None else axis.strides[integer.operand]

    signature = signature._replace(operands=tuple(map(operand, range(len(items)))))
    if any(integer.grouped and value(integer) % GROUP for integer in integers(signature)):
        signature = signature._replace(grouped=False)
    values = tuple(value(integer) // (GROUP if integer.grouped else 1) for integer in integers(signature))
    return Plan(signature, values, programs, tile, warps)


def _row_tile(
    work: Work, inner: Axis, row: Axis, piece: int | None, interpreted: bool
) -> tuple[Rows, int, int]:
    """The style, and a tile's rows and columns. `inner` is the last of the axes that count rows."""
    item = work.precision.bits // 8
    leaves = len(work.leaves)
    across = inner.size >= GROUP and inner.strides[:leaves].count(1) > row.strides[:leaves].count(1)
    fewest_rows = _ROWS_ACROSS if across else 1
    columns = max(_power_of_two(row.size), GROUP)
    looped = not piece and columns * fewest_rows * item > (_LOOPED_BYTES if across else _WIDEST_ROW_BYTES)
    if looped:
        columns = _INTERPRETED_TILE // 4 if interpreted else _LOOPED_BYTES // item // fewest_rows
    elif piece:
        columns, fewest_rows = min(columns, piece), fewest_rows if piece == _PIECE_ACROSS else 1
    rows = max(2 * _TILE_BYTES // item // columns, fewest_rows)
    return Rows(work.reduced, across, looped, piece is not None), rows, columns


def _power_of_two(size: int) -> int:
    return 1 << (size - 1).bit_length()
