"""The PyTorch adapter."""

import functools
import numbers
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from nonlin.dispatch import DIRECT
from nonlin.graph.program import Program
from nonlin.shapes import half_length
from nonlin.torch import autograd, shortcut
from nonlin.torch.internals import is_exporting, is_tracing, is_transformed, ragged_axis
from nonlin.torch.operands import (
    FLOATS,
    PLAIN,
    Split,
    check_dense,
    check_out,
    check_shapes,
    common_type,
    compute_type,
    converted,
)

DIRECT.update(dict.fromkeys(PLAIN, shortcut.call))


def evaluate(
    program: Program, inputs: Sequence[Any], params: Sequence[Any], axis: int | None, out: Any
) -> Any:
    arguments = (*inputs, *params)
    if out is not None:
        return _write(out, program, arguments, axis)
    results = None if program.summed_to else autograd.quickly(program, arguments, axis)
    if results is None:
        results = _checked_results(program, arguments, axis)
    elif axis is not None and program.reduced[0]:
        return results[0].squeeze(axis)
    return results[0] if len(results) == 1 else tuple(results)


def _checked_results(program: Program, arguments: Sequence[Any], axis: int | None) -> Sequence[Tensor]:
    operands: list[Any] = converted(program, arguments)
    subject = program.operands.index(program.subject)
    x = operands[subject]
    if x.is_nested:
        return _by_component(program, operands, axis)
    if any(isinstance(a, Tensor) and a.is_nested for a in operands):
        raise TypeError(f"another argument may be a nested tensor only if {program.subject.value} is one")
    if axis is not None and not x.ndim:  # As in PyTorch, a single number is a row of one.
        operands[subject] = x.unsqueeze(0)
        return [y.squeeze() for y in _checked_results(program, operands, axis)]
    check_shapes(program, operands, axis)
    for index, leaf in enumerate(program.inputs):
        if leaf in program.row_inputs and axis is not None:
            padding = (None,) * (x.ndim - 1 - operands[index].ndim)
            operands[index] = operands[index][(*padding, ...)].unsqueeze(axis)
    dtype = common_type(program, operands)
    results = autograd.apply(_with_row_axis(program) if program.row_inputs else program, operands, axis)
    if axis is not None and program.reduced[0]:
        return [results[0].squeeze(axis)]
    return [y if y.dtype is dtype else y.to(dtype) for y in results]


def _by_component(program: Program, operands: Sequence[Any], axis: int | None) -> Sequence[Tensor]:
    """For nested tensors, which have no shape to broadcast by."""
    x = operands[program.operands.index(program.subject)]
    if axis is not None and axis % x.ndim == 0:
        raise ValueError("a nested tensor's first axis cannot be a row")
    if program.summed_to:
        raise TypeError("nested tensors get their gradients from autograd only, not through wrt=")
    inner = None if axis is None else axis % x.ndim - 1
    nested = [isinstance(a, Tensor) and a.is_nested for a in operands]
    if x.layout is torch.jagged and inner in (None, x.ndim - 2) and ragged_axis(x) == 1 and x.ndim > 2:
        # Keeping the offsets lets the result be added to the input.
        flat = [a.values() if flag else a for a, flag in zip(operands, nested, strict=True)]
        results = _checked_results(program, flat, inner)
        return [torch.nested.nested_tensor_from_jagged(y, x.offsets(), x.lengths()) for y in results]
    parts = [a.unbind() if flag else [a] * x.size(0) for a, flag in zip(operands, nested, strict=True)]
    pieces = [_checked_results(program, piece, inner) for piece in zip(*parts, strict=True)]
    return [torch.nested.as_nested_tensor(list(ys), layout=x.layout) for ys in zip(*pieces, strict=True)]


@functools.lru_cache(maxsize=1024)
def _with_row_axis(program: Program) -> Program:
    return replace(program, row_inputs=frozenset())


def _write(out: Any, program: Program, arguments: Sequence[Any], axis: int | None) -> Any:
    if out is arguments[0] and autograd.in_place(program, arguments, axis):
        return out
    if isinstance(out, Tensor) and (torch.is_grad_enabled() or is_transformed()):
        check_dense("out", out)
        # Backward needs the values that are about to be overwritten.
        arguments = [a.clone() if a is out else a for a in arguments]
    (result,) = _checked_results(program, arguments, axis)
    check_out(out, result)
    return out.copy_(result)


def uniform(like: Any, rng: Any) -> Tensor:
    check_dense("x", like)
    dtype = compute_type(like.dtype)
    if rng is None:
        return torch.rand_like(like, dtype=dtype, memory_format=torch.contiguous_format)
    if isinstance(rng, numbers.Integral) and not isinstance(rng, bool):
        rng = torch.Generator(like.device).manual_seed(int(rng))
    if not isinstance(rng, torch.Generator):
        raise TypeError(f"rng must be a seed or a torch.Generator, not {rng!r}")
    return torch.rand(like.shape, generator=rng, dtype=dtype, device=like.device)


def halves(x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    check_dense("x", x)
    if x.is_nested and x.layout is torch.strided:
        raise TypeError("a gated unit takes a nested tensor only with layout=torch.jagged")
    if not is_tracing():
        half_length(x.shape, axis)
        return Split(axis, True).halves(x)
    with warnings.catch_warnings(action="ignore"):  # The check is not meant to become part of a trace.
        half_length(tuple(map(int, x.shape)), axis)
    first, second = x.chunk(2, axis)  # Converters know this, and may not know arithmetic on sizes.
    return first, second


def evaluate_joined(
    program: Program, inputs: Sequence[Any], params: Sequence[Any], axis: int, out: Any
) -> Tensor:
    joined = torch.cat(evaluate(program, inputs, params, None, None), axis)
    if out is None:
        return joined
    check_out(out, joined)
    return out.copy_(joined)  # type: ignore[no-any-return]


def evaluate_unit(program: Program, x: Any, params: Sequence[Any], axis: int, gate_first: bool) -> Any:
    """A gated unit of x, or None to have it taken by halves."""
    if program.name == "glu" and is_exporting():
        check_dense("x", x)
        return torch.nn.functional.glu(x, axis) if x.dtype in FLOATS else None
    return shortcut.call(program, x, params, None, tuple.__new__(Split, (axis, gate_first)))
