"""Makes any program differentiable: its derivatives are programs, and run in the same way."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch.autograd import Function

from nonlin.adapters.axes import with_row_axis
from nonlin.adapters.torch import devices, internals, portable, standard
from nonlin.adapters.torch.internals import is_tracing, is_transformed, shares_storage
from nonlin.adapters.torch.operands import PLAIN, RESHAPING, TensorOrNumber, check_dense, halves_of
from nonlin.backends.planner import Halves
from nonlin.graph.adjoint import follows_from_output, leak, pullback, pushforward, taylor_polynomial
from nonlin.graph.program import Program


def quickly(
    program: Program, operands: Sequence[Any], axis: int | None, halves: Halves | None = None
) -> Sequence[Tensor] | None:
    """The results, if a kernel can take the arguments unchecked and unconverted."""
    if is_transformed() or (results := devices.launched(program, operands, axis, halves)) is None:
        return None
    if is_grad_enabled():
        for a in operands:
            if type(a) is not float and a.requires_grad:
                return _apply_kernel((program, axis, halves, results), *operands)  # type: ignore[no-any-return]
    return results


def apply(program: Program, operands: Sequence[TensorOrNumber], axis: int | None) -> Sequence[Tensor]:
    """The results for checked operands."""
    if results := quickly(program, operands, axis):
        return results
    if axis is not None and not program.keepdims:
        return with_row_axis(RESHAPING, apply, program, operands, axis)
    if internals.is_exporting():
        return _exported(program, operands, axis)
    try:
        return _Transformable.apply(program, axis, *operands)  # type: ignore[no-any-return, no-untyped-call]
    except RuntimeError as error:
        if "Functionalize rule" not in str(error):  # torch.func.functionalize takes no Function.
            raise
    return _with_carried_gradient(program, operands, axis)


def _exported(program: Program, operands: Sequence[TensorOrNumber], axis: int | None) -> list[Tensor]:
    """For a graph that will run without nonlin, and so can hold no Function."""
    if (result := standard.run(program, operands, axis)) is not None:
        return [result]
    # torch.jit.trace checks its graph by tracing again without gradients, so that must change nothing.
    if torch.onnx.is_in_onnx_export() or not (is_tracing() or is_grad_enabled()):
        return portable.run(program, operands, axis)
    return _with_carried_gradient(program, operands, axis)


def _with_carried_gradient(
    program: Program, operands: Sequence[TensorOrNumber], axis: int | None
) -> list[Tensor]:
    """Bare operations, whose own gradients would be wrong at every tie.

    So they are detached, and a change of zero goes through the Taylor polynomial to carry the derivatives.
    """
    perturbed = tuple(i for i, a in enumerate(operands) if isinstance(a, Tensor) and a.is_floating_point())
    tensors: list[Any] = [operands[index] for index in perturbed]
    changes = [torch.where(a.abs() < math.inf, a - a.detach(), 0.0) for a in tensors]
    polynomial, is_exact = taylor_polynomial(program, perturbed)
    if not is_exact:
        # This term and its first two derivatives are 0. It makes a higher one NaN, and not silently wrong.
        changes = [change + change.abs() ** 2.5 for change in changes]
    fixed = [a.detach() if isinstance(a, Tensor) else a for a in operands]
    results = portable.run(polynomial, [*changes, *fixed], axis)
    for index, (own, original) in enumerate(zip(polynomial.results, program.results, strict=True)):
        if own.node is original.node:  # A step has the gradient zero, which is not the same as having none.
            results[index] = results[index] + 0 * changes[0].sum()
    return results


def _save(ctx: Any, call: tuple[Any, ...], *operands: Any) -> tuple[Tensor, ...]:
    """Keeps what `backward` needs, and gives the call's results."""
    program, axis, halves, results = call
    tensors: Any = operands
    numbers: list[tuple[int, float]] = []  # Each with its position among the operands.
    if len(operands) > 1:
        tensors = []
        for a in operands:
            if type(a) is float:
                numbers.append((len(tensors) + len(numbers), a))
            else:
                tensors.append(a)
    if from_output := follows_from_output(program, results[0].itemsize == 2):
        tensors = results[0], *tensors[1:]
    ctx.save_for_backward(*tensors)
    ctx.call = program, axis, halves, from_output, numbers
    return results  # type: ignore[no-any-return]


def _restored(ctx: Any, before: Sequence[Tensor]) -> list[Any]:
    """The tensors in `before`, and then the saved operands with the numbers back in their places."""
    operands = [*before, *ctx.saved_tensors]
    for index, number in ctx.call[-1]:
        operands.insert(len(before) + index, number)
    return operands


