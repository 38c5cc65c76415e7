"""The common call with the least Python: one plain tensor, float parameters, and nothing watching.

Every check here is paid on each call, so they are written out and not shared.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._C import (
    _are_functorch_transforms_active,
    _is_torch_function_mode_enabled,
    _is_tracing,
    _len_torch_dispatch_stack,
    is_grad_enabled,
)
from torch.autograd import Function, forward_ad

from nonlin.graph.adjoint import pullback
from nonlin.graph.program import Program
from nonlin.torch import autograd, devices
from nonlin.torch.devices import LAUNCHES, PLAIN, Launch
from nonlin.torch.operands import Split


@dataclass(frozen=True, slots=True)
class _Step:
    launch: Launch
    backward: Program
    axis: int | None
    split: Split | None
    from_output: bool


def call(
    program: Program, x: Any, params: Sequence[Any], axis: int | None, split: Split | None = None
) -> Any:
    """The result, or None to leave the call to the general path."""
    if (
        type(x) not in PLAIN
        or forward_ad._current_level >= 0
        or _are_functorch_transforms_active()
        or _is_tracing()
        or _len_torch_dispatch_stack()
        or (_is_torch_function_mode_enabled() and devices.is_watched())
        or x.is_neg()
    ):
        return None
    for value in params:
        if type(value) is not float:
            return None
    try:
        if not x.data_ptr():
            return None
        key = program, axis, split, x.shape, x.stride(), x.dtype, x.is_cpu or x.device
    except RuntimeError:
        return None
    step = LAUNCHES.get(key) or _new_step(key, x, params)
    if step is None:
        return None
    if x.requires_grad and is_grad_enabled():
        return _apply(x, (step, params))
    return step.launch.forward(x, params)


def _new_step(key: tuple[Any, ...], x: Tensor, params: Sequence[float]) -> _Step | None:
    program, axis, split = key[:3]
    inputs = (x, x) if split else (x,)
    if program.reduced != (False,) or not (found := devices.find(program, (*inputs, *params), axis, split)):
        return None
    from_output = autograd.keeps_output(program, x.dtype)
    backward = pullback(program, (True,) * len(inputs) + (False,) * len(params), from_output)
    step = LAUNCHES[key] = _Step(found[0], backward, axis, split, from_output)
    return step


class Nonlin(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, call: tuple[_Step, Sequence[float]]) -> Tensor:
        step, params = ctx.call = call
        y = step.launch.forward(x, params)
        ctx.save_for_backward(y if step.from_output else x)
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        step, params = ctx.call
        program, axis, split = step.backward, step.axis, step.split
        (x,) = ctx.saved_tensors
        if not (
            type(grad) is not Tensor
            or type(x) not in PLAIN
            or is_grad_enabled()
            or forward_ad._current_level >= 0
            or _are_functorch_transforms_active()
            or _len_torch_dispatch_stack()
            or not torch._C._has_storage(grad)
            or not grad.data_ptr()
            or not x.data_ptr()
            or grad.is_neg()
        ):
            # A hook on saved tensors may have given x another layout.
            device = (grad.is_cpu and x.is_cpu) or (grad.device, x.device)
            key = (
                program,
                axis,
                split,
                grad.shape,
                grad.stride(),
                grad.dtype,
                x.shape,
                x.stride(),
                x.dtype,
                device,
            )
            if launch := LAUNCHES.get(key) or _new_backward(key, grad, x, params):
                return launch.backward(grad, x, params), None
        if split is None:
            return autograd.apply(program, (grad, x, *params), axis)[0], None
        halves = list(autograd.apply(program, (grad, *split.halves(x), *params), None))
        return torch.cat(halves if split.gate_first else halves[::-1], split.axis), None


def _new_backward(key: tuple[Any, ...], grad: Tensor, x: Tensor, params: Sequence[float]) -> Launch | None:
    program, axis, split = key[:3]
    found = devices.find(program, (grad, *[x] * (2 if split else 1), *params), axis, split)
    launch = LAUNCHES[key] = found and found[0]
    return launch


# Function's own wrappers spend microseconds on looking for what this one never meets.
_apply: Any = super(Function, Nonlin).apply
Nonlin._backward_cls.apply = Nonlin.backward  # type: ignore[attr-defined]
