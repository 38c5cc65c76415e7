"""Runs a checked call, with no temporary array that grows with the input."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from nonlin.adapters.numpy.arguments import Array, Checked, DType, compute_type, name_of
from nonlin.adapters.numpy.launch import address_of, launch_for, layouts_of
from nonlin.adapters.numpy.library import library
from nonlin.backends import portable, selection
from nonlin.backends.cpu.targets import Target
from nonlin.backends.launches import Launch
from nonlin.backends.layouts import Shape, precision_of
from nonlin.backends.planner import Call
from nonlin.backends.shapes import checked_shapes
from nonlin.graph.program import Operand, Program, Result, Role

_BLOCK = 16_384  # Elements converted, or evaluated by NumPy, at a time.


@selection.chooses_path
@np.errstate(all="ignore")
def execute(call: Checked, outs: Sequence[Array] = ()) -> tuple[Sequence[Any], Launch | None]:
    """The results, unless they go to `outs`, and a launch that repeats the call, if one kernel ran it."""
    given, target = call.operands, None if 0 in call.shapes.common else selection.cpu_target()
    if outs and any(map(call.is_summed, range(len(outs)))):
        for out, result in zip(outs, execute(call)[0], strict=True):
            out[...] = result
        return (), None
    wanted = _kernel_types(call, target)
    operands = [
        a.astype(d) if a.dtype != d and a.size <= _BLOCK else _unaliased(a, outs)
        for a, d in zip(given, wanted, strict=True)
    ]
    if not target or [a.dtype for a in operands] != wanted or not all(out.dtype.isnative for out in outs):
        results = _run_in_blocks(call._replace(operands=operands), outs)
        return () if outs else results, None
    in_place = bool(outs) and address_of(outs[0]) in map(address_of, operands)
    layouts = layouts_of(operands), layouts_of(outs)
    launch = launch_for(Call(call.program, call.shapes.axis, name_of(call.dtype), *layouts, in_place), target)
    # A float needs no converting, since a launch rounds it to the compute type itself.
    changed = {i: wanted[i] for i, a in enumerate(operands) if a is not given[i] and i not in call.numbers}
    return launch(*operands, *outs) or (), _converting(launch, changed) if changed else launch


def _converting(launch: Launch, dtypes: dict[int, DType]) -> Launch:
    @np.errstate(all="ignore")
    def converted(*arrays: Any) -> Any:
        return launch(*[a.astype(dtypes[i]) if i in dtypes else a for i, a in enumerate(arrays)])

    return converted


def _kernel_types(call: Checked, target: Target | None) -> list[DType]:
    """Kernels can read any dtype, but converting a small operand spares compiling one more.

    It goes straight to the compute type: a loss scale does not fit in float16.
    """

    def wanted(index: int, operand: Operand, array: Array) -> DType:
        usual = array.dtype == call.dtype and operand.role is Role.INPUT and index not in call.numbers
        readable = array.size > _BLOCK and array.dtype.isnative and array.dtype.kind != "b"
        as_it_is = operand.role is Role.MASK or (target and (usual or readable))
        return array.dtype if as_it_is else compute_type(call.dtype)

    return list(map(wanted, range(len(call.operands)), call.program.operands, call.operands))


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


def _run_in_blocks(call: Checked, outs: Sequence[Array]) -> Sequence[Array]:
    """For the portable path, and for large arrays that a kernel cannot read or write as they are."""
    program, shapes, x = call.program, call.shapes, call.operands[call.program.subject]
    results = list(outs) or [
        np.zeros(shape)
        if call.is_summed(i)
        else np.empty_like(x, dtype, "C" if 0 in x.strides else "K", shape=shape)
        for i, (shape, dtype) in enumerate(zip(shapes.results, call.result_types, strict=True))
    ]

    def with_all_axes(part: Operand | Result, array: Array) -> Array:
        shape = shapes.with_axis(array.shape) if program.lacks_axis(part) else array.shape
        return array.reshape((1,) * (len(shapes.common) - len(shape)) + shape)

    def piece(array: Array, block: tuple[slice, ...]) -> Array:
        cuts: list[Any] = [
            cut if size > 1 else slice(None) for size, cut in zip(array.shape, block, strict=True)
        ]
        return array[(*cuts, ...)]

    operands = list(map(with_all_axes, program.operands, call.operands))
    written = list(map(with_all_axes, program.results, results))
    for block in _blocks(shapes.common, operands[program.subject].strides, shapes.axis):
        values = _run_block(program.keeping_axis, [piece(a, block) for a in operands], call)
        for index, (out, value) in enumerate(zip(written, values, strict=True)):
            place = piece(out, block)
            place[...] = place + value if call.is_summed(index) else value
    return [
        a if outs else a.astype(dtype, copy=False)
        for a, dtype in zip(results, call.result_types, strict=True)
    ]


@selection.chooses_path
def _run_block(program: Program, operands: list[Array], call: Checked) -> Sequence[Array]:
    """The results in the compute type. A block picks its own path, since a whole call cannot be rerun."""
    dtype, target = compute_type(call.dtype), selection.cpu_target()
    operands = [
        a if o.role is Role.MASK else a.astype(dtype, copy=False)
        for o, a in zip(program.operands, operands, strict=True)
    ]
    if target and 0 not in call.shapes.common:
        return (
            launch_for(Call(program, call.shapes.axis, dtype.name, layouts_of(operands)), target)(*operands)
            or ()
        )
    common, axis, shapes = checked_shapes(program, [a.shape for a in operands], call.shapes.axis)
    leaves = dict(zip(program.leaves, operands, strict=True))
    values = portable.evaluate(program.roots, leaves, precision_of(dtype.name), library(dtype, common, axis))
    for index, (result, shape) in enumerate(zip(program.results, shapes, strict=True)):
        if result.gradient_of and (over := tuple(i for i, size in enumerate(shape) if size != common[i])):
            values[index] = np.broadcast_to(values[index], common).sum(over, np.float64, keepdims=True)
    return values


def _blocks(shape: Shape, strides: Shape, row_axis: int | None) -> Iterator[tuple[slice, ...]]:
    """Pieces of about a block, each with whole rows."""
    room = max(_BLOCK // max(shape[row_axis], 1), 1) if row_axis is not None else _BLOCK
    steps = [max(size, 1) for size in shape]
    for axis in sorted(range(len(shape)), key=lambda axis: abs(strides[axis]) or math.inf):
        if axis != row_axis:
            steps[axis] = min(steps[axis], room)
            room = max(room // max(shape[axis], 1), 1)
    for corner in np.ndindex(*(max(-(-size // step), 1) for size, step in zip(shape, steps, strict=True))):
        yield tuple(slice(i * step, (i + 1) * step) for i, step in zip(corner, steps, strict=True))
