"""PyTorch in eager mode, on tensors that share the input's memory."""

from functools import partial

import ml_dtypes
import numpy as np
import torch
import torch.nn.functional as F

from ..contest import Entry
from . import spellings, written_out

NAME = "PyTorch"
FLAT = ("step", "hardmax")  # Autograd has no gradient for them.
PRELU_WEIGHT = {
    dtype: torch.tensor([0.25], dtype=dtype)
    for dtype in (torch.float64, torch.float32, torch.float16, torch.bfloat16)
}


def unit(function):
    def gated(x):
        gate, value = x.chunk(2, -1)
        return function(gate) * value

    return gated


def prelu_by_channel(weights):
    """PyTorch wants the channels on axis 1."""
    by_dtype = {dtype: tensor(weights.ravel()).to(dtype) for dtype in PRELU_WEIGHT}
    if weights.ndim > 1:
        return lambda x: F.prelu(x, by_dtype[x.dtype])
    return lambda x: F.prelu(x.movedim(-1, 1), by_dtype[x.dtype]).movedim(1, -1)


def entmax15_value(x):
    z = (x - x.amax(-1, keepdim=True)) / 2
    ordered, count = z.sort(descending=True).values, torch.arange(1, x.shape[-1] + 1, dtype=x.dtype)
    mean = ordered.cumsum(-1) / count
    levels = mean - (1 / count - ordered.square().cumsum(-1) / count + mean.square()).clamp(min=0).sqrt()
    level = levels.gather(-1, (levels <= ordered).sum(-1, keepdim=True) - 1)
    return (z - level).clamp(min=0).square()


class Entmax15(torch.autograd.Function):
    """With the closed form of its gradient, which is how people train it."""

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(y := entmax15_value(x))
        return y

    @staticmethod
    def backward(ctx, grad):
        roots = ctx.saved_tensors[0].sqrt()
        return roots * (grad - (roots * grad).sum(-1, keepdim=True) / roots.sum(-1, keepdim=True))


WRITTEN_OUT = written_out.table(
    torch, torch.erf, torch.sigmoid, F.softplus, lambda x: x.sort().values, torch.Tensor.detach
)
TABLE = WRITTEN_OUT | {
    "identity": torch.clone,
    "relu": torch.relu,
    "relu6": F.relu6,
    "leaky_relu": F.leaky_relu,
    "prelu": lambda x: F.prelu(x, PRELU_WEIGHT[x.dtype]),
    "prelu by channel": prelu_by_channel,
    "rrelu": F.rrelu,
    "threshold": lambda x: torch.threshold(x, 0.5, -1.0),
    "thresholded_relu": lambda x: torch.threshold(x, 1.0, 0.0),
    "general_relu": torch.relu,
    "squared_relu": lambda x: torch.relu(x).square(),
    "elu": F.elu,
    "celu": torch.celu,
    "selu": torch.selu,
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "quick_gelu": lambda x: x * torch.sigmoid(1.702 * x),
    "clipped_gelu": lambda x: F.hardtanh(F.gelu(x), -10, 10),
    "silu": F.silu,
    "swish": lambda x: x * torch.sigmoid(1.5 * x),
    "mish": F.mish,
    "sigmoid": torch.sigmoid,
    "log_sigmoid": F.logsigmoid,
    "hard_sigmoid": F.hardsigmoid,
    "hard_swish": F.hardswish,
    "tanh": torch.tanh,
    "hard_tanh": F.hardtanh,
    "softplus": F.softplus,
    "sqrt_softplus": lambda x: F.softplus(x).sqrt(),
    "softsign": F.softsign,
    "soft_shrink": F.softshrink,
    "hard_shrink": F.hardshrink,
    "shrink": F.hardshrink,
    "tanh_shrink": F.tanhshrink,
    "exponential": torch.exp,
    "softmax": partial(torch.softmax, dim=-1),
    "softmax along": lambda axis: partial(torch.softmax, dim=axis),
    "log_softmax": partial(torch.log_softmax, dim=-1),
    "softmin": partial(F.softmin, dim=-1),
    "gumbel_softmax": F.gumbel_softmax,
    "logsumexp": partial(torch.logsumexp, dim=-1),
    "entmax15": lambda x: Entmax15.apply(x),
    "maxout": lambda x: F.max_pool1d(x, 2),
    "crelu": lambda x: torch.cat([x, -x], -1).relu_(),
    "glu": F.glu,
    "swiglu": unit(F.silu),
    "geglu": unit(F.gelu),
    "reglu": unit(torch.relu),
}
# The compiled peer differentiates with torch.func, which takes no Function of the older kind.
DIFFERENTIABLE = TABLE | {name: WRITTEN_OUT[name] for name in ("entmax15", "maxout")}
# These judge gradients. PyTorch has hard_sigmoid's 1/6 rounded to float32, and a softplus that is cut off at
# 20. Unlike clip, hardtanh has no slope on its bounds, as nonlin's functions have none.
REFERENCES = TABLE | {
    "hard_sigmoid": lambda x: F.hardtanh(x, -3, 3) / 6 + 0.5,
    "logcosh": lambda x: x.cosh().log(),
    "maxout": WRITTEN_OUT["maxout"],  # Tied entries share the gradient, where pooling gives it to the first.
    "hard_mish": lambda x: 0.5 * x * (F.hardtanh(x, -2, 0) + 2),
    "sparse_sigmoid": lambda x: 0.5 * F.hardtanh(x) + 0.5,
}


