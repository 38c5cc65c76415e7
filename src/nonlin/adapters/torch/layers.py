"""Dense layers on tensors, with autograd. Higher orders and transforms go through PyTorch's own products."""

import functools
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, get_num_threads, is_autocast_enabled, is_grad_enabled
from torch.autograd import Function

from nonlin.adapters.layers.composition import Kept
from nonlin.adapters.layers.kernels import KernelLayers
from nonlin.adapters.numpy.layers import dense_array
from nonlin.adapters.torch import cpu, internals
from nonlin.adapters.torch.devices import is_ordinary, kernels_for
from nonlin.adapters.torch.internals import is_transformed, is_watched
from nonlin.adapters.torch.launch import layout_of
from nonlin.adapters.torch.operands import FLOATS, PLAIN, RESHAPING, layouts, name_of
from nonlin.backends.cpu.layers.rules import SMALL, accelerate_is_quicker, matrix_units_are_quicker
from nonlin.backends.cpu.layers.task import Task
from nonlin.backends.cpu.scheduling import Schedule
from nonlin.backends.cpu.targets import Target
from nonlin.backends.layouts import Layout
from nonlin.backends.planner import Launch, Plan
from nonlin.graph.chain import Chain


def _needs_gradient(operands: Sequence[Any]) -> bool:
    if is_grad_enabled():
        for a in operands:
            if getattr(a, "requires_grad", False):
                return True
    return False


def _common_type(tensors: Sequence[Tensor]) -> torch.dtype:
    floats = {a.dtype for a in tensors if a.is_floating_point()} or {torch.get_default_dtype()}
    return functools.reduce(torch.promote_types, floats)


def uses_matrix_units(dtype: str, rows: int) -> bool:
    """Whether PyTorch's product does. It then beats nonlin's, except in a small network."""
    return matrix_units_are_quicker(dtype, rows) and internals.onednn_multiplies(dtype)


class TensorLayers(KernelLayers):
    reshaping = RESHAPING

    def converted(self, chain: Chain, operands: Sequence[Any]) -> list[Any]:
        operands, tensors = list(operands), [a for i in chain.arrays if isinstance(a := operands[i], Tensor)]
        if any(a.is_complex() or a.is_quantized for a in tensors):
            raise TypeError("a layer takes real tensors, and not complex or quantised ones")
        device = next(a.device for a in operands if isinstance(a, Tensor))
        # Copies, since PyTorch takes no array that is read-only or has negative strides.
        others = {
            index: torch.from_numpy(dense_array(chain, index, operands[index]).copy())
            for index in chain.arrays
            if not isinstance(operands[index], Tensor)
        }
        dtype = _common_type(tensors or [*others.values()])
        for index, tensor in others.items():
            operands[index] = tensor.to(device, dtype)
        if operands[0].dtype is not dtype:
            operands[0] = operands[0].to(dtype)
        return operands

    def product(self, x: Any, weight: Any, bias: Any) -> Any:
        return torch.nn.functional.linear(
            x, self.cast(weight, x), None if bias is None else self.cast(bias, x)
        )

    def cast(self, array: Any, like: Any) -> Any:
        if not isinstance(array, Tensor):
            return torch.from_numpy(np.array(array)).to(like.device, like.dtype)
        # Under autocast, a float keeps the dtype that PyTorch has chosen for it.
        is_settled = array.dtype is like.dtype or (
            array.is_floating_point() and _is_autocast(like) and array.dtype is not torch.float64
        )
        return array if is_settled else array.to(like.dtype)

    def is_by_column(self, weight: Any) -> bool:
        return bool(weight.layout is torch.strided and weight.stride(0) < weight.stride(1))

    def empty(self, shape: Sequence[int], like: Any) -> Any:
        return torch.empty(shape, dtype=like.dtype, device=like.device)

    def quick_key(self, task: Task, operands: Sequence[Any]) -> Hashable | None:
        x, weight = operands[:2]
        if type(x) not in PLAIN or type(weight) not in PLAIN or not x.is_cpu or x.is_nested:
            return None
        if is_transformed() or is_watched() or is_autocast_enabled("cpu") or _needs_gradient(operands):
            return None
        return task, x.numel(), weight.shape, get_num_threads()

    def layouts(self, chain: Chain, operands: Sequence[Any]) -> tuple[tuple[Layout | None, ...], str] | None:
        if layouts(operands) is None or kernels_for(operands[0].device) is not cpu:
            return None
        if not all(
            index not in chain.arrays if type(a) is float else a.is_cpu and a.dtype in FLOATS
            for index, a in enumerate(operands)
        ):
            return None
        found = tuple([None if type(a) is float else layout_of(a) for a in operands])
        return found, name_of(_common_type([operands[index] for index in chain.arrays]))

    def launcher(self, plan: Plan[Schedule], layouts: Sequence[Layout | None], target: Target) -> Launch:
        return cpu.launch_of(plan, layouts, target, plan.schedule.is_worth_sharing)

    def threads(self) -> int:
        return get_num_threads()

    def has_quicker_product(self, dtype: str, rows: int, weights: int) -> bool:
        return (weights > SMALL and uses_matrix_units(dtype, rows)) or accelerate_is_quicker(dtype, weights)

    def value(self, chain: Chain, operands: Sequence[Any]) -> Any:
        is_simple = _needs_gradient(operands) and not chain.is_random and not is_autocast_enabled("cpu")
        if (
            is_simple
            and is_ordinary(operands[0])
            and all(type(a) is float or type(a) in PLAIN for a in operands)
        ):
            return _apply(chain, *operands)
        return super().value(chain, operands)


def _is_autocast(like: Tensor) -> bool:
    kind = like.device.type
    return torch.amp.is_autocast_available(kind) and is_autocast_enabled(kind)


LAYERS = TensorLayers()


class NonlinLayers(Function):
    """Keeps each layer's sums, and computes its activation again in backward."""

    @staticmethod
    def forward(ctx: Any, chain: Chain, *operands: Any) -> Tensor:
        _, y, kept = LAYERS.forward(chain, operands)
        if not kept.is_tape:
            y = y.detach()  # If it stayed a view, autograd would refuse to let it be changed in place.
        tensors = [None if type(a) is float else a for a in operands]
        if chain.is_linear:  # Its tape is empty, and x is needed only for the weight's gradient.
            kept, tensors[0] = Kept(()), tensors[0] if ctx.needs_input_grad[2] else None
        ctx.save_for_backward(*tensors, *kept.arrays)
        ctx.call = chain, kept.is_tape, [a if type(a) is float else None for a in operands]
        return y  # type: ignore[no-any-return]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (chain, is_tape, numbers), saved, needed = ctx.call, ctx.saved_tensors, ctx.needs_input_grad[1:]
        operands = [number if a is None else a for a, number in zip(saved, numbers, strict=False)]
        kept, wanted = (
            Kept(saved[len(numbers) :], is_tape),
            tuple([i for i, flag in enumerate(needed) if flag]),
        )
        if operands[0] is not None and operands[0].dtype is not grad.dtype:
            operands[0] = operands[0].to(grad.dtype)
        if is_grad_enabled() and not chain.is_linear:  # Autograd must see how the sums came about.
            kept = LAYERS.forward(chain, operands)[2]
        found = iter(LAYERS.gradients(chain, operands, kept, grad.to_dense(), wanted))
        return None, *[next(found) if flag else None for flag in needed]


_apply = internals.bare_apply(NonlinLayers)
