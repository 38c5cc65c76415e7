"""PyTorch's spellings under torch.compile. Each function is compiled once for all sizes, which takes
seconds."""

import functools
from types import FunctionType

import torch

from ..contest import Entry
from . import torch_peer
from .torch_peer import tensor, to_numpy

NAME = "torch.compile"


def configure(threads):
    """The eager peer has set PyTorch's threads."""


def compiled(function):
    """Dynamo keeps its results by code object, and gives up on one that it has compiled many times."""

    def call(*tensors):
        return function(*tensors)

    return torch.compile(
        FunctionType(call.__code__.replace(), globals(), closure=call.__closure__), fullgraph=True
    )


@functools.cache
def _compiled(name, task, dtype, row_length):
    function = torch_peer.DIFFERENTIABLE[name]
    forms = {
        "forward": function,
        "gated": lambda gate, up: function(gate) * up,
        "backward": lambda x, grad: torch.func.vjp(function, x)[1](grad)[0],
    }
    return compiled(forms[task])


def _call(case, task, *others):
    tensors = [tensor(array) for array in (case.x, *others)]
    for own in tensors:
        torch._dynamo.maybe_mark_dynamic(own, 0)
    return functools.partial(_compiled(case.name, task, case.dtype, case.shape[1:]), *tensors)


def _entries(case, make):
    """The sweep's odd layouts and values would each take a compilation."""
    return [Entry(NAME, make(), to_numpy)] if case.name in torch_peer.TABLE and not case.variant else []


def forward(case, like):
    return _entries(case, lambda: _call(case, "forward"))


def gated(case, up):
    return _entries(case, lambda: _call(case, "gated", up))


def backward(case, grad):
    return _entries(case, lambda: _call(case, "backward", grad))


def forward_and_backward(case, grad):
    def make():
        there, back = _call(case, "forward"), _call(case, "backward", grad)
        return lambda: (there(), back())[1]

    return _entries(case, make)
