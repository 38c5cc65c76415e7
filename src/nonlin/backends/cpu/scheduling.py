"""Turns work into a kernel and a job: which axis lies along the lanes, and the tiles."""

import array
import math
from collections.abc import Sequence
from typing import NamedTuple

from nonlin.backends.cpu import kernels
from nonlin.backends.cpu.driver import TILES_PER_THREAD, job_words
from nonlin.backends.cpu.elementwise import short_lengths
from nonlin.backends.cpu.kernels import Kernel
from nonlin.backends.cpu.signature import SCRATCH_BYTES, SHORT_ROW, Signature, Stash, Sweep
from nonlin.backends.cpu.targets import Target
from nonlin.backends.layouts import ITEM_BYTES
from nonlin.backends.planner import Source
from nonlin.backends.work import Access, Argument, Axis, Work, merged_axes, with_partial_sums
from nonlin.graph import primitives as p
from nonlin.graph.extent import Extent
from nonlin.graph.nodes import walk

_TRANSPOSING_TILE = 128
_FEWEST_ROWS_ACROSS = 256
_LONGEST_WHOLE_ROW = 11
_FEW_TILES = 16
# The rows in one partial sum. With fewer, the partial sums would take much memory. They are added one
# by one with no correction, so more would lose digits.
_ROWS_IN_A_SUM = range(32, 65)


class Schedule(NamedTuple):
    """It keeps alive what its job points to, so it must outlive every run of the job."""

    kernel: object
    job: bytes  # Its pointers hold only each array's offset, to which a launch adds the address.
    tiles: int
    partial_sums: dict[int, int]
    tiles_per_thread: int = TILES_PER_THREAD

    @property
    def is_worth_sharing(self) -> bool:
        return self.tiles >= 2 * self.tiles_per_thread


def kernel_and_axes(target: Target, work: Work) -> tuple[Kernel, list[Axis], dict[int, int]]:
    """Also gives, for each output that the kernel sums, the position of the axis that it sums along."""
    outer, row = merged_axes(work)
    if row is None and not work.summed:
        return *_elementwise(work, outer, target), {}
    # An elementwise program sums its gradients in a row-wise kernel, with any axis as the row.
    return _rowwise(work, outer, row or _take_for_lanes(outer), target)


def schedule(target: Target, work: Work, sources: Sequence[Source]) -> Schedule:
    kernel, axes, summing = kernel_and_axes(target, work)
    if math.prod(axis.tiles for axis in axes) < _FEW_TILES:
        axes = list(map(_evenly_tiled, axes))
    axes, partial_sums = with_partial_sums(work, axes, summing)
    job = array.array("q", job_words(kernel.code.address, [source.offset for source in sources], axes))
    return Schedule(kernel, job.tobytes(), math.prod(axis.tiles for axis in axes), partial_sums)


def _evenly_tiled(axis: Axis) -> Axis:
    """Some libraries give each thread equally many tiles, so an odd or a short one leaves a thread idle."""
    if axis.tiles == 1:
        return axis
    step = 64 if axis.tile % 256 == 0 else 1  # Long tiles still start on a cache line.
    return axis._replace(tile=math.ceil(axis.size / (2 * math.ceil(axis.tiles / 2)) / step) * step)


def _take_for_lanes(axes: list[Axis]) -> Axis:
    """Remove the innermost axis, or the longest if that one would leave most lanes empty."""
    longest = max(reversed(range(len(axes))), key=lambda i: axes[i].size)
    return axes.pop(longest if axes[-1].size < 8 < axes[longest].size else -1)


def _arguments(work: Work, lanes: Axis) -> tuple[Argument, ...]:
    def access(index: int, dtype: str) -> Access:
        stride = lanes.strides[index]
        if stride == 0 and index < len(work.leaves):
            return Access.UNIFORM
        # An output that does not move has a single element, so any access will do.
        return Access.DENSE if stride in (0, ITEM_BYTES[dtype]) else Access.STRIDED

    return tuple(Argument(dtype, access(index, dtype)) for index, dtype in enumerate(work.dtypes))


