"""NumPy and SciPy: the formulas that people type. In float64 the first spelling is also the reference."""

from functools import partial

import numpy as np
from scipy import special

from ..contest import Entry
from . import spellings

NAME = "NumPy"


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softplus(x):
    return np.log1p(np.exp(x))


def elu(x, alpha=1.0):
    # np.where stalls on random signs; this is quicker.
    negative = np.exp(np.minimum(x, 0)) - 1
    return np.maximum(x, 0) + (negative if alpha == 1 else alpha * negative)


def gelu(x):
    return x * special.ndtr(x)


def xielu(x):
    positive, negative = np.maximum(x, 0), np.minimum(x, 0)
    return 0.8 * (positive * positive + np.exp(negative) - 1 - negative) + 0.5 * x


def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis, keepdims=True))
    e /= e.sum(axis, keepdims=True)
    return e


def logsumexp(x):
    largest = x.max(-1)
    return largest + np.log(np.exp(x - largest[:, None]).sum(-1))


def sparsemax(x):
    totals = np.cumsum(np.sort(x)[:, ::-1], -1)
    threshold = ((totals - 1) / np.arange(1, x.shape[-1] + 1, dtype=x.dtype)).max(-1, keepdims=True)
    return np.maximum(x - threshold, 0)


def softpick(x):
    top = x.max(-1, keepdims=True)
    gaps = np.exp(x - top) - np.exp(-top)
    return np.maximum(gaps, 0) / (np.abs(gaps).sum(-1, keepdims=True) + 1e-8)


def hardmax(x):
    y = np.zeros_like(x)
    y[np.arange(len(x)), x.argmax(-1)] = 1
    return y


def unit(function, gate):
    def gated(x):
        halves = np.split(x, 2, -1)
        return function(halves[gate]) * halves[1 - gate]

    return gated


TABLE = {
    "identity": np.copy,
    "relu": (lambda x: np.maximum(x, 0), lambda x: x.clip(0, np.inf)),
    "relu6": lambda x: x.clip(0, 6),
    "leaky_relu": lambda x: np.maximum(x, 0.01 * x),
    "prelu": lambda x: np.maximum(x, 0.25 * x),
    "prelu by channel": lambda weights: lambda x: np.maximum(x, weights.astype(x.dtype) * x),
    "rrelu": lambda x: np.maximum(x, 11 / 48 * x),
    "threshold": lambda x: np.where(x > 0.5, x, -1),
    "thresholded_relu": lambda x: x * (x > 1),
    "general_relu": lambda x: np.maximum(x, 0),
    "squared_relu": lambda x: np.maximum(x, 0) ** 2,
    "elu": elu,
    "celu": elu,
    "selu": lambda x: 1.0507009873554805 * elu(x, 1.6732632423543772),
    "xielu": xielu,
    "gelu": gelu,
    "gelu_tanh": lambda x: 0.5 * x * (1 + np.tanh(0.7978845608028654 * (x + 0.044715 * x * x * x))),
    "quick_gelu": lambda x: x / (1 + np.exp(-1.702 * x)),
    "clipped_gelu": lambda x: gelu(x).clip(-10, 10),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "swish": lambda x: x / (1 + np.exp(-1.5 * x)),
    "mish": lambda x: x * np.tanh(softplus(x)),
    "hard_mish": lambda x: 0.5 * x * (x + 2).clip(0, 2),
    "sigmoid": (sigmoid, special.expit),
    "log_sigmoid": lambda x: -softplus(-x),
    "hard_sigmoid": lambda x: (x / 6 + 0.5).clip(0, 1),
    "hard_swish": lambda x: x * (x / 6 + 0.5).clip(0, 1),
    "sparse_sigmoid": lambda x: (0.5 * x + 0.5).clip(0, 1),
    "tanh": np.tanh,
    "hard_tanh": lambda x: x.clip(-1, 1),
    "scaled_tanh": lambda x: 1.5 * np.tanh(0.75 * x),
    "softplus": softplus,
    "sqrt_softplus": lambda x: np.sqrt(softplus(x)),
    "sparse_plus": lambda x: np.maximum(x, 0.25 * (x.clip(-1, 1) + 1) ** 2),
    "squareplus": lambda x: 0.5 * (x + np.sqrt(x * x + 4)),
    "softsign": lambda x: x / (1 + np.abs(x)),
    "soft_shrink": lambda x: x - x.clip(-0.5, 0.5),
    "hard_shrink": lambda x: x * (np.abs(x) > 0.5),
    "shrink": lambda x: x * (np.abs(x) > 0.5),
    "tanh_shrink": lambda x: x - np.tanh(x),
    "lisht": lambda x: x * np.tanh(x),
    "logcosh": lambda x: np.log(np.cosh(x)),
    "exponential": np.exp,
    "laplace": lambda x: special.ndtr((x - 0.707107) / 0.282095),
    "snake": lambda x: x + np.sin(x) ** 2,
    "sine": lambda x: np.sin(30 * x),
    "gaussian": lambda x: np.exp(-0.5 * x * x),
    "golu": lambda x: x * np.exp(-np.exp(-x)),
    "telu": lambda x: x * np.tanh(np.exp(x)),
    "star_relu": lambda x: 0.8944 * np.maximum(x, 0) ** 2 - 0.4472,
    "acon": lambda x: x * (0.75 * sigmoid(1.125 * x) + 0.25),
    "step": lambda x: (x >= 0).astype(x.dtype),
    "softmax": softmax,
    "softmax along": lambda axis: partial(softmax, axis=axis),
    "log_softmax": partial(special.log_softmax, axis=-1),
    "softmin": lambda x: softmax(-x),
    "sparsemax": sparsemax,
    "hardmax": hardmax,
    "logsumexp": logsumexp,
    "squash": lambda x: x * (lambda n: n / (1 + n * n))(np.linalg.norm(x, axis=-1, keepdims=True)),
    "softpick": softpick,
    "maxout": lambda x: np.maximum(x[..., ::2], x[..., 1::2]),
    "crelu": lambda x: np.maximum(np.concatenate([x, -x], -1), 0),
    "glu": unit(sigmoid, gate=1),
    "swiglu": unit(lambda x: x / (1 + np.exp(-x)), gate=0),
    "geglu": unit(gelu, gate=0),
    "reglu": unit(lambda x: np.maximum(x, 0), gate=0),
}


def configure(threads):
    """NumPy's ufuncs have only one thread."""


def reference(case):
    """The float64 answer, which shares no code with nonlin; None if there is none."""
    if not case.checkable or case.name not in TABLE:
        return None
    return spellings(TABLE, case)[0](case.x.astype(np.float64))


def forward(case, like):
    x = case.x
    functions = spellings(TABLE, case)
    if x.itemsize > 2:
        return [Entry(NAME, partial(function, x)) for function in functions]

    def widened(function):
        return function(x.astype(np.float32)).astype(x.dtype)

    def direct(function):
        return function(x).astype(x.dtype, copy=False)

    # NumPy converts 16-bit values in every operation, so converting once wins unless there is just one.
    return [Entry(NAME, partial(form, function)) for function in functions[:1] for form in (widened, direct)]
