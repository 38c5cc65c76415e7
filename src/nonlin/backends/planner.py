"""The planner: from a program and its operands' layouts to the work for a kernel and the arrays to allocate.

An adapter describes a call, and a back end schedules the work. What the adapter then makes of the plan,
a *launch*, is kept by `launches.py`.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar

from nonlin.backends.layouts import Layout, Shape, dense_strides, precision_of
from nonlin.backends.shapes import checked_shapes, doubled, from_front, half_length
from nonlin.backends.work import Work
from nonlin.graph.extent import Extent
from nonlin.graph.precision import Precision
from nonlin.graph.program import Program


class Halves(NamedTuple):
    """Says that a gated program's gate and up are the halves of one array, which also gets one gradient.

    With `of_result`, it is the program's two results that are halves, and so are the gradients for them.
    """

    axis: int
    gate_first: bool
    of_result: bool = False

    def operand_of(self, program: Program) -> int | None:
        """The position of the operand that stands for two, if there is one."""
        return program.subject if not self.of_result else 0 if program.is_pullback else None

    def subject_of(self, program: Program) -> int:
        """The position of x among the operands that are passed."""
        return program.subject - (self.of_result and program.is_pullback)


class Call(NamedTuple):
    program: Program
    axis: int | None
    dtype: str  # The inputs' common float type.
    operands: Sequence[Layout]
    outs: Sequence[Layout] = ()  # Arrays for the results, if the caller has them. None of them is summed.
    in_place: bool = False  # Whether the first result goes to an operand's memory.
    halves: Halves | None = None


NO_ARRAY = -1


class Source(NamedTuple):
    """Where one of the work's arrays starts."""

    array: int  # A position among the operands, the outs, and then the buffers. With NO_ARRAY, address 0.
    offset: int = 0  # In bytes.


class Schedule(Protocol):
    @property
    def partial_sums(self) -> Mapping[int, int]:
        """How many there are, by position among the work's arrays."""


_S = TypeVar("_S", bound=Schedule)


class Plan(NamedTuple, Generic[_S]):
    schedule: _S
    precision: Precision
    elements: int
    sources: list[Source]
    buffers: list[Layout]  # To allocate at each call: one for each result.
    # The buffers that hold partial sums along their first axis, each with the dtype of its total.
    totals: dict[int, str]


def plan(
    call: Call,
    schedule: Callable[[Work, list[Source]], _S],
    strides_for: Callable[[Shape], Shape] | None = None,
) -> Plan[_S]:
    """`strides_for` gives a new array's element strides. By default its axes lie in memory as x's do."""
    program, precision, halves = call.program, precision_of(call.dtype), call.halves
    split = halves.operand_of(program) if halves else None
    x = call.operands[halves.subject_of(program) if halves else program.subject]
    strides_for = strides_for or (lambda shape: dense_strides(shape, x.strides))
    operands, sources = list(call.operands), [Source(i) for i in range(len(call.operands))]
    if halves and split is not None:
        at = slice(split, split + 1)
        operands[at], sources[at] = _halved(operands[split], split, halves)
    shapes = checked_shapes(program, [operand.shape for operand in operands], call.axis)
    if halves and shapes.common != operands[program.subject].shape:
        raise ValueError(f"the gradient has shape {shapes.common}, but x now has shape {x.shape}")

    leaves, first_result = len(operands), len(call.operands)
    results, summed, dtypes = list(call.outs), [], []
    for index, (result, shape) in enumerate(zip(program.results, shapes.results, strict=True)):
        dtypes.append(precision.name if result.keeps_compute_type else call.dtype)
        if is_summed := shapes.is_summed(program, index):
            summed.append(index)
        if not call.outs:
            results.append(
                Layout.of_elements(shape, strides_for(shape), precision.name if is_summed else dtypes[-1])
            )
    buffers = [] if call.outs else list(results)
    if halves and len(results) == 2:
        shape = doubled(shapes.common, halves.axis)
        buffers = [Layout.of_elements(shape, strides_for(shape), call.dtype)]
        results, placed = _halved(buffers[0], first_result, halves)
    else:
        placed = [Source(first_result + index) for index in range(len(results))]

    arrays = [
        Layout(shapes.with_axis(a.shape), shapes.with_axis(a.strides, 0), a.dtype)
        if program.lacks_axis(part)
        else a
        for a, part in zip(operands + results, program.operands + program.results, strict=True)
    ]
    work = Work(
        program.leaves,
        program.roots,
        precision,
        shapes.common,
        tuple([array.dtype for array in arrays]),
        tuple([array.broadcast_strides(len(shapes.common)) for array in arrays]),
        shapes.axis,
        per_row=frozenset(
            leaves + i for i, result in enumerate(program.results) if result.extent == Extent.ROW
        ),
        summed=frozenset(leaves + index for index in summed),
        in_place=call.in_place,
    )
    scheduled, totals = schedule(work, sources + placed), {}
    for index in summed:
        count, one = scheduled.partial_sums[leaves + index], buffers[index]
        if count > 1 or one.dtype != dtypes[index]:
            stride = math.prod(one.shape) * precision.bits // 8
            buffers[index], totals[index] = (
                Layout((count, *one.shape), (stride, *one.strides), one.dtype),
                dtypes[index],
            )
    return Plan(scheduled, precision, math.prod(shapes.common), sources + placed, buffers, totals)


def _halved(whole: Layout, position: int, halves: Halves) -> tuple[list[Layout], list[Source]]:
    """The layouts and sources of gate and up."""
    axis, length = from_front(halves.axis, len(whole.shape)), half_length(whole.shape, halves.axis)
    half = whole._replace(shape=(*whole.shape[:axis], length, *whole.shape[axis + 1 :]))
    in_memory = [Source(position), Source(position, length * whole.strides[axis])]
    return [half, half], in_memory if halves.gate_first else in_memory[::-1]
