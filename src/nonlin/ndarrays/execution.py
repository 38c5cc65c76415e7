"""Runs a checked call, with no temporary array that grows with the input."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from nonlin.backends import portable, selection
from nonlin.backends.cpu import planning, threads
from nonlin.backends.cpu.signature import precision_of
from nonlin.backends.cpu.targets import Target
from nonlin.graph import primitives as p
from nonlin.graph.nodes import Node
from nonlin.graph.program import ROW_SCANS
from nonlin.ndarrays.arguments import Array, Call, DType, Shape, compute_type, name_of
from nonlin.ndarrays.library import library
from nonlin.ndarrays.recipes import Recipe, address_of

_BLOCK = 16_384  # Elements converted, or evaluated by NumPy, at a time.


def execute(call: Call, outs: list[Array] | None) -> tuple[list[Array], Recipe | None]:
    """The results, and a recipe if it took just one kernel call."""
    outs = outs or [
        _allocate(call, *result) for result in zip(call.result_shapes, call.result_types, strict=True)
    ]
    call = call._replace(operands=[_unaliased(operand, outs) for operand in call.operands])
    program = call.program
    with np.errstate(all="ignore"):
        if any(outs[i].size != math.prod(call.shape) for i in program.summed_to):
            _run_and_sum(call, outs)
            return outs, None
        ranked = [_with_rank(out, call, reduced) for out, reduced in zip(outs, program.reduced, strict=True)]
        launch = _run(call, program.results, ranked, call.axis, program.reduced)
    return outs, launch and Recipe(*launch, tuple((out.shape, out.dtype, out.strides) for out in outs))


def _allocate(call: Call, shape: Shape, dtype: DType) -> Array:
    """An array in the memory order of the input."""
    x = call.operands[call.program.operands.index(call.program.subject)]
    return np.empty_like(x, dtype, shape=shape) if 0 not in x.strides else np.empty(shape, dtype)


def _with_rank(out: Array, call: Call, reduced: bool) -> Array:
    if reduced and call.axis is not None:
        return np.expand_dims(out, call.axis)
    return out if out.ndim == len(call.shape) else out[(None,) * (len(call.shape) - out.ndim)]


def _same_elements(a: Array, b: Array) -> bool:
    return (address_of(a), a.shape, a.strides, a.itemsize) == (address_of(b), b.shape, b.strides, b.itemsize)


def _unaliased(operand: Array, outs: Sequence[Array]) -> Array:
    """The operand, or a copy if writing a result could change an element that is yet to be read."""
    for out in outs:
        nearby = np.may_share_memory(operand, out) and not _same_elements(operand, out)
        # The second test sees that two column slices of one array do not meet.
        if nearby and np.may_share_memory(operand, out, max_work=1000):  # type: ignore[arg-type]
            return operand.copy(order="K")
    return operand


@functools.lru_cache(maxsize=256)
def _row_sums(results: tuple[Node, ...], summed: tuple[bool, ...]) -> tuple[Node, ...]:
    return tuple(p.row_sum(node) if flag else node for node, flag in zip(results, summed, strict=True))


def _run_and_sum(call: Call, outs: list[Array]) -> None:
    """Gradients for smaller operands. The kernel sums along one axis, and NumPy sums what is left."""
    ranked = [_with_rank(out, call, False) for out in outs]
    over = [{i for i, size in enumerate(call.shape) if out.shape[i] != size} for out in ranked]
    shared = set.intersection(*(axes for axes in over if axes))
    if call.axis is not None:
        shared &= {call.axis}
    axis = max(shared, key=lambda i: (call.shape[i], i), default=call.axis)
    summed = tuple(axis in axes and bool(shared) for axes in over)
    partial = [
        _allocate(
            call,
            tuple(1 if flag and i == axis else n for i, n in enumerate(call.shape)),
            compute_type(call.dtype),
        )
        if axes
        else out
        for out, axes, flag in zip(ranked, over, summed, strict=True)
    ]
    _run(call, _row_sums(call.program.results, summed), partial, axis, summed)
    for out, part, axes in zip(ranked, partial, over, strict=True):
        if axes:
            out[...] = part.sum(tuple(axes), np.float64, keepdims=True)


def _run(
    call: Call, results: tuple[Node, ...], outs: list[Array], axis: int | None, reduced: tuple[bool, ...]
) -> tuple[planning.Plan, Target, tuple[DType, ...]] | None:
    program, target, compute = call.program, selection.cpu_target(), compute_type(call.dtype)
    if program.ops & ROW_SCANS or 0 in call.shape:
        target = None
    # What needs converting goes straight to the compute type: a loss scale does not fit in float16.
    wanted = [
        call.dtype if target and a.dtype == call.dtype else compute
        for a in call.operands[: len(program.inputs)]
    ]
    wanted += [np.dtype(bool) if leaf.op == "mask" else compute for leaf in program.params]
    # Converting a small operand whole spares a large call the blocks.
    operands = [
        a.astype(d, copy=False) if a.size <= _BLOCK else a for a, d in zip(call.operands, wanted, strict=True)
    ]

    def run(arrays: list[Array], written: list[Array], shape: Shape) -> None:
        if target is not None:
            _run_kernel(call, results, arrays + written, shape, axis, reduced, target)
            return
        leaves = dict(zip(program.operands, arrays, strict=True))
        values = portable.evaluate(
            results, leaves, precision_of(name_of(compute)), library(compute, shape, axis)
        )
        for out, value in zip(written, values, strict=True):
            out[...] = value

    ready = all(a.dtype == d for a, d in zip(operands, wanted, strict=True))
    if target is not None and ready and all(out.dtype.isnative for out in outs):
        plan = _run_kernel(call, results, operands + outs, call.shape, axis, reduced, target)
        # A recipe converts an operand as it is given, which a row input no longer is.
        stretched = (i for i, leaf in enumerate(program.operands) if leaf in program.row_inputs)
        return (
            (plan, target, tuple(wanted)) if all(operands[i] is call.operands[i] for i in stretched) else None
        )
    operands = [np.broadcast_to(operand, call.shape) for operand in operands]
    for index in _blocks(call.shape, outs[0].strides, axis):
        blocks = [a[index].astype(d, copy=False) for a, d in zip(operands, wanted, strict=True)]
        pieces = [out[index] for out in outs]
        native = [a if a.dtype.isnative else np.empty(a.shape, a.dtype.type) for a in pieces]
        run(blocks, native, blocks[0].shape)
        for piece, result in zip(pieces, native, strict=True):
            if result is not piece:
                piece[...] = result
    return None


def _blocks(shape: Shape, strides: Shape, row_axis: int | None) -> Iterator[Any]:
    """Indices of pieces of about a block, each with whole rows."""
    room = max(_BLOCK // max(shape[row_axis], 1), 1) if row_axis is not None else _BLOCK
    steps = [max(size, 1) for size in shape]
    for axis in sorted(range(len(shape)), key=lambda axis: abs(strides[axis])):
        if axis != row_axis:
            steps[axis] = min(steps[axis], room)
            room = max(room // max(shape[axis], 1), 1)
    for corner in np.ndindex(*(max(-(-size // step), 1) for size, step in zip(shape, steps, strict=True))):
        yield (*(slice(i * step, (i + 1) * step) for i, step in zip(corner, steps, strict=True)), ...)


def _run_kernel(
    call: Call,
    results: tuple[Node, ...],
    arrays: list[Array],
    shape: Shape,
    axis: int | None,
    reduced: tuple[bool, ...],
    target: Target,
) -> planning.Plan:
    pointers = [address_of(array) for array in arrays]
    leaves = call.program.operands
    work = planning.Work(
        leaves,
        results,
        precision_of(name_of(call.dtype)),
        shape,
        tuple([name_of(array.dtype) for array in arrays]),
        tuple([planning.broadcast_strides(array.shape, array.strides, len(shape)) for array in arrays]),
        axis,
        reduced if axis is not None else (),
        in_place=pointers[len(leaves)] in pointers[: len(leaves)],
    )
    plan = planning.plan(work, target)
    threads.run(plan.job(pointers), plan.tiles, target)
    return plan