def configure(threads):
    torch.set_num_threads(threads)
    torch.set_num_interop_threads(1)
    # With gradients on, a backward node would take its slower, twice differentiable form.
    torch.set_grad_enabled(False)


def tensor(array):
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def to_numpy(result):
    if result.dtype == torch.bfloat16:
        return result.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return result.numpy()


def forward(case, like):
    if case.name not in TABLE:
        return []
    return [Entry(NAME, partial(spellings(TABLE, case)[0], tensor(case.x)), to_numpy)]


def gated(case, up):
    if case.name not in TABLE:
        return []
    function, gate, up = spellings(TABLE, case)[0], tensor(case.x), tensor(up)
    return [Entry(NAME, lambda: function(gate) * up, to_numpy)]


def record(function, leaf):
    with torch.enable_grad():
        return function(leaf)


def pullback(y, leaf, grad):
    """The call that gives the leaf's gradient: the bare kernel if there is just one, else autograd."""
    node = y.grad_fn
    (first, _), *others = node.next_functions
    alone = getattr(first, "variable", None) is leaf and all(other is None for other, _ in others)
    if alone and callable(node):  # The node of a Function in Python is not.
        return (lambda: node(grad)[0]) if others else partial(node, grad)
    return lambda: torch.autograd.grad(y, leaf, grad, retain_graph=True)[0]


def backward_reference(case, grad):
    if case.name not in TABLE or case.name in FLAT or not case.checkable:
        return None
    if case.name == "sparsemax" and case.x.itemsize == 2:  # Entries then lie exactly on its kink.
        return None
    leaf = tensor(case.x.astype(np.float64)).requires_grad_()
    return torch.autograd.grad(
        record(*spellings(REFERENCES, case), leaf), leaf, tensor(grad.astype(np.float64))
    )[0].numpy()


def backward(case, grad):
    if case.name not in TABLE or case.name in ("identity", *FLAT):  # For these, no kernel runs.
        return []
    leaf = tensor(case.x).requires_grad_()
    return [Entry(NAME, pullback(record(*spellings(TABLE, case), leaf), leaf, tensor(grad)), to_numpy)]


def forward_and_backward(case, grad):
    if case.name not in TABLE or case.name in ("identity", *FLAT):
        return []
    function, leaf, grad = spellings(TABLE, case)[0], tensor(case.x).requires_grad_(), tensor(grad)

    def both():
        y = record(function, leaf)
        return pullback(y, leaf, grad)()

    return [Entry(NAME, both, to_numpy)]
