"""The PyTorch adapter."""

import numbers
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from nonlin.adapters.axes import Axes, along_several_axes
from nonlin.adapters.torch import autograd
from nonlin.adapters.torch.internals import is_exporting, is_tracing, is_transformed, is_watched, ragged_axis
from nonlin.adapters.torch.operands import (
    FLOATS,
    PLAIN,
    RESHAPING,
    check_dense,
    check_out,
    check_shapes,
    common_type,
    compute_type,
    converted,
    halves_of,
)
from nonlin.backends.planner import Halves
from nonlin.backends.shapes import half_length, in_groups, ungrouped
from nonlin.graph.program import Program


def evaluate(program: Program, operands: Sequence[Any], axis: Any, out: Any) -> Any:
    if out is not None:
        return _write(out, program, operands, axis)
    plain = not program.has_sums and (axis is None or type(axis) is int)
    results = (plain and autograd.quickly(program, operands, axis)) or _checked_results(
        program, operands, axis
    )
    return results[0] if len(results) == 1 else tuple(results)


def _checked_results(program: Program, arguments: Sequence[Any], axis: Axes | None) -> Sequence[Tensor]:
    operands: list[Any] = converted(program, arguments)
    x = operands[program.subject]
    if not isinstance(axis, int | None):
        if x.is_nested:
            raise TypeError("a nested tensor's rows lie along one axis, so axis must be an integer")
        return along_several_axes(RESHAPING, _checked_results, program, operands, axis)
    if x.is_nested:
        return _by_component(program, operands, axis)
    if any(isinstance(a, Tensor) and a.is_nested for a in operands):
        raise TypeError(f"another argument may be a nested tensor only if {program.x.value} is one")
    if axis is not None and not x.ndim:  # As in PyTorch, a single number is a row of one.
        operands[program.subject] = x.unsqueeze(0)
        return [y.squeeze() for y in _checked_results(program, operands, axis)]
    check_shapes(program, operands, axis)
    dtype = common_type(program, operands)
    results = zip(autograd.apply(program, operands, axis), program.results, strict=True)
    return [y if y.dtype is dtype or result.keeps_compute_type else y.to(dtype) for y, result in results]


def _by_component(program: Program, operands: Sequence[Any], axis: int | None) -> Sequence[Tensor]:
    """For nested tensors, which have no shape to broadcast by."""
    x = operands[program.subject]
    if axis is not None and axis % x.ndim == 0:
        raise ValueError("a nested tensor's first axis cannot be a row")
    if program.has_sums:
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


def _write(out: Any, program: Program, arguments: Sequence[Any], axis: Axes | None) -> Any:
    if out is arguments[0] and axis is None and autograd.in_place(program, arguments):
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


def on_host(array: Any) -> Any:
    plain = type(array) in PLAIN and array.is_cpu and array.layout is torch.strided and not array.is_nested
    if not plain or is_watched() or is_tracing():
        return None
    try:
        return array.numpy()
    except RuntimeError:  # A wrapper from a transform, such as vmap, has no memory of its own.
        return None


def halves(x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    check_dense("x", x)
    if x.is_nested and x.layout is torch.strided:
        raise TypeError("a gated unit takes a nested tensor only with layout=torch.jagged")
    if not is_tracing():
        half_length(x.shape, axis)
        return halves_of(x, Halves(axis, True))
    with warnings.catch_warnings(action="ignore"):  # The check is not meant to become part of a trace.
        half_length(tuple(map(int, x.shape)), axis)
    first, second = x.chunk(2, axis)  # Converters know this, and may not know arithmetic on sizes.
    return first, second


def concatenate(halves: Sequence[Tensor], axis: int, out: Any) -> Tensor:
    return _into(out, torch.cat(list(halves), axis))


def _into(out: Any, result: Tensor) -> Tensor:
    if out is None:
        return result
    check_out(out, result)
    return out.copy_(result)  # type: ignore[no-any-return]


def evaluate_unit(program: Program, x: Any, params: Sequence[Any], halves: Halves) -> Any:
    """A gated unit of x, or None to have it taken by halves."""
    if program.name == "glu" and is_exporting():
        check_dense("x", x)
        return torch.nn.functional.glu(x, halves.axis) if x.dtype in FLOATS else None
    if type(x) not in PLAIN or any(type(value) is not float for value in params):
        return None
    results = autograd.quickly(program, (x, *params), None, halves)
    return results and results[0]


def split_axis(x: Any, axis: int, size: int) -> Any:
    check_dense("x", x)
    if x.is_nested:
        raise TypeError("a nested tensor's axis cannot be split into groups: pad it first")
    return x.reshape(in_groups(x.shape, axis, size))


def join_axes(x: Any, axis: int, out: Any) -> Any:
    return _into(out, x.reshape(ungrouped(x.shape, axis)))


def unstack(array: Tensor) -> Sequence[Tensor]:
    return array.unbind()


def stack(arrays: Sequence[Tensor], out: Any) -> Tensor:
    return concatenate([array.unsqueeze(0) for array in arrays], 0, out)