def _elementwise(work: Work, outer: list[Axis], target: Target) -> tuple[Kernel, list[Axis]]:
    columns = _take_for_lanes(outer)
    arguments = _arguments(work, columns)
    dense = all(argument.access is not Access.STRIDED for argument in arguments)
    many = math.prod(work.shape) >= 16 * columns.size  # A few rows are not worth a kernel of their own.
    short = dense and many and columns.size in short_lengths(work.outputs, work.precision, target)
    sweep = Sweep.FEW_ELEMENTS if short else Sweep.ELEMENTS
    kernel = kernels.compiled(Signature(work.leaves, work.outputs, arguments, work.precision, sweep), target)
    width, rows_at = min(columns.size, kernel.grain), len(outer) - 1  # A grain holds any short row.
    for index, argument in enumerate(arguments):
        closer = [i for i, a in enumerate(outer) if 0 < abs(a.strides[index]) < abs(columns.strides[index])]
        if argument.access is Access.STRIDED and closer:
            # A transposed array: go back for the rest of each cache line before it is evicted.
            rows_at = min(closer, key=lambda i: abs(outer[i].strides[index]))
            width = min(width, max(_TRANSPOSING_TILE, 2048 // outer[rows_at].size))
    rows = outer.pop(rows_at)
    return kernel, [*outer, rows._replace(tile=kernel.grain // width or 1), columns._replace(tile=width)]


def _extent(work: Work, index: int, rows: Axis, row: Axis) -> Extent:
    """How many values the kernel has of one array in a tile. It sums an output along one axis at most."""
    if index in work.per_row or (row.broadcasts(index) and work.dtypes[index] != "bool"):
        return Extent.ROW
    return Extent.COLUMN if index in work.summed and rows.broadcasts(index) else Extent.ELEMENT


def _are_interleaved(work: Work, rows: Axis, row: Axis, target: Target) -> bool:
    """Whether a few long rows take turns in every array, and fill a vector evenly."""
    lanes = target.vector_bits // work.precision.bits
    if work.row_axis is None or not 1 < rows.size < lanes or lanes % rows.size or row.size < SHORT_ROW:
        return False

    def fits(index: int, item: int) -> bool:
        if _extent(work, index, rows, row) == Extent.ROW:
            return index not in work.summed
        return (rows.strides[index], row.strides[index]) == (item, rows.size * item)

    return all(fits(index, ITEM_BYTES[dtype]) for index, dtype in enumerate(work.dtypes))


def _rowwise(
    work: Work, outer: list[Axis], row: Axis, target: Target
) -> tuple[Kernel, list[Axis], dict[int, int]]:
    _check_length(work, row.size)
    interleaved = outer[-1].size if _are_interleaved(work, outer[-1], row, target) else 1
    rows, first_output = outer.pop() if interleaved > 1 else _take_for_lanes(outer), len(work.leaves)
    extents = tuple(_extent(work, index, rows, row) for index in range(len(work.dtypes)))
    along_row = {index for index in work.summed if extents[index] == Extent.ROW}
    across_rows = {index for index in work.summed if extents[index] == Extent.COLUMN}

    def scattered(axis: Axis) -> int:
        return sum(argument.access is Access.STRIDED for argument in _arguments(work, axis))

    lanes = min(target.vector_bits, 256) // work.precision.bits  # Wider vectors have cheap masks.
    short = row.size < SHORT_ROW and rows.size > row.size
    across = interleaved == 1 and (short or (scattered(rows) < scattered(row) and 2 * rows.size > lanes))
    arguments = list(_arguments(work, rows if across or interleaved > 1 else row))
    for index in along_row if across else ():  # Its rows may yet be moved apart, into partial sums.
        arguments[index] = arguments[index]._replace(access=Access.STRIDED)

    if across and _fits_in_registers(work, rows, row):
        return _whole_rows(work, outer, rows, row, extents, target)

    column_bytes = target.vector_bits // 2 if across else interleaved * work.precision.bits // 8
    if work.row_axis is None:
        stash = Stash.NOWHERE
    elif row.size * column_bytes <= SCRATCH_BYTES:
        stash = Stash.STACK
    else:
        fits = (work.dtypes[first_output], extents[first_output]) == (work.precision.name, Extent.ELEMENT)
        stash = Stash.OUTPUT if fits and not work.in_place else Stash.NOWHERE
    outputs = tuple(p.row_sum(y) if i in along_row else y for i, y in enumerate(work.outputs, first_output))
    sweep = Sweep.ACROSS_ROWS if across else Sweep.ALONG_ROWS
    signature = Signature(work.leaves, outputs, tuple(arguments), work.precision, sweep, stash, extents)
    kernel = kernels.compiled(signature._replace(interleaved=interleaved), target)

    # Only an elementwise program's row can be cut into tiles.
    width = row.size if work.row_axis is not None else min(row.size, kernel.grain)
    height = max(kernel.grain // width, interleaved)
    if across:
        height = _FEWEST_ROWS_ACROSS * math.ceil(height / _FEWEST_ROWS_ACROSS)
    elif across_rows:
        height = min(max(height, _ROWS_IN_A_SUM[0]), _ROWS_IN_A_SUM[-1])
    summing = dict.fromkeys(across_rows, len(outer)) | dict.fromkeys(along_row, len(outer) + 1)
    return kernel, [*outer, rows._replace(tile=height), row._replace(tile=width)], summing


def _fits_in_registers(work: Work, rows: Axis, row: Axis) -> bool:
    """Whether the rows are short enough, and so many that a kernel for this one length is worth compiling."""
    if work.summed or row.size > _LONGEST_WHOLE_ROW or rows.size < _FEWEST_ROWS_ACROSS:
        return False
    return not any(node.op == "row_level" for node in walk(work.outputs))  # That search repeats a pass.


def _whole_rows(
    work: Work, outer: list[Axis], rows: Axis, row: Axis, extents: tuple[Extent, ...], target: Target
) -> tuple[Kernel, list[Axis], dict[int, int]]:
    def packed_if_it_is(index: int, argument: Argument) -> Argument:
        item = ITEM_BYTES[argument.dtype]
        is_packed = (rows.strides[index], row.strides[index]) == (row.size * item, item)
        return argument._replace(access=Access.PACKED) if is_packed else argument

    arguments = tuple(packed_if_it_is(*numbered) for numbered in enumerate(_arguments(work, rows)))
    signature = Signature(work.leaves, work.outputs, arguments, work.precision, Sweep.WHOLE_ROWS)
    kernel = kernels.compiled(signature._replace(extents=extents, row_length=row.size), target)
    height = _FEWEST_ROWS_ACROSS * math.ceil(kernel.grain / row.size / _FEWEST_ROWS_ACROSS)
    return kernel, [*outer, rows._replace(tile=height), row._replace(tile=row.size)], {}


def _check_length(work: Work, length: int) -> None:
    most = work.precision.to_bits(work.precision.max)  # Each entry's rank takes one positive float.
    if length > most and any(node.op == "row_first" for node in walk(work.outputs)):
        raise ValueError(f"a one-hot row can have at most {most:,} entries in {work.precision.name}")
