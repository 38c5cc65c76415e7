"""Runs a checked call, with no temporary array that grows with the input."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from nonlin.backends import portable, selection
from nonlin.backends.cpu import jit, planning, summing, threads
from nonlin.backends.cpu.targets import Target
from nonlin.graph.nodes import Node
from nonlin.ndarrays.arguments import Array, Call, DType, compute_type, name_of
from nonlin.ndarrays.library import library
from nonlin.ndarrays.recipes import Recipe, Total, address_of
from nonlin.shapes import Shape

_BLOCK = 16_384  # Elements converted, or evaluated by NumPy, at a time.


@np.errstate(all="ignore")
def execute(call: Call, outs: list[Array] | None) -> tuple[list[Array], Recipe | None]:
    """The results, and a recipe if it took just one kernel call."""
    program, given = call.program, call.operands
    target = None if 0 in call.shape else selection.cpu_target()
    fresh = outs is None
    outs = outs or [
        _allocate(call, *result) for result in zip(call.result_shapes, call.result_types, strict=True)
    ]
    wanted = _kernel_types(call, target)
    operands = [
        a.astype(d) if a.dtype != d and a.size <= _BLOCK else _unaliased(a, outs)
        for a, d in zip(given, wanted, strict=True)
    ]
    whole = [a.dtype for a in operands] == wanted and all(out.dtype.isnative for out in outs)

    written = [_with_rank(out, call, reduced) for out, reduced in zip(outs, program.reduced, strict=True)]
    full = [out for out in written if out.shape == call.shape]
    sums = summing.plan(
        program, call.shape, call.axis, call.result_shapes, _strides(operands + full, call.shape)
    )
    if not (target and whole):
        sums = sums._replace(run=sums.run[:1])  # Blocks cannot join axes.
    totals = {i: Total(axes, outs[i].shape, outs[i].dtype) for i, axes in enumerate(sums.over) if axes}
    for i in totals:
        written[i] = _allocate(call, sums.with_run(1), compute_type(call.dtype))

    recipe = None
    if target and whole:
        plan = _run_kernel(call, operands + written, sums, target)
        changed = [i for i, a in enumerate(operands) if a is not given[i]]
        # A recipe gets operands as the caller gives them, and a row input has been broadcast since.
        stretched = [a for leaf, a in zip(program.operands, given, strict=True) if leaf in program.row_inputs]
        if (fresh or not totals) and all(a.dtype == call.dtype for a in stretched):
            made = [written[i] if i in totals else out for i, out in enumerate(outs)]
            layouts = [(out.shape, out.dtype, out.strides) for out in made]
            recipe = Recipe(plan, call.precision, target, {i: wanted[i] for i in changed}, layouts, totals)
    else:
        _run_in_blocks(call._replace(operands=operands), wanted, written, sums, target)
    for i, total in totals.items():
        outs[i][...] = total.of(written[i])
    return outs, recipe


def _kernel_types(call: Call, target: Target | None) -> list[DType]:
    """Kernels can read any dtype, but converting a small operand spares compiling one more.

    It goes straight to the compute type: a loss scale does not fit in float16.
    """

    def wanted(leaf: Node, array: Array) -> DType:
        usual = array.dtype == call.dtype and leaf in call.program.inputs
        readable = array.size > _BLOCK and array.dtype.isnative and array.dtype.kind != "b"
        as_it_is = leaf.op == "mask" or (target and (usual or readable))
        return array.dtype if as_it_is else compute_type(call.dtype)

    return list(map(wanted, call.program.operands, call.operands))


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


def _strides(arrays: list[Array], shape: Shape) -> tuple[Shape, ...]:
    return tuple([planning.broadcast_strides(array.shape, array.strides, len(shape)) for array in arrays])


def _work(call: Call, arrays: list[Array], sums: summing.Sums) -> planning.Work:
    program, leaves = call.program, len(call.operands)
    work = planning.Work(
        program.operands,
        program.results,
        call.precision,
        sums.shape,
        tuple([name_of(a.dtype) for a in arrays]),
        _strides(arrays, sums.shape),
        call.axis,
        program.reduced if call.axis is not None else (),
        in_place=address_of(arrays[leaves]) in map(address_of, arrays[:leaves]),
    )
    return sums.added_to(work)


def _run_kernel(call: Call, arrays: list[Array], sums: summing.Sums, target: Target) -> planning.Plan:
    plan = planning.plan(_work(call, arrays, sums), target)
    threads.run(plan.job([address_of(array) for array in arrays]), plan.tiles, target)
    return plan


def _run_portably(call: Call, operands: list[Array], outs: list[Array], sums: summing.Sums) -> None:
    work = _work(call, operands + outs, sums)
    leaves = dict(zip(work.leaves, operands, strict=True))
    operations = library(compute_type(call.dtype), work.shape, work.row_axis)
    values = portable.evaluate(work.outputs, leaves, work.precision, operations)
    for out, value in zip(outs, values, strict=True):
        out[...] = value


def _run_in_blocks(
    call: Call, wanted: list[DType], outs: list[Array], sums: summing.Sums, target: Target | None
) -> None:
    operands = [np.broadcast_to(operand, call.shape) for operand in call.operands]
    for index in _blocks(call.shape, outs[0].strides, sums.run[0] if sums.run else call.axis):
        blocks = [a[index].astype(d, copy=False) for a, d in zip(operands, wanted, strict=True)]
        pieces = [out[index] for out in outs]
        native = [a if a.dtype.isnative else np.empty(a.shape, a.dtype.type) for a in pieces]
        if target:
            try:
                _run_kernel(call, blocks + native, sums._replace(shape=blocks[0].shape), target)
            except (
                jit.Forbidden
            ):  # The call cannot start again, as earlier blocks may have replaced its input.
                target, wanted = None, _kernel_types(call, None)
                blocks = list(map(np.ndarray.astype, blocks, wanted))
        if not target:
            _run_portably(call, blocks, native, sums._replace(shape=blocks[0].shape))
        for piece, result in zip(pieces, native, strict=True):
            if result is not piece:
                piece[...] = result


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
