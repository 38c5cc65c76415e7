"""Writes every PyTorch module, its checkpoint and the answer that it gave, into one file.

Run it with the release that introduces a format, as `python -m tests.compatibility.store_modules FILE`.
Files that are stored already must never be written again.
"""

import inspect
import sys

import torch
from torch import nn

import nonlin.torch as nt

X = torch.linspace(-3.9, 4.1, 16).reshape(2, 2, 4)
CLASSES = torch.tensor([[0, 1, 1, 0], [1, 1, 0, 1]])


def built():
    """Each module by its title, with the arguments of a call."""
    modules = {}
    for name in sorted({*nt.__all__} - {"Module", "CrossEntropyLoss"}):
        if inspect.isclass(kind := getattr(nt, name)):
            takes = inspect.signature(kind).parameters.values()
            required = [a for a in takes if a.default is a.empty and a.kind is a.POSITIONAL_OR_KEYWORD]
            arguments = [-1] if name in ("Softmax", "Softmin", "LogSoftmax") else [0.75] * len(required)
            modules[name] = kind(*arguments)
    modules |= {
        "GELU, tanh": nt.GELU("tanh"),
        "PReLU, by channel": nt.PReLU(2, 0.1),
        "ELU, in place": nt.ELU(0.5, True),
        "Swish, learning": nt.Swish(1.5, learn="beta", channels=2),
        "Module": nt.Module("snake", learn="alpha", alpha=0.5),
        "encoder": nn.TransformerEncoderLayer(4, 2, 4, 0.0, nt.GELU("tanh"), batch_first=True),
    }
    losses = {
        "CrossEntropyLoss": nt.CrossEntropyLoss(),
        "CrossEntropyLoss, set": nt.CrossEntropyLoss(ignore_index=0, reduction="none", label_smoothing=0.25),
    }
    return {title: (module.eval(), (X,)) for title, module in modules.items()} | {
        title: (loss, (X, CLASSES)) for title, loss in losses.items()
    }


@torch.no_grad()
def answer(module, arguments):
    torch.manual_seed(0)
    return module(*(a.clone() for a in arguments))


if __name__ == "__main__":
    torch.manual_seed(0)
    stored = {
        title: (module, module.state_dict(), repr(module), answer(module, arguments).tolist())
        for title, (module, arguments) in built().items()
    }
    torch.save(stored, sys.argv[1])
