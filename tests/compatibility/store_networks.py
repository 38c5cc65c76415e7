"""Writes pickled Networks and accelerated models, and the answers that they gave, into a folder.

Run it with commit 0eb433e, as `python -m tests.compatibility.store_networks FOLDER`.
Files that are stored already must never be written again.
"""

import functools
import pickle
import sys
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

import nonlin

X = np.linspace(-3.9, 4.1, 48, dtype=np.float32).reshape(12, 4)


class Gated(nn.Module):
    """A block that was fused, and that holds a function too."""

    def __init__(self):
        super().__init__()
        self.gate, self.up, self.down, self.function = (
            nn.Linear(4, 6),
            nn.Linear(4, 6),
            nn.Linear(6, 4),
            F.silu,
        )

    def forward(self, x):
        return self.down(self.function(self.gate(x)) * self.up(x))


class Holder(nn.Module):
    def __init__(self):
        super().__init__()
        self.function = functools.partial(F.gelu, approximate="tanh")

    def forward(self, x):
        return self.function(x)


def store(folder):
    rng, answers = np.random.default_rng(0), {}
    first, bias, second = (rng.standard_normal(shape, np.float32) for shape in ((6, 4), 6, (6, 3)))
    hidden = nonlin.swish.with_params(beta=1.5).learning("beta")
    network = nonlin.Network([(first, bias, hidden), (second.T, None, "softmax")])
    y, pullback = network.vjp(X)
    (folder / "network.pickle").write_bytes(pickle.dumps(network))
    answers |= {"network": y, "gradient for beta": pullback(y)[1][0][2]["beta"]}

    torch.manual_seed(0)
    inner = nn.Sequential(nn.Linear(4, 8), nn.Mish(), nn.Linear(8, 4))
    model = nn.Sequential(inner, Gated(), Holder(), nn.Linear(4, 4), nn.Tanh())
    torch.save(nonlin.torch.accelerate(model, more_memory=True), folder / "accelerated_blocks.pt")
    answers["accelerated"] = model(torch.tensor(X)).detach().numpy()
    np.savez(folder / "network_answers.npz", **answers)


if __name__ == "__main__":
    from tests.compatibility import store_networks  # A pickle must not name its classes by __main__.

    store_networks.store(Path(sys.argv[1]))
