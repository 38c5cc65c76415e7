"""The one table of other libraries' operators for the built-in functions, which those can fuse and quantise.

It imports no library: an adapter passes its own in. What has no form here is exported as plain operations.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, TypeAlias

# A form takes a library, x, the parameters as numbers by keyword, and for a row-wise function its `dim`.
Form: TypeAlias = Callable[..., Any]
Column: TypeAlias = Literal["torch", "onnx", "tflite"]

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


class OnlyIf(NamedTuple):
    """A form for some values of the parameters."""

    holds: Callable[..., bool]
    form: Form


# A string names an operator that takes the parameters just as nonlin names them.
Cell: TypeAlias = str | Form | OnlyIf | None


class Row(NamedTuple):
    torch: Cell = None  # Its library is torch.nn.functional.
    onnx: Cell = None  # Its library is an `OnnxLibrary`.
    # Its library is TensorFlow. There is a form only where plain operations would convert or quantise worse.
    tflite: Cell = None
    # For PyTorch and ONNX, where they have no form of their own. Its library applies another row by name.
    parts: Form | None = None


class OnnxLibrary:
    """Each of ONNX's operators as an attribute. `make` takes an operator's name, inputs and attributes."""

    def __init__(self, make: Callable[..., Any]) -> None:
        self._make = make

    def __getattr__(self, kind: str) -> Callable[..., Any]:
        return functools.partial(self._make, kind)


def _swish(f: Any, x: Any, beta: float) -> Any:
    return f("silu", x) if beta == 1 else x * f("sigmoid", beta * x)


def _onnx_softplus(onnx: Any, x: Any, beta: float) -> Any:
    return onnx.Softplus(x) if beta == 1 else onnx.Softplus(beta * x) / beta


def _tflite_selu(tf: Any, x: Any) -> Any:
    return _SELU_SCALE * (_SELU_ALPHA * tf.nn.elu(x) - (_SELU_ALPHA - 1) * tf.nn.relu(x))


def _tflite_hardmax(tf: Any, x: Any, dim: int) -> Any:
    """Not by one_hot or a cast, to which the quantiser gives a wrong scale."""
    first = tf.expand_dims(tf.argmax(x, dim, tf.int32), dim)
    return tf.where(tf.equal(tf.range(tf.shape(x)[dim]), first), tf.ones((), x.dtype), tf.zeros((), x.dtype))


def _tflite_squash(tf: Any, x: Any, dim: int) -> Any:
    """Without the guards against overflow, whose constants would ruin a quantised range."""
    square = tf.reduce_sum(x * x, dim, keepdims=True)
    return x * (tf.sqrt(square) / (1 + square))


# By a program's name. The row of a gated unit, such as glu, is that of its gate.
ROWS: Mapping[str, Row] = {
    "celu": Row(
        torch="celu",
        onnx=OnlyIf(lambda alpha: alpha > 0, lambda onnx, x, alpha: onnx.Celu(x, alpha=alpha)),
        tflite=OnlyIf(lambda alpha: alpha > 0, lambda tf, x, alpha: alpha * tf.nn.elu(x / alpha)),
    ),
    "clipped_gelu": Row(parts=lambda f, x, min, max: f("hard_tanh", f("gelu", x), min_val=min, max_val=max)),
    "elu": Row(
        torch="elu", onnx="Elu", tflite=OnlyIf(lambda alpha: alpha == 1, lambda tf, x, alpha: tf.nn.elu(x))
    ),
    "exponential": Row(torch=lambda F, x: x.exp(), onnx="Exp"),
    "geglu": Row(parts=lambda f, x: f("gelu", x)),
    "gelu": Row(torch="gelu", onnx="Gelu"),
    "gelu_tanh": Row(
        torch=lambda F, x: F.gelu(x, approximate="tanh"),
        onnx=lambda onnx, x: onnx.Gelu(x, approximate="tanh"),
        tflite=lambda tf, x: tf.nn.gelu(x, approximate=True),
    ),
    "glu": Row(parts=lambda f, x: f("sigmoid", x)),
    # Below the bound the gate is under 1e-7.
    "golu": Row(tflite=lambda tf, x: x * tf.exp(-tf.exp(tf.minimum(-x, 2.8)))),
    "hard_shrink": Row(torch="hardshrink", onnx="Shrink"),
    "hard_sigmoid": Row(
        torch=OnlyIf(
            lambda slope, offset: (slope, offset) == (1 / 6, 0.5), lambda F, x, **_: F.hardsigmoid(x)
        ),
        onnx=lambda onnx, x, slope, offset: onnx.HardSigmoid(x, alpha=slope, beta=offset),
        parts=lambda f, x, slope, offset: f("hard_tanh", slope * x + offset, min_val=0.0, max_val=1.0),
    ),
    "hard_swish": Row(
        torch="hardswish", onnx="HardSwish", tflite=lambda tf, x: x * tf.nn.relu6(x + 3) * (1 / 6)
    ),
    "hard_tanh": Row(torch="hardtanh", onnx=lambda onnx, x, min_val, max_val: onnx.Clip(x, min_val, max_val)),
    "hardmax": Row(
        onnx=lambda onnx, x, dim: onnx.Hardmax(x, axis=dim),
        tflite=OnlyIf(lambda dim: dim == -1, _tflite_hardmax),
    ),
    "identity": Row(torch=lambda F, x: x.clone()),
    "leaky_relu": Row(
        torch="leaky_relu",
        onnx=lambda onnx, x, negative_slope: onnx.LeakyRelu(x, alpha=negative_slope),
        tflite=lambda tf, x, negative_slope: tf.nn.leaky_relu(x, negative_slope),
    ),
    "log_sigmoid": Row(torch="logsigmoid", parts=lambda f, x: -f("softplus", -x, beta=1)),
    "log_softmax": Row(
        torch="log_softmax",
        onnx=lambda onnx, x, dim: onnx.LogSoftmax(x, axis=dim),
        tflite=lambda tf, x, dim: tf.nn.log_softmax(x, dim),
    ),
    "logsumexp": Row(
        torch=lambda F, x, dim: x.logsumexp(dim, keepdim=True),
        tflite=lambda tf, x, dim: tf.reduce_logsumexp(x, dim, keepdims=True),
    ),
    "maxout": Row(tflite=lambda tf, x, dim: tf.reduce_max(x, dim, keepdims=True)),
    "mish": Row(torch="mish", onnx="Mish"),
    "prelu": Row(
        tflite=lambda tf, x, weight: tf.nn.leaky_relu(x, weight),
        parts=lambda f, x, weight: f("leaky_relu", x, negative_slope=weight),
    ),
    "quick_gelu": Row(parts=lambda f, x: f("swish", x, beta=1.702)),
    "reglu": Row(parts=lambda f, x: f("relu", x)),
    "relu": Row(torch="relu", onnx="Relu"),
    "relu6": Row(torch="relu6", parts=lambda f, x: f("hard_tanh", x, min_val=0, max_val=6)),
    "rrelu": Row(parts=lambda f, x, lower, upper: f("leaky_relu", x, negative_slope=(lower + upper) / 2)),
    "selu": Row(torch="selu", onnx="Selu", tflite=_tflite_selu),
    "shrink": Row(onnx="Shrink"),
    "sigmoid": Row(torch="sigmoid", onnx="Sigmoid"),
    "silu": Row(torch="silu", parts=lambda f, x: x * f("sigmoid", x)),
    "sine": Row(torch=lambda F, x, w0: (w0 * x).sin(), tflite=lambda tf, x, w0: tf.sin(w0 * x)),
    "soft_shrink": Row(torch="softshrink", parts=lambda f, x, lambd: f("shrink", x, lambd=lambd, bias=lambd)),
    "softmax": Row(
        torch="softmax",
        onnx=lambda onnx, x, dim: onnx.Softmax(x, axis=dim),
        tflite=lambda tf, x, dim: tf.nn.softmax(x, dim),
    ),
    "softmin": Row(torch="softmin", parts=lambda f, x, dim: f("softmax", -x, dim=dim)),
    "softplus": Row(torch="softplus", onnx=_onnx_softplus),
    "softsign": Row(torch="softsign", onnx="Softsign"),
    "squared_relu": Row(
        torch=lambda F, x: F.relu(x).square(), parts=lambda f, x: f("relu", x) * f("relu", x)
    ),
    "squash": Row(tflite=_tflite_squash),
    "swiglu": Row(parts=_swish),
    "swish": Row(parts=_swish),
    "tanh": Row(torch="tanh", onnx="Tanh"),
    "tanh_shrink": Row(torch="tanhshrink"),
    # Above the bound the gate rounds to 1.
    "telu": Row(tflite=lambda tf, x: x * tf.tanh(tf.exp(-tf.maximum(-x, -2.2)))),
    "threshold": Row(torch="threshold"),
    "thresholded_relu": Row(
        onnx=lambda onnx, x, threshold: onnx.ThresholdedRelu(x, alpha=threshold),
        parts=lambda f, x, threshold: f("threshold", x, threshold=threshold, value=0.0),
    ),
}


def _row_of(name: str | None) -> Row:
    """A user's formula has no name, and gets an empty row, as an unlisted built-in function does."""
    return ROWS.get(name or "", Row())


def own_form(column: Column, name: str | None, params: Mapping[str, Any]) -> Form | None:
    """The library's own form of the function with these parameters, if it has one."""
    cell: Cell = getattr(_row_of(name), column)
    if isinstance(cell, OnlyIf):
        return cell.form if cell.holds(**params) else None
    if isinstance(cell, str):
        return lambda library, x, **given: getattr(library, cell)(x, **given)
    return cell


def applied(column: Column, library: Any, name: str | None, x: Any, **params: Any) -> Any:
    """The function of x, in the library's own form or else from its parts. None if it has neither."""
    if form := own_form(column, name, params):
        return form(library, x, **params)
    parts = _row_of(name).parts
    return parts(functools.partial(applied, column, library), x, **params) if parts else None
