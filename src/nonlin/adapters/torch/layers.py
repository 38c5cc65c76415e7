"""Network graphs on tensors, with autograd. Higher orders and transforms use PyTorch's own products."""

import functools
import itertools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, get_num_threads, is_autocast_enabled, is_grad_enabled, strided
from torch.autograd import Function
from torch.compiler import is_compiling

from nonlin.adapters.layers.interpretation import Arrays
from nonlin.adapters.layers.routing import KernelLayers, Layouts
from nonlin.adapters.numpy.layers import dense_array
from nonlin.adapters.torch import cpu, internals
from nonlin.adapters.torch.devices import is_dense_on_cpu, kernels_for
from nonlin.adapters.torch.internals import is_transformed, is_watched
from nonlin.adapters.torch.operands import PLAIN, RESHAPING, check_dense, is_autocast, layout_of, name_of
from nonlin.backends.cpu.layers import rivals
from nonlin.backends.cpu.layers.rules import Size
from nonlin.backends.cpu.layers.tape import TAPE
from nonlin.backends.cpu.scheduling import Schedule
from nonlin.backends.cpu.targets import Target
from nonlin.backends.launches import Launch
from nonlin.backends.planner import Plan
from nonlin.graph.network.adjoint import Passes, passes
from nonlin.graph.network.graph import NetworkGraph
from nonlin.graph.nodes import Node

_PLAIN_OR_NUMBER = PLAIN | {float}


def _needs_gradient(operands: Sequence[Any]) -> bool:
    if is_grad_enabled():
        for a in operands:
            if getattr(a, "requires_grad", False):
                return True
    return False


def _common_type(tensors: Sequence[Tensor]) -> torch.dtype:
    floats = {a.dtype for a in tensors if a.is_floating_point()} or {torch.get_default_dtype()}
    return functools.reduce(torch.promote_types, floats)


def has_quick_16_bit_product(dtype: str) -> bool:
    return rivals.has_matrix_instructions(dtype) and internals.onednn_multiplies(dtype)


def has_half_rate_product(target: Target) -> bool:
    """MKL uses only half of each vector on AMD's processors with AVX-512."""
    return rivals.is_amd_with_avx512(target) and torch.backends.mkl.is_available()


class TensorLayers(KernelLayers):
    reshaping = RESHAPING

    def converted(self, graph: NetworkGraph, operands: Arrays) -> list[Any]:
        operands, tensors = list(operands), [a for i in graph.arrays if isinstance(a := operands[i], Tensor)]
        if any(a.is_complex() or a.is_quantized for a in tensors):
            raise TypeError("a layer takes real tensors, and not complex or quantised ones")
        for a in tensors:
            if a.layout is strided:
                check_dense("an array", a)  # PyTorch's product would crash on storage that has been freed.
        device = next(a.device for a in operands if isinstance(a, Tensor))
        # Copies, since PyTorch takes no array that is read-only or has negative strides.
        others = {
            index: torch.from_numpy(dense_array(graph, index, operands[index]).copy())
            for index in graph.arrays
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
            array.is_floating_point() and is_autocast(like) and array.dtype is not torch.float64
        )
        return array if is_settled else array.to(like.dtype)

    def is_by_column(self, weight: Any) -> bool:
        return bool(weight.layout is torch.strided and weight.stride(0) < weight.stride(1))

    def empty(self, shape: Sequence[int], like: Any) -> Any:
        return torch.empty(shape, dtype=like.dtype, device=like.device)

    def concatenated(self, batches: Sequence[Any]) -> Any:
        return torch.cat(list(batches), -1)

    def columns(self, matrix: Any, indices: Sequence[int]) -> Arrays:
        """Autograd takes one step for all of `unbind`, but one for each column that is picked."""
        return matrix.unbind(1) if 0 < len(indices) == matrix.shape[1] else super().columns(matrix, indices)

    def snapshot(self, operand: Any) -> Any:
        return operand.clone() if isinstance(operand, Tensor) else super().snapshot(operand)

    def evenly_spaced(self, batch: Any) -> Any:
        return batch if batch.ndim <= 2 or batch.is_contiguous() else super().evenly_spaced(batch)

    def quick_key(self, graph: NetworkGraph, operands: Arrays) -> Hashable | None:
        x, weight = operands[:2]
        if type(x) not in PLAIN or type(weight) not in PLAIN or not x.is_cpu or x.is_nested:
            return None
        if is_transformed() or is_watched() or is_autocast_enabled("cpu") or _needs_gradient(operands):
            return None
        return graph, x.numel(), weight.shape, get_num_threads()

    def layouts(self, graph: NetworkGraph, operands: Arrays) -> tuple[Layouts, str] | None:
        """Its launch checks the rest, such as whether each tensor has memory of its own."""
        for index, a in enumerate(operands):
            is_tape = index >= len(graph.operands) and a.dtype is getattr(torch, TAPE)
            if not (is_dense_on_cpu(a) or is_tape or (type(a) is float and index in graph.parameters)):
                return None
        if kernels_for(operands[0].device) is not cpu:
            return None
        found = tuple([None if type(a) is float else layout_of(a) for a in operands])
        return found, name_of(_common_type([operands[index] for index in graph.arrays]))

    def launcher(self, plan: Plan[Schedule], layouts: Layouts, target: Target) -> Launch:
        return cpu.launch_of(plan, layouts, target, plan.schedule.is_worth_sharing)

    def threads(self) -> int:
        return get_num_threads()

    def is_quicker_itself(self, target: Target, dtype: str, size: Size, rows: int) -> bool:
        if dtype in ("float32", "float64"):
            return not rivals.beats_library(target, size, rows, has_half_rate_product(target))
        is_special = has_quick_16_bit_product(dtype) and rows >= rivals.ROWS_FOR_MATRIX_INSTRUCTIONS
        return not size.is_small and (is_special or not rivals.is_measured(target))

    def differentiable(self, graph: NetworkGraph, operands: Arrays) -> Arrays:
        """Modes play no part here, since both runs of a checkpoint must save the same tensors."""
        if (
            _needs_gradient(operands)
            and not (is_compiling() or is_transformed() or is_autocast_enabled("cpu"))
            and is_dense_on_cpu(operands[0])
            and _PLAIN_OR_NUMBER.issuperset(map(type, operands))
        ):
            return _apply(graph, self.evenly_spaced(operands[0]), *operands[1:])  # type: ignore[no-any-return]
        return self.run(graph, operands)


