"""Makes any program differentiable: its derivatives are programs, and run in the same way."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch.autograd import Function

from nonlin.graph.adjoint import follows_from_output, leak, plain_pushforward, pullback, pushforward
from nonlin.graph.program import Program
from nonlin.torch import devices, internals, portable, standard
from nonlin.torch.internals import is_tracing, is_transformed, shares_storage
from nonlin.torch.operands import PLAIN, Operand, check_dense


def quickly(program: Program, operands: Sequence[Any], axis: int | None) -> Sequence[Tensor] | None:
    """The results, if a kernel can take the arguments unchecked and unconverted."""
    if is_transformed() or (results := devices.launched(program, operands, axis)) is None:
        return None
    if is_grad_enabled():
        for a in operands:
            if type(a) is not float and a.requires_grad:
                return _apply_kernel((program, axis, results), *operands)  # type: ignore[no-any-return]
    return results


def apply(program: Program, operands: Sequence[Operand], axis: int | None) -> Sequence[Tensor]:
    """The results for checked operands. One that has a value for each row keeps its axis."""
    if results := quickly(program, operands, axis):
        return results
    if internals.is_exporting():
        return _exported(program, operands, axis)
    try:
        return _Transformable.apply(program, axis, *operands)  # type: ignore[no-any-return, no-untyped-call]
    except RuntimeError as error:
        if "Functionalize rule" not in str(error):  # torch.func.functionalize takes no Function.
            raise
    return _with_carried_gradient(program, operands, axis)


def _exported(program: Program, operands: Sequence[Operand], axis: int | None) -> list[Tensor]:
    """For a graph that will run without nonlin, and so can hold no Function."""
    if (result := standard.run(program, operands, axis)) is not None:
        return [result]
    # torch.jit.trace checks its graph by tracing again without gradients, so that must change nothing.
    if torch.onnx.is_in_onnx_export() or not (is_tracing() or is_grad_enabled()):
        return portable.run(program, operands, axis)
    return _with_carried_gradient(program, operands, axis)


def _with_carried_gradient(program: Program, operands: Sequence[Operand], axis: int | None) -> list[Tensor]:
    """Bare operations, whose own gradients would be wrong at every tie.

    So they are detached, and a change of zero goes through the pushforward to carry the gradient.
    """
    moving = [a for a in operands if isinstance(a, Tensor) and a.is_floating_point()]
    changes = [torch.where(a.abs() < math.inf, a - a.detach(), 0.0) for a in moving]
    flags = tuple(any(a is b for b in moving) for a in operands)
    forward = plain_pushforward(program, flags)
    if any(output.varies for output in pushforward(forward, (False,) * len(moving) + flags).outputs):
        # The second derivative is not carried. This term is 0 with slope 0, and makes it NaN in place of 0.
        changes = [change + change.abs() ** 1.5 for change in changes]
    fixed = [a.detach() if isinstance(a, Tensor) else a for a in operands]
    zeros = portable.run(forward, [*changes, *fixed], axis)
    for index, change in enumerate(forward.outputs):
        if not change.varies:  # A step has the gradient zero, which is not the same as having none.
            zeros[index] = 0 * changes[0].sum()
    values = portable.run(program, fixed, axis)
    return [value + zero for value, zero in zip(values, zeros, strict=True)]


def _save(ctx: Any, program: Program, axis: int | None, operands: Sequence[Any], result: Tensor) -> None:
    from_output = follows_from_output(program, result.itemsize == 2)
    if from_output:
        operands = (result, *operands[1:])
    tensors, numbers = [], []
    for index, a in enumerate(operands):
        if type(a) is float:
            numbers.append((index, a))
        else:
            tensors.append(a)
    ctx.save_for_backward(*tensors)
    ctx.call = program, axis, numbers, from_output


def _restored(ctx: Any) -> list[Any]:
    operands = list(ctx.saved_tensors)
    for index, number in ctx.call[2]:
        operands.insert(index, number)
    return operands


def _gradients(ctx: Any, grads: Sequence[Tensor], before: int) -> tuple[Tensor | None, ...]:
    """For a Function that takes `before` other arguments, then the operands."""
    program, axis, _, from_output = ctx.call
    wanted = ctx.needs_input_grad[before:]
    results = apply(pullback(program, wanted, from_output), [*grads, *_restored(ctx)], axis)
    if len(wanted) == len(results):
        return (None,) * before + tuple(results)
    remaining = iter(results)
    return tuple([next(remaining) if flag else None for flag in ctx.needs_input_grad])


class NonlinKernel(Function):
    """A kernel, under reverse mode alone."""

    @staticmethod
    def forward(ctx: Any, call: tuple[Any, ...], *operands: Any) -> tuple[Tensor, ...]:
        program, axis, results = call
        _save(ctx, program, axis, operands, results[0])
        return results  # type: ignore[no-any-return]

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        return _gradients(ctx, grads, 1)


class NonlinInPlace(Function):
    """Overwrites x, which autograd wants as the first argument. `kept` is x itself or a copy of it."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, call: tuple[Any, ...]) -> Tensor:
        program, params, kept = call
        ctx.mark_dirty(x)
        _save(ctx, program, None, (kept, *params), x)
        return x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        program, _, _, from_output = ctx.call
        wanted = (True,) + (False,) * len(program.params)
        return apply(pullback(program, wanted, from_output), [grad, *_restored(ctx)], None)[0], None


