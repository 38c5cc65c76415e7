"""Turns shapes and strides into a kernel and a job: which axis lies along the lanes, and the tiles."""

import array
import functools
import math
import struct
from collections.abc import Sequence
from typing import NamedTuple, Self

from nonlin.backends.cpu import kernels
from nonlin.backends.cpu.driver import HEADER, Axis, job_words
from nonlin.backends.cpu.elementwise import short_lengths
from nonlin.backends.cpu.kernels import Kernel
from nonlin.backends.cpu.signature import (
    ITEM_BYTES,
    SCRATCH_BYTES,
    SHORT_ROW,
    Layout,
    Operand,
    Signature,
    Stash,
    Sweep,
)
from nonlin.backends.cpu.targets import Target
from nonlin.graph.nodes import Node, walk
from nonlin.graph.precision import Precision

_TRANSPOSING_TILE = 128
_FEWEST_ROWS_ACROSS = 256


class Work(NamedTuple):
    """A graph on particular arrays. Each operand has a stride for every axis, 0 where it broadcasts."""

    leaves: tuple[Node, ...]
    outputs: tuple[Node, ...]
    precision: Precision
    shape: tuple[int, ...]
    dtypes: tuple[str, ...]
    strides: tuple[tuple[int, ...], ...]
    row_axis: int | None = None
    reduced: tuple[bool, ...] = ()
    in_place: bool = False


class OwningJob(bytes):
    """A job's words, which keep the kernel that they point to alive."""

    kernel: Kernel


