"""Lays out a program's results, and describes the work that a back end's kernel has to do."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from nonlin.backends.cpu import summing
from nonlin.backends.cpu.planning import Work, broadcast_strides
from nonlin.backends.cpu.signature import precision_of
from nonlin.graph.program import Program
from nonlin.shapes import Shape, half_length
from nonlin.torch import standard
from nonlin.torch.operands import Operand, Split, common_type, compute_type, result_types, shapes_of

# Takes the operands and gives the results, or None if the operands are not laid out as it was planned for.
Launch: TypeAlias = Callable[..., tuple[Tensor, ...] | None]


class Task(NamedTuple):
    program: Program
    axis: int | None
    split: Split | None = None  # One operand then stands for both gate and up, and gets one gradient.
    in_place: bool = False  # The first operand then takes the result, and none is returned.


class Layout(NamedTuple):
    shape: Shape
    strides: Shape
    dtype: torch.dtype

    def byte_strides(self, rank: int) -> Shape:
        return broadcast_strides(self.shape, [step * self.dtype.itemsize for step in self.strides], rank)


class _Total(NamedTuple):
    """A gradient that PyTorch adds up from the kernel's partial sums."""

    position: int
    axes: tuple[int, ...]
    shape: Shape
    dtype: torch.dtype


class Arrangement(NamedTuple):
    work: Work
    results: list[Layout]  # To allocate.
    sources: list[int]  # For each of the work's arrays, a position among the operands and then the results,
    offsets: list[int]  # and how many bytes into that tensor it starts.
    piece: int | None  # How many terms go into each partial sum, if a run is not summed whole.
    totals: list[_Total]
    transposed: Layout | None  # The layout that the only result is copied to, if the kernel writes another.

    def completed(self, launch: Launch) -> Launch:
        """The whole launch, given one that runs the kernel."""
        totals, transposed = self.totals, self.transposed
        if transposed:
            sizes, strides, _ = transposed

            def with_copy(*operands: Any) -> tuple[Tensor, ...] | None:
                filled = launch(*operands)
                return filled and (filled[0].new_empty_strided(sizes, strides).copy_(filled[0]),)

            return with_copy

        def with_totals(*operands: Any) -> tuple[Tensor, ...] | None:
            if (filled := launch(*operands)) is None:
                return None
            results = list(filled)
            for position, axes, shape, dtype in totals:
                total = results[position].sum(axes, dtype=torch.float64)
                results[position] = total.view(shape).to(dtype, copy=True)
            return tuple(results)

        return with_totals if totals else launch


def arrange(
    task: Task, operands: Sequence[Operand], piece_length: Callable[[bool], int] | None = None
) -> Arrangement:
    """`piece_length` limits a partial sum, given whether its terms are contiguous."""
    program, axis, split, in_place = task
    subject = program.operands.index(program.subject)
    views: list[Any] = list(operands)
    sources, x = list(range(len(operands))), views[subject]
    if split:
        half_length(x.shape, split.axis)
        views[subject : subject + 1] = split.halves(x.detach())
        sources.insert(subject, subject)
    dtype = common_type(program, views)
    shape, axis, _, shapes = shapes_of(program, views, axis)
    if split and shape != views[subject].shape:
        raise ValueError(f"the gradient has shape {shape}, but x now has shape {tuple(x.shape)}")

    number, dense = Layout((), (), compute_type(dtype)), _in_order_of(x, shape, dtype)
    arrays = [Layout(a.shape, a.stride(), a.dtype) if isinstance(a, Tensor) else number for a in views]
    sums = summing.plan(program, shape, axis, shapes, [a.byte_strides(len(shape)) for a in (dense, *arrays)])
    piece = None
    if piece_length and sums.run and axis is None:
        piece = piece_length(dense.strides[sums.run[0]] == 1)
    partial = sums.with_run(math.ceil(sums.length / piece) if piece else 1)

    results, totals = [], []
    for index, (own, kind) in enumerate(zip(shapes, result_types(program, dtype), strict=True)):
        if sums.over[index] and math.prod(partial) > math.prod(own):
            totals.append(_Total(index, sums.over[index], own, kind))
            own, kind = partial, compute_type(dtype)
        elif program.reduced[index]:
            own = tuple(1 if i == axis else size for i, size in enumerate(shape))
        if own == views[subject].shape and not program.summed_to:
            results.append(Layout(own, standard.result_strides(program, views[subject]), kind))
        else:
            results.append(_in_order_of(None if standard.is_contiguous(program) else x, own, kind))

    # A row-wise kernel that transposes as it writes takes several times as long as a kernel and a copy.
    transposed = None
    if program.rowwise and standard.is_contiguous(program) and not program.reduced[0] and not in_place:
        pairs = zip(shape, dense.strides, results[0].strides, strict=True)
        if any(size > 1 and own != wanted for size, own, wanted in pairs):
            transposed, results = results[0], [dense]

    if in_place:
        arrays, sources, results = [*arrays, arrays[0]], [*sources, 0], []
    elif split and program.summed_to:
        joined = _in_order_of(x, x.shape, dtype)
        arrays += [joined._replace(shape=shape)] * 2
        sources, results = sources + [len(operands)] * 2, [joined]
    else:
        arrays += results
        sources += range(len(operands), len(operands) + len(results))
    strides, offsets = tuple([a.byte_strides(len(shape)) for a in arrays]), [0] * len(arrays)
    if split:  # The second half starts further on, in x and in its gradient.
        for gate in (subject, len(views)) if program.summed_to else (subject,):
            _, steps, kind = arrays[gate]
            offsets[gate + split.gate_first] = shape[split.axis] * steps[split.axis] * kind.itemsize

    names, precision = tuple([_name(a.dtype) for a in arrays]), precision_of(_name(dtype))
    reduced = program.reduced if axis is not None else ()
    work = Work(program.operands, program.results, precision, shape, names, strides, axis, reduced, in_place)
    return Arrangement(sums.added_to(work), results, sources, offsets, piece, totals, transposed)


def _in_order_of(x: Tensor | None, shape: Shape, dtype: torch.dtype) -> Layout:
    """A tensor without gaps, whose axes lie in memory as x's do. Without x it is contiguous."""
    order, steps = list(range(len(shape))), () if x is None else x.stride()
    if len(steps) == len(shape) and 0 not in steps:
        order.sort(key=lambda axis: (-steps[axis], shape[axis] == 1))
    strides = (math.prod([shape[a] for a in order[order.index(axis) + 1 :]]) for axis in range(len(shape)))
    return Layout(tuple(shape), tuple(strides), dtype)


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