def in_place(program: Program, operands: Sequence[Any], axis: int | None) -> bool:
    """Overwrite x, the first operand, with no copy. Returns False, having done nothing, if it cannot."""
    x, *params = operands
    if is_transformed() or program.reduced != (False,) or len(program.inputs) > 1 or program.rowwise:
        return False
    if type(x) not in PLAIN or (x.is_inference() and not torch.is_inference_mode_enabled()):
        return False
    tracked = is_grad_enabled()
    for a in params:
        if type(a) is not float and (
            type(a) not in PLAIN or (tracked and a.requires_grad) or shares_storage(a, x)
        ):
            return False
    kept = None
    if tracked and x.requires_grad:
        if not internals.may_overwrite(x):  # Autograd would refuse only after x's values were lost.
            return False
        kept = _kept_for_backward(program, x, params)
    if devices.launched(program, operands, axis, True) is None:
        return False
    if kept is None:
        torch.autograd.graph.increment_version(x)
    else:
        NonlinInPlace.apply(x, (program, params, kept))  # type: ignore[no-untyped-call]
    return True


def _kept_for_backward(program: Program, x: Tensor, params: Sequence[Operand]) -> Tensor:
    """x itself if the result will do as well, and otherwise a copy."""
    slope = dict[Any, Any](zip(program.params, params, strict=True)).get(leak(program))
    if follows_from_output(program, x.itemsize == 2) or (type(slope) is float and slope >= 0):
        return x
    check_dense("x", x)
    return x.clone()


_apply_kernel = internals.bare_apply(NonlinKernel)


class _Transformable(Function):
    """Every other case: forward mode, torch.func, tracers, and tensors that have no kernel."""

    @staticmethod
    def forward(program: Program, axis: int | None, *operands: Operand) -> tuple[Tensor, ...]:
        return tuple(devices.run(program, operands, axis))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        program, axis, *operands = inputs
        _save(ctx, program, axis, operands, output[0])
        ctx.save_for_forward(*(a for a in operands if isinstance(a, Tensor)))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        return _gradients(ctx, grads, 2)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> tuple[Tensor, ...]:
        # An outer forward mode sees only Functions here, so no tensor may be touched outside one.
        program, axis, _, _ = ctx.call
        moving = tuple(
            change is not None and leaf.op != "mask"
            for change, leaf in zip(tangents[2:], program.operands, strict=True)
        )
        changes = [change for change, flag in zip(tangents[2:], moving, strict=True) if flag]
        return tuple(apply(pushforward(program, moving), [*changes, *_restored(ctx)], axis))

    @staticmethod
    def vmap(
        info: Any, in_dims: tuple[int | None, ...], program: Program, axis: int | None, *operands: Any
    ) -> tuple[tuple[Tensor, ...], int]:
        """The batch becomes a first axis, so that one kernel call serves all of it."""
        dims = dict(zip(program.operands, in_dims[2:], strict=True))
        given = dict(zip(program.operands, operands, strict=True))
        ranks = {
            leaf: a.ndim - (dims[leaf] is not None) for leaf, a in given.items() if isinstance(a, Tensor)
        }
        rank = max(ranks.values())
        with internals.forward_mode_enabled(True):
            for leaf, own in ranks.items():
                a = given[leaf]
                if dims[leaf] is not None:
                    a = a.movedim(dims[leaf], 0)
                elif leaf is program.subject or leaf in program.summed_to.values():
                    a = a.expand(info.batch_size, *a.shape)
                else:
                    continue
                given[leaf] = a.unflatten(0, (info.batch_size,) + (1,) * (rank - own))
            shifted = None if axis is None else axis % rank + 1
            results = list(apply(program, list(given.values()), shifted))
            for index, leaf in program.summed_to.items():
                results[index] = results[index].flatten(0, rank - ranks.get(leaf, 0))
        return tuple(results), 0
