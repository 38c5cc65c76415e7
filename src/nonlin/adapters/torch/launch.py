"""Describes a call on tensors to the planner, and finishes what a kernel leaves to PyTorch."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from nonlin.adapters.torch.operands import TensorOrNumber, common_type, layout_of, name_of
from nonlin.adapters.torch.strides import has_contiguous_result, result_strides
from nonlin.backends.launches import Launch
from nonlin.backends.layouts import Layout, Shape, dense_strides, precision_of
from nonlin.backends.planner import Call, Halves, Plan, Schedule, Source, plan
from nonlin.backends.work import Work
from nonlin.graph.program import Program

_S = TypeVar("_S", bound=Schedule)


class Request(NamedTuple):
    """All that a call asks for, but for its tensors."""

    program: Program
    axis: int | None
    halves: Halves | None = None
    in_place: bool = False  # The first operand is then passed again as the last, and takes the result.


def _add_up(partial_sums: Tensor) -> tuple[Tensor]:
    return (partial_sums.sum(0, dtype=torch.float64),)


def launch_for(
    request: Request,
    operands: Sequence[TensorOrNumber],
    schedule: Callable[[Work, list[Source]], _S],
    launcher: Callable[[Plan[_S]], Launch],
    adder: Callable[[Layout], Launch] = lambda _: _add_up,
) -> Launch:
    """A device supplies how work is scheduled on it, and the launch that runs a plan's kernel there.

    It may also have its own `adder`: the launch that adds up partial sums of some layout.
    """
    program, axis, halves, in_place = request
    each = list(operands)  # As the program counts them: an array of two halves is both.
    if halves and (split := halves.operand_of(program)) is not None:
        each.insert(split, each[split])
    x: Any = each[program.subject]
    dtype = name_of(common_type(program, each))
    layouts = [
        layout_of(a) if isinstance(a, Tensor) else Layout((), (), precision_of(dtype).name) for a in operands
    ]
    count = len(operands) - in_place
    call = Call(program, axis, dtype, layouts[:count], layouts[count:], in_place, halves)
    # A row-wise kernel that transposes as it writes takes several times as long as a kernel and a copy.
    steps = zip(x.shape, dense_strides(x.shape, x.stride()), dense_strides(x.shape), strict=True)
    copied = program.rowwise and has_contiguous_result(program) and any(n > 1 and a != b for n, a, b in steps)
    planned = plan(call, schedule, None if copied else functools.partial(_result_strides, request, x))
    launch, totals = launcher(planned), planned.totals
    adders = [(i, adder(planned.buffers[i]), getattr(torch, name)) for i, name in totals.items()]

    def finished(*arrays: Any) -> tuple[Tensor, ...] | None:
        if (filled := launch(*arrays)) is None:
            return None
        if copied:
            return tuple([a.clone(memory_format=torch.contiguous_format) for a in filled])
        results = list(filled)
        for index, add_up, total_type in adders:
            (total,) = add_up(filled[index]) or _add_up(filled[index])
            results[index] = total if total.dtype is total_type else total.to(total_type)
        return tuple(results)

    return finished if copied or totals else launch


def _result_strides(request: Request, x: Tensor, shape: Shape) -> Shape:
    if shape == x.shape and not request.program.has_sums:
        return result_strides(request.program, x)
    return dense_strides(shape, () if has_contiguous_result(request.program) else x.stride())
