"""The common call with the least Python: one tensor, float parameters, and plain reverse mode at most."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch.autograd import Function

from nonlin.graph.adjoint import follows_from_output, pullback
from nonlin.graph.program import Program
from nonlin.torch import autograd, devices, internals
from nonlin.torch.devices import LAUNCHES
from nonlin.torch.internals import is_transformed, is_watched
from nonlin.torch.launch import Launch, Task
from nonlin.torch.operands import PLAIN, Split


@dataclass(slots=True)
class _Step:
    """The launches that last served a call of this kind and size. Each declines any other layout."""

    from_output: bool
    pullback: Task
    forward: Launch
    backward: Launch | None = None


def call(
    program: Program, x: Any, params: Sequence[Any], axis: int | None, split: Split | None = None
) -> Any:
    """The result, or None to leave the call to the general path."""
    if type(x) not in PLAIN or is_transformed() or is_watched():
        return None
    for value in params:
        if type(value) is not float:
            return None
    step = LAUNCHES.get(key := (program, axis, split, x.numel()))
    if not (results := step and step.forward(x, *params)):
        if not (step := _new_step(Task(program, axis, split), x, params)):
            return None
        if not (results := step.forward(x, *params)):
            return None
        LAUNCHES[key] = step
    if x.requires_grad and is_grad_enabled():
        return _apply(x, (results[0], step, params))
    return results[0]


def _new_step(task: Task, x: Tensor, params: Sequence[float]) -> _Step | None:
    program = task.program
    if program.reduced != (False,) or not (launch := devices.find(task, (x, *params))):
        return None
    from_output = follows_from_output(program, x.itemsize == 2)
    wanted = (True,) * len(program.inputs) + (False,) * len(params)
    return _Step(from_output, task._replace(program=pullback(program, wanted, from_output)), launch)


class Nonlin(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, done: tuple[Tensor, _Step, Sequence[float]]) -> Tensor:
        y, step, params = done
        ctx.call = step, params
        ctx.save_for_backward(y if step.from_output else x)
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        step, params = ctx.call
        (x,) = ctx.saved_tensors
        if not (is_grad_enabled() or is_transformed() or is_watched()):
            if (launch := step.backward) and (results := launch(grad, x, *params)):
                return results[0], None
            launch = step.backward = devices.find(step.pullback, (grad, x, *params))
            if launch and (results := launch(grad, x, *params)):
                return results[0], None
        program, axis, split, _ = step.pullback
        if split is None:
            return autograd.apply(program, (grad, x, *params), axis)[0], None
        halves = list(autograd.apply(program, (grad, *split.halves(x), *params), None))
        return torch.cat(halves if split.gate_first else halves[::-1], split.axis), None


_apply = internals.bare_apply(Nonlin)
internals.call_backward_directly(Nonlin)