class Plan(NamedTuple):
    kernel: Kernel
    axes: tuple[Axis, ...]
    tiles: int
    blank: tuple[bytes, struct.Struct, bytes]  # The job, with a gap for the pointers.

    @classmethod
    def of(cls, kernel: Kernel, axes: Sequence[Axis]) -> Self:
        count = len(axes[0].strides)
        job = array.array("q", job_words(kernel.code.address, [0] * count, axes))
        blank = job[:HEADER].tobytes(), struct.Struct(f"{count}q"), job[HEADER + count :].tobytes()
        return cls(kernel, tuple(axes), math.prod(-(-axis.size // axis.tile) for axis in axes), blank)

    def job(self, pointers: Sequence[int]) -> OwningJob:
        before, gap, after = self.blank
        job = OwningJob(before + gap.pack(*pointers) + after)
        job.kernel = self.kernel
        return job


@functools.lru_cache(maxsize=512)
def plan(work: Work, target: Target) -> Plan:
    axes = [Axis(size, tuple(strides[i] for strides in work.strides)) for i, size in enumerate(work.shape)]
    if work.row_axis is None:
        kernel, axes = _elementwise(work, merged_axes(axes, work), target)
    else:
        row = axes.pop(work.row_axis)
        kernel, axes = _rowwise(work, merged_axes(axes, work), row, target)
    return Plan.of(kernel, axes)


def merged_axes(axes: list[Axis], work: Work) -> list[Axis]:
    """At least two axes, in the first output's memory order, with neighbours joined where they can be."""
    lead = len(work.leaves)
    merged: list[Axis] = []
    for axis in sorted((axis for axis in axes if axis.size > 1), key=lambda axis: -abs(axis.strides[lead])):
        if merged and merged[-1].strides == tuple(stride * axis.size for stride in axis.strides):
            axis = axis._replace(size=axis.size * merged.pop().size)
        merged.append(axis)
    return [Axis(1, (0,) * len(work.dtypes))] * (2 - len(merged)) + merged


def _take_for_lanes(axes: list[Axis]) -> Axis:
    """Remove the innermost axis, or the longest if that one would leave most lanes empty."""
    longest = max(reversed(range(len(axes))), key=lambda i: axes[i].size)
    return axes.pop(longest if axes[-1].size < 8 < axes[longest].size else -1)


def _operands(work: Work, lanes: Axis) -> tuple[Operand, ...]:
    def layout(index: int, dtype: str) -> Layout:
        stride = lanes.strides[index]
        if stride == 0 and index < len(work.leaves):
            return Layout.UNIFORM
        # An output that does not move has a single element, so any layout will do.
        return Layout.DENSE if stride in (0, ITEM_BYTES[dtype]) else Layout.STRIDED

    return tuple(Operand(dtype, layout(index, dtype)) for index, dtype in enumerate(work.dtypes))


def _elementwise(work: Work, outer: list[Axis], target: Target) -> tuple[Kernel, list[Axis]]:
    columns = _take_for_lanes(outer)
    operands = _operands(work, columns)
    dense = all(operand.layout is not Layout.STRIDED for operand in operands)
    many = math.prod(work.shape) >= 16 * columns.size  # A few rows are not worth a kernel of their own.
    short = dense and many and columns.size in short_lengths(work.outputs, work.precision, target)
    sweep = Sweep.FEW_ELEMENTS if short else Sweep.ELEMENTS
    kernel = kernels.compiled(Signature(work.leaves, work.outputs, operands, work.precision, sweep), target)
    width, rows_at = min(columns.size, kernel.grain), len(outer) - 1  # A grain holds any short row.
    for index, operand in enumerate(operands):
        closer = [i for i, a in enumerate(outer) if 0 < abs(a.strides[index]) < abs(columns.strides[index])]
        if operand.layout is Layout.STRIDED and closer:
            # A transposed operand: go back for the rest of each cache line before it is evicted.
            rows_at = min(closer, key=lambda i: abs(outer[i].strides[index]))
            width = min(width, max(_TRANSPOSING_TILE, 2048 // outer[rows_at].size))
    rows = outer.pop(rows_at)
    return kernel, [
        *outer,
        rows._replace(tile=kernel.grain // width or 1),
        columns._replace(tile=width),
    ]


def _rowwise(work: Work, outer: list[Axis], row: Axis, target: Target) -> tuple[Kernel, list[Axis]]:
    most = work.precision.to_bits(work.precision.max)  # Each entry's rank takes one positive float.
    if row.size > most and any(node.op == "row_first" for node in walk(work.outputs)):
        raise ValueError(f"a one-hot row can have at most {most:,} entries in {work.precision.name}")
    rows = _take_for_lanes(outer)
    lead = len(work.leaves)

    def scattered(axis: Axis) -> int:
        return sum(operand.layout is Layout.STRIDED for operand in _operands(work, axis))

    lanes = min(target.vector_bits, 256) // work.precision.bits  # Wider vectors have cheap masks.
    short = row.size < SHORT_ROW and rows.size > row.size
    across = short or (scattered(rows) < scattered(row) and 2 * rows.size > lanes)
    item = work.precision.bits // 8
    if row.size * (target.vector_bits // 2 if across else item) <= SCRATCH_BYTES:
        stash = Stash.STACK
    elif work.dtypes[lead] == work.precision.name and not work.in_place and not work.reduced[0]:
        stash = Stash.OUTPUT
    else:
        stash = Stash.NOWHERE
    sweep = Sweep.ACROSS_ROWS if across else Sweep.ALONG_ROWS
    operands = _operands(work, rows if across else row)
    signature = Signature(work.leaves, work.outputs, operands, work.precision, sweep, stash, work.reduced)
    kernel = kernels.compiled(signature, target)
    height = max(kernel.grain // row.size, 1)
    if across:
        height = -(-height // _FEWEST_ROWS_ACROSS) * _FEWEST_ROWS_ACROSS
    return kernel, [*outer, rows._replace(tile=height), row._replace(tile=row.size)]


def broadcast_strides(shape: Sequence[int], strides: Sequence[int], rank: int) -> tuple[int, ...]:
    """An array's strides as `Work` wants them."""
    own = [stride if size != 1 else 0 for size, stride in zip(shape, strides, strict=True)]
    return (0,) * (rank - len(own)) + tuple(own)
