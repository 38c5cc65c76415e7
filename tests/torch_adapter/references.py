"""PyTorch's own version of each function that it has."""

from functools import partial
from unittest import mock

import torch
import torch.nn.functional as F

import nonlin

NATIVE = {
    "relu": F.relu,
    "relu6": F.relu6,
    "leaky_relu": F.leaky_relu,
    "elu": F.elu,
    "celu": F.celu,
    "selu": F.selu,
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "silu": F.silu,
    "mish": F.mish,
    "sigmoid": torch.sigmoid,
    "log_sigmoid": F.logsigmoid,
    "hard_swish": F.hardswish,
    "tanh": torch.tanh,
    "hard_tanh": F.hardtanh,
    "softplus": F.softplus,
    "softsign": F.softsign,
    "soft_shrink": F.softshrink,
    "hard_shrink": F.hardshrink,
    "tanh_shrink": F.tanhshrink,
    "exponential": torch.exp,
    "softmax": partial(F.softmax, dim=-1),
    "softmin": partial(F.softmin, dim=-1),
    "log_softmax": partial(F.log_softmax, dim=-1),
    "logsumexp": partial(torch.logsumexp, dim=-1),
    "glu": F.glu,
}


def leaf(*shape, dtype=torch.float64):
    return (2 * torch.randn(shape, dtype=dtype)).requires_grad_()


def with_gradients(function, *inputs):
    """The result, then the gradient for each input of a fixed, uneven weighting of it."""
    y = function(*inputs)
    weights = torch.linspace(-1, 2, y.numel(), dtype=y.dtype).reshape(y.shape)
    return y, *torch.autograd.grad(y, inputs, weights)


def saved_by(function, *inputs):
    """The result, and the tensors that autograd keeps for it."""
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        return function(*inputs), saved


def calls_made(model, *inputs):
    """For each call that reaches nonlin: its number of layers, or 0 for an activation alone."""
    from nonlin.adapters.torch.layers import LAYERS  # Some tests must be the first to import the adapter.
    from nonlin.torch.acceleration import activations

    kinds = type(nonlin.mish), type(nonlin.softmax), type(nonlin.glu).__base__
    elementwise, rowwise, gated = (
        mock.patch.object(kind, "__call__", autospec=True, side_effect=kind.__call__) for kind in kinds
    )
    model(*inputs)  # A function's first call traces its formula, which may call others.
    with (
        elementwise as a,
        rowwise as b,
        gated as c,
        mock.patch.object(LAYERS, "differentiable", wraps=LAYERS.differentiable) as d,
        mock.patch.object(activations, "evaluate", wraps=activations.evaluate) as e,
    ):
        model(*inputs)
    return [len(call.args[0].weights) for call in d.call_args_list] + [0] * (
        a.call_count + b.call_count + c.call_count + e.call_count
    )


def kernel_calls(model, *inputs):
    return len(calls_made(model, *inputs))
