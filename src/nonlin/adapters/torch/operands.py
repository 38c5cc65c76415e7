"""Checks a call's arguments, and says what dtypes and shapes its results have."""

import contextlib
import functools
import warnings
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from nonlin.adapters.axes import Reshaping
from nonlin.adapters.torch.internals import is_tracing, is_zero_tensor
from nonlin.backends.layouts import Layout, span
from nonlin.backends.planner import Halves
from nonlin.backends.shapes import checked_shapes
from nonlin.graph.program import Operand, Program, Role

TensorOrNumber: TypeAlias = Tensor | float

FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
LABELS = (torch.int32, torch.int64)
PLAIN = frozenset({Tensor, torch.nn.Parameter})

RESHAPING = Reshaping(
    lambda a: a.shape,
    torch.reshape,
    torch.permute,
    torch.broadcast_to,
    torch.sum,
    torch.unsqueeze,
    torch.squeeze,
)


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def halves_of(x: Tensor, halves: Halves) -> tuple[Tensor, Tensor]:
    """The gate and the up."""
    half = x.shape[halves.axis] // 2
    first, second = x.split((half, half), halves.axis)
    return (first, second) if halves.gate_first else (second, first)


def is_autocast(a: Tensor) -> bool:
    """Whether autocast is on for this tensor's kind of device."""
    kind = a.device.type
    return torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)


def layout_of(a: Tensor) -> Layout:
    return _layout(a.shape, a.stride(), a.dtype)


@functools.lru_cache(maxsize=256)
def _layout(shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype) -> Layout:
    return Layout.of_elements(shape, strides, name_of(dtype))


def layouts(operands: Sequence[Any]) -> tuple[Any, ...] | None:
    """What a launch depends on, or None unless each operand is a float or has plain memory of its own."""
    found: list[Any] = []
    for a in operands:
        if type(a) is float:
            found.append(None)
        elif isinstance(a, Tensor) and _checked_address(a) and type(a) in PLAIN and not a.is_neg():
            found.append((a.shape, a.stride(), a.dtype, a.device))
        else:
            return None
    return tuple(found)


def _checked_address(a: Tensor) -> int:
    """The storage's address, or 0 if there is none. Raises where PyTorch's operations would crash."""
    wraps_another = type(a).__torch_dispatch__ is not Tensor.__torch_dispatch__
    if wraps_another or a.is_nested or not (a.is_cpu or a.is_cuda) or is_zero_tensor(a) or is_tracing():
        return 0
    try:
        storage = a.untyped_storage()
        address = storage.data_ptr()
    except RuntimeError:  # A sparse tensor, or a wrapper from a transform.
        return 0
    if a.numel() and storage.nbytes() < (a.storage_offset() + span(a.shape, a.stride())) * a.itemsize:
        raise RuntimeError(
            f"a tensor of shape {tuple(a.shape)} does not fit in its storage of {storage.nbytes()} bytes, "
            "which has been freed or resized"
        )
    return address


def check_dense(name: str, a: Tensor) -> None:
    if a.layout is not torch.strided and not a.is_nested:
        raise TypeError(f"{name} must be a dense tensor, not {a.layout}")
    _checked_address(a)


def compute_type(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype is torch.float64 else torch.float32


def common_type(program: Program, operands: Sequence[TensorOrNumber]) -> torch.dtype:
    dtypes = [a.dtype for index in program.inputs if isinstance(a := operands[index], Tensor)]
    return functools.reduce(torch.promote_types, set(dtypes))  # Tracers record each promotion.


def check_shapes(program: Program, operands: Sequence[TensorOrNumber], axis: int | None) -> None:
    # The checks are not meant to become part of a trace.
    with warnings.catch_warnings(action="ignore") if is_tracing() else contextlib.nullcontext():
        checked_shapes(program, [tuple(a.shape) if isinstance(a, Tensor) else () for a in operands], axis)


def converted(program: Program, arguments: Sequence[Any]) -> list[TensorOrNumber]:
    """Float tensors on one device, with masks and labels as they are and numbers as floats."""
    devices = [a.device for a in arguments if isinstance(a, Tensor)]
    device = next((device for device in devices if device.type != "cpu"), devices[0])
    return [
        float(value)
        if isinstance(value, float | int) and operand.has_gradient and operand.leaf is not program.x
        else _tensor(operand, value, device)
        for operand, value in zip(program.operands, arguments, strict=True)
    ]


def _tensor(operand: Operand, value: Any, device: torch.device) -> Tensor:
    if not isinstance(value, Tensor) and hasattr(value, "__torch_function__"):
        value = torch.positive(value)  # A wrapper, such as Keras's Variable, hands over its tensor.
    if not isinstance(value, Tensor):
        try:
            # A copy, since PyTorch takes no array that is read-only or has negative strides.
            value = torch.tensor(value.copy() if isinstance(value, np.ndarray) else value, device=device)
        except (TypeError, ValueError, RuntimeError) as error:
            raise TypeError(f"{operand.name} must be a tensor or a real number, not {value!r}") from error
    tensor: Tensor = value
    check_dense(operand.name, tensor)
    if tensor.device != device:
        if tensor.ndim:
            raise RuntimeError(f"{operand.name} is on {tensor.device}, but another argument is on {device}")
        tensor = tensor.to(device)
    if operand.role is Role.MASK:
        if tensor.dtype is not torch.bool:
            raise TypeError(f"{operand.name} must be a boolean mask, not of dtype {tensor.dtype}")
        return tensor
    if operand.role is Role.LABEL:
        if tensor.dtype is torch.bool or tensor.is_floating_point() or tensor.is_complex():
            raise TypeError(f"{operand.name} must be integers, not of dtype {tensor.dtype}")
        return tensor if tensor.dtype in LABELS else tensor.long()
    if tensor.dtype in FLOATS:
        return tensor
    if tensor.is_complex() or tensor.is_floating_point() or tensor.is_quantized:
        kinds = "float16, bfloat16, float32, float64, integer or boolean"
        raise TypeError(f"{operand.name} must be real ({kinds}), not dtype {tensor.dtype}")
    return tensor.to(torch.get_default_dtype())


def check_out(out: Any, result: Tensor) -> None:
    if not isinstance(out, Tensor):
        raise TypeError(f"out must be a tensor, not {type(out).__name__} (pass parameters by keyword)")
    if out.dtype is not result.dtype:
        raise TypeError(f"out has dtype {out.dtype}, but the result has dtype {result.dtype}")
    check_dense("out", out)
    if out.is_nested != result.is_nested:
        raise TypeError("out must be a nested tensor if the result is, and only then")
    if not (is_tracing() or out.is_nested) and out.shape != result.shape:
        raise ValueError(f"out has shape {tuple(out.shape)}, but the result has shape {tuple(result.shape)}")
