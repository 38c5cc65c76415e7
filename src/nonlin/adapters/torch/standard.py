"""PyTorch's own operator for a program that has one, which is what a trace or an export then holds."""

import warnings
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from nonlin.adapters import operators
from nonlin.adapters.torch.internals import is_tracing
from nonlin.adapters.torch.operands import TensorOrNumber
from nonlin.graph.program import Program, Role

# PyTorch's exporter would not write the one operator that ONNX has for each of these.
_BY_ONNX_NAME = frozenset({"hard_sigmoid", "hardmax", "shrink", "softsign", "thresholded_relu"})


def run(program: Program, operands: Sequence[TensorOrNumber], axis: int | None) -> Tensor | None:
    """The program's result from a standard operator, or None if there is none for these operands."""
    x, *others = operands[: len(program.inputs)]
    if program.name is None or not isinstance(x, Tensor):
        return None
    if x.dtype is torch.float64 and torch.onnx.is_in_onnx_export():
        return None  # ONNX's attributes are float32, and its runtimes lack most activations in float64.
    params = {o.name: a for o, a in zip(program.operands, operands, strict=True) if o.role is not Role.INPUT}
    y: Tensor | None = _applied(program, x, params if axis is None else params | {"dim": axis})
    return y * others[0] if others and y is not None else y


def _applied(program: Program, x: Tensor, params: dict[str, Any]) -> Any:
    name = program.name
    if any(isinstance(value, Tensor) for value in params.values()):
        return _prelu(x, *params.values()) if name in ("prelu", "leaky_relu") else None
    if torch.onnx.is_in_onnx_export():
        # Only the exporter that builds on torch.export takes an operator by its ONNX name.
        if name in _BY_ONNX_NAME and x.dtype is torch.float32 and not is_tracing():
            return operators.applied("onnx", operators.OnnxLibrary(_onnx_operator), name, x, **params)
        if name in ("threshold", "thresholded_relu"):  # The one that builds on a trace refuses F.threshold.
            return x.masked_fill(x <= params["threshold"], params.get("value", 0.0))
    if name == "geglu" and "normal_ramp" not in program.ops:  # Its two forms have one name.
        name = "gelu_tanh"
    return operators.applied("torch", F, name, x, **params)


def _onnx_operator(kind: str, x: Tensor, **attributes: Any) -> Tensor:
    return torch.onnx.ops.symbolic(kind, [x], attributes, dtype=x.dtype, shape=x.shape)


def _prelu(x: Tensor, weight: Tensor) -> Tensor:
    """PyTorch's operator takes one weight, or one for each entry of axis 1."""
    sizes = [1] * (x.ndim - weight.ndim) + list(weight.shape)
    weight = weight if weight.dtype is x.dtype else weight.to(x.dtype)
    with warnings.catch_warnings(action="ignore"):  # A trace may take the weight's shape as fixed.
        fits = all(size == 1 for axis, size in enumerate(sizes) if axis != 1)
    return F.prelu(x, weight.flatten()) if fits else torch.where(x > 0, x, weight * x)
