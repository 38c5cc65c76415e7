"""PyTorch's own operator for a program that has one: what a trace holds, and how a result is laid out."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from nonlin.adapters.onnx.standard import OPERATORS as ONNX_OPERATORS
from nonlin.adapters.torch.internals import is_tracing
from nonlin.adapters.torch.operands import TensorOrNumber
from nonlin.graph.program import Program, Role


def _swish(x: Tensor, beta: float) -> Tensor:
    return F.silu(x) if beta == 1 else x * torch.sigmoid(beta * x)


def _hard_sigmoid(x: Tensor, slope: float, offset: float) -> Tensor:
    return F.hardsigmoid(x) if (slope, offset) == (1 / 6, 0.5) else F.hardtanh(slope * x + offset, 0.0, 1.0)


def _threshold(x: Tensor, threshold: float, value: float = 0.0) -> Tensor:
    if torch.onnx.is_in_onnx_export():  # The exporter that builds on a trace refuses the operator.
        return x.masked_fill(x <= threshold, value)
    return F.threshold(x, threshold, value)


# By a program's name. Each takes x, then the program's parameters as numbers, then any axis as `dim`.
_OPERATORS: dict[str, Callable[..., Tensor]] = {
    "celu": F.celu,
    "clipped_gelu": lambda x, min, max: F.hardtanh(F.gelu(x), min, max),
    "elu": F.elu,
    "exponential": torch.exp,
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "hard_shrink": F.hardshrink,
    "hard_sigmoid": _hard_sigmoid,
    "hard_swish": F.hardswish,
    "hard_tanh": F.hardtanh,
    "identity": torch.clone,
    "leaky_relu": F.leaky_relu,
    "log_sigmoid": F.logsigmoid,
    "log_softmax": F.log_softmax,
    "logsumexp": lambda x, dim: torch.logsumexp(x, dim, keepdim=True),
    "mish": F.mish,
    "prelu": lambda x, weight: F.leaky_relu(x, weight),
    "quick_gelu": lambda x: _swish(x, 1.702),
    "relu": F.relu,
    "relu6": F.relu6,
    "rrelu": lambda x, lower, upper: F.leaky_relu(x, (lower + upper) / 2),
    "selu": F.selu,
    "sigmoid": torch.sigmoid,
    "silu": F.silu,
    "sine": lambda x, w0: torch.sin(w0 * x),
    "soft_shrink": F.softshrink,
    "softmax": F.softmax,
    "softmin": F.softmin,
    "softplus": F.softplus,
    "softsign": F.softsign,
    "squared_relu": lambda x: torch.square(F.relu(x)),
    "swish": _swish,
    "tanh": torch.tanh,
    "tanh_shrink": F.tanhshrink,
    "threshold": _threshold,
    "thresholded_relu": _threshold,
}
# A gated unit's program applies one of those to its gate.
_OPERATORS |= {"glu": torch.sigmoid, "reglu": F.relu, "swiglu": _swish, "geglu": F.gelu}

# ONNX has these and PyTorch does not.
_ONNX_OPERATORS = {
    name: ONNX_OPERATORS[name]
    for name in ("hard_sigmoid", "hardmax", "shrink", "softsign", "thresholded_relu")
}


def run(program: Program, operands: Sequence[TensorOrNumber], axis: int | None) -> Tensor | None:
    """The program's result from a standard operator, or None if there is none for these operands."""
    x, *others = operands[: len(program.inputs)]
    if program.name is None or not isinstance(x, Tensor):
        return None
    if x.dtype is torch.float64 and torch.onnx.is_in_onnx_export():
        return None  # ONNX's attributes are float32, and its runtimes lack most activations in float64.
    params = {o.name: a for o, a in zip(program.operands, operands, strict=True) if o.role is not Role.INPUT}
    y = _applied(program, x, params if axis is None else params | {"dim": axis})
    return y * others[0] if others and y is not None else y


def _applied(program: Program, x: Tensor, params: dict[str, Any]) -> Tensor | None:
    name = str(program.name)
    if any(isinstance(value, Tensor) for value in params.values()):
        return _prelu(x, *params.values()) if name in ("prelu", "leaky_relu") else None
    # Only the exporter that builds on torch.export takes an operator by its ONNX name.
    in_onnx = torch.onnx.is_in_onnx_export() and not is_tracing()
    if in_onnx and name in _ONNX_OPERATORS and x.dtype is torch.float32:
        operator, attributes = _ONNX_OPERATORS[name]
        renamed = {attributes[key]: value for key, value in params.items()}
        return torch.onnx.ops.symbolic(operator, [x], renamed, dtype=x.dtype, shape=x.shape)
    if name == "geglu" and "normal_ramp" not in program.ops:  # Its two forms have one name.
        name = "gelu_tanh"
    return _OPERATORS[name](x, **params) if name in _OPERATORS else None


def _prelu(x: Tensor, weight: Tensor) -> Tensor:
    """PyTorch's operator takes one weight, or one for each entry of axis 1."""
    sizes = [1] * (x.ndim - weight.ndim) + list(weight.shape)
    weight = weight if weight.dtype is x.dtype else weight.to(x.dtype)
    with warnings.catch_warnings(action="ignore"):  # A trace may take the weight's shape as fixed.
        fits = all(size == 1 for axis, size in enumerate(sizes) if axis != 1)
    return F.prelu(x, weight.flatten()) if fits else torch.where(x > 0, x, weight * x)


def is_contiguous(program: Program) -> bool:
    """Whether the result is contiguous however x is laid out, as that of PyTorch's softmax is."""
    return (program.rowwise and not program.is_pullback) or program.name in ("log_sigmoid", "rrelu")


def result_strides(program: Program, x: Tensor) -> tuple[int, ...]:
    """The strides that PyTorch gives a result of x's shape.

    A later `view` may depend on them. So may a convolution, which reads the memory format from the
    strides even of axes that have one entry.
    """
    # Most operators first ask whether x is in one of the two usual formats. These three do not.
    asks_first = program.name not in ("prelu", "hard_tanh", "relu6")
    if is_contiguous(program) or (asks_first and x.is_contiguous()):
        order = torch.contiguous_format
    elif asks_first and x.is_contiguous(memory_format=torch.channels_last):
        order = torch.channels_last
    else:
        order = torch.preserve_format
    return torch.empty_like(x, device="meta", memory_format=order).stride()