def _gradients(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
    """The `backward` of a Function whose last arguments are the operands."""
    program, axis, halves, from_output, numbers = ctx.call
    backward, choose = _pullback(program, ctx.needs_input_grad, from_output, halves)
    operands = _restored(ctx, grads) if numbers else grads + ctx.saved_tensors
    # A bare kernel cannot be differentiated again. For a gated unit it writes both halves of one gradient.
    if (
        is_grad_enabled()
        or is_transformed()
        or not (found := devices.launched(backward, operands, axis, halves))
    ):
        found = tuple(
            [_joined_gradient(backward, operands, halves)] if halves else apply(backward, operands, axis)
        )
    return choose(found + (None,))  # noqa: RUF005


@functools.lru_cache(maxsize=1024)
def _pullback(
    program: Program, needed: tuple[bool, ...], from_output: bool, halves: Halves | None
) -> tuple[Program, Callable[[tuple[Any, ...]], tuple[Any, ...]]]:
    """The program for the gradients that are needed, and what orders them, with None for the rest."""
    before = len(needed) - len(program.operands)
    wanted = tuple(index - before for index, flag in enumerate(needed) if flag)
    wanted = (0, 1) if halves and not halves.of_result else wanted
    positions = [sum(needed[:index]) if flag else -1 for index, flag in enumerate(needed)]
    return pullback(program, wanted, from_output), operator.itemgetter(*positions)


def _joined_gradient(program: Program, operands: Sequence[Any], halves: Halves) -> Tensor:
    """For an x that is two halves, or whose result is."""
    grad, x, *params = operands
    if halves.of_result:
        return apply(program, (*halves_of(grad, halves), x, *params), None)[0]
    pair = list(apply(program, (grad, *halves_of(x, halves), *params), None))
    return torch.cat(pair if halves.gate_first else pair[::-1], halves.axis)


class NonlinKernel(Function):
    """A kernel, under reverse mode alone."""

    forward = staticmethod(_save)
    backward = staticmethod(_gradients)


class NonlinInPlace(Function):
    """Overwrites x, which autograd wants as the first argument. `kept` is x itself or a copy of it."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, call: tuple[Any, ...]) -> Tensor:
        program, params, kept = call
        ctx.mark_dirty(x)
        _save(ctx, (program, None, None, (x,)), kept, *params)
        return x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        program, _, _, from_output, _ = ctx.call
        return apply(pullback(program, (0,), from_output), _restored(ctx, [grad]), None)[0], None


def in_place(program: Program, operands: Sequence[Any]) -> bool:
    """Overwrite x, the first operand, with no copy. Returns False, having done nothing, if it cannot."""
    x, *params = operands
    if is_transformed() or len(program.results) > 1 or len(program.inputs) > 1:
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
    if devices.launched(program, (*operands, x), None, in_place=True) is None:
        return False
    if kept is None:
        torch.autograd.graph.increment_version(x)
    else:
        NonlinInPlace.apply(x, (program, params, kept))  # type: ignore[no-untyped-call]
    return True


def _kept_for_backward(program: Program, x: Tensor, params: Sequence[TensorOrNumber]) -> Tensor:
    """x itself if the result will do as well, and otherwise a copy."""
    slope = dict[Any, Any](zip(program.leaves[1:], params, strict=True)).get(leak(program))
    if follows_from_output(program, x.itemsize == 2) or (type(slope) is float and slope >= 0):
        return x
    check_dense("x", x)
    return x.clone()


_apply_kernel = internals.bare_apply(NonlinKernel)


class _Transformable(Function):
    """Every other case: forward mode, torch.func, tracers, and tensors that have no kernel."""

    @staticmethod
    def forward(program: Program, axis: int | None, *operands: TensorOrNumber) -> tuple[Tensor, ...]:
        return tuple(devices.run(program, operands, axis))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        program, axis, *operands = inputs
        _save(ctx, (program, axis, None, output), *operands)
        ctx.save_for_forward(*(a for a in operands if isinstance(a, Tensor)))

    backward = staticmethod(_gradients)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> tuple[Tensor, ...]:
        # An outer forward mode sees only Functions here, so no tensor may be touched outside one.
        (program, axis), given = ctx.call[:2], tangents[2:]
        perturbed = tuple(
            i for i, o in enumerate(program.operands) if o.has_gradient and given[i] is not None
        )
        return tuple(
            apply(pushforward(program, perturbed), _restored(ctx, [given[i] for i in perturbed]), axis)
        )

    @staticmethod
    def vmap(
        info: Any, in_dims: tuple[int | None, ...], program: Program, axis: int | None, *operands: Any
    ) -> tuple[tuple[Tensor, ...], int]:
        """The batch becomes a first axis, so that one kernel call serves all of it."""
        dims = dict(zip(program.operands, in_dims[2:], strict=True))
        given = dict(zip(program.operands, operands, strict=True))
        ranks = {
            operand: a.ndim - (dims[operand] is not None)
            for operand, a in given.items()
            if isinstance(a, Tensor)
        }
        rank = max(ranks.values())
        with internals.forward_mode_enabled(True):
            for operand, own in ranks.items():
                a = given[operand]
                if dims[operand] is not None:
                    a = a.movedim(dims[operand], 0)
                elif operand.leaf is program.x or any(r.gradient_of == operand for r in program.results):
                    a = a.expand(info.batch_size, *a.shape)
                else:
                    continue
                given[operand] = a.unflatten(0, (info.batch_size,) + (1,) * (rank - own))
            shifted = None if axis is None else axis % rank + 1
            results = list(apply(program, list(given.values()), shifted))
            for index, result in enumerate(program.results):
                if result.gradient_of:
                    results[index] = results[index].flatten(0, rank - ranks.get(result.gradient_of, 0))
        return tuple(results), 0