LAYERS = TensorLayers()


class _Training(NamedTuple):
    wanted: tuple[Node, ...]
    passes: Passes
    read: tuple[int, ...]  # The positions of the operands whose values the backward pass reads.


@functools.lru_cache(maxsize=1024)
def _training(graph: NetworkGraph, needed: tuple[bool, ...]) -> _Training:
    own = passes(graph, wanted := tuple(itertools.compress(graph.operands, needed)))
    return _Training(
        wanted, own, tuple([i for i, node in enumerate(graph.operands) if node in own.backward.reads])
    )


class NonlinLayers(Function):
    """Keeps each layer's sums, and computes its activation again in backward.

    Like PyTorch's own layers, it saves no bias, and a weight only if a gradient goes back through it. So an
    optimiser may change the others before backward. They are only held, for their shapes and in case the
    forward pass must run again, as it must for a second derivative.
    """

    @staticmethod
    def forward(ctx: Any, graph: NetworkGraph, *operands: Any) -> tuple[Tensor, ...]:
        ctx.wanted, own, read = _training(graph, ctx.needs_input_grad[1:])
        ctx.graph, ctx.x_shape = graph, operands[0].shape
        ctx.set_materialize_grads(False)
        results, count = LAYERS.run(own.forward, operands), len(graph.results)
        ctx.saved = saved = [index for index in read if type(operands[index]) is not float]
        ctx.save_for_backward(*[operands[index] for index in saved], *results[count:])
        held = ctx.held = list(operands)
        for index in saved if own.forward.keeps else (0, *saved):
            held[index] = None
        ctx.passes, ctx.versions = own, own.forward.keeps and internals.versions(held)
        # If a result stayed a view, autograd would refuse to let it be changed in place.
        return tuple([y.detach() for y in results[:count]])

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        own, operands, tensors = ctx.passes, ctx.held.copy(), ctx.saved_tensors
        for index, tensor in zip(ctx.saved, tensors, strict=False):
            operands[index] = tensor
        kept, given = tensors[len(ctx.saved) :], [grad.to_dense() for grad in grads if grad is not None]
        if len(given) < len(grads):
            own = passes(ctx.graph, ctx.wanted, tuple([grad is not None for grad in grads]))
        found: Arrays | None = ()
        if own.wanted:  # For a second derivative, autograd must see how the sums came about.
            found = None if kept and is_grad_enabled() else LAYERS.from_kept(own, operands, kept, given)
        if found is None:
            if internals.versions(ctx.held) != ctx.versions:
                raise RuntimeError(
                    "one of the variables needed for gradient computation has been modified by an inplace "
                    "operation: this backward pass reads the layers' input, weights and biases again"
                )
            found = LAYERS.from_the_start(own, operands, given)
        gradients = dict(zip(own.wanted, found, strict=True))
        if len(found) < len(ctx.wanted):  # A derivative may not depend on every bias, for example.
            shapes = dict(zip(ctx.graph.operands, [ctx.x_shape, *map(np.shape, operands[1:])], strict=True))
            gradients |= {n: operands[1].new_zeros(shapes[n]) for n in ctx.wanted if n not in gradients}
        return None, *map(gradients.get, own.forward.operands)


_apply = internals.bare_apply(NonlinLayers)
