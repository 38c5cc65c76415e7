"""A training step on a network's derivatives for its inputs: the terms, a loss, and the weights' gradients.

`--only eager` leaves out the peer that takes minutes to compile.
"""

import itertools
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

import nonlin

from .. import peers
from ..contest import Entry, compete
from ..markdown import figure, table
from ..peers import derivatives as rivals
from ..results import NONLIN, grouped
from .pytorch import thread_counts, threads

TITLE = "Derivatives of a network"
NESTED, JAX, BY_HAND = "nested autograd", "jitted JAX", "by hand, compiled"
TERMS = {
    "laplacian": ((), "jacobian", "laplacian"),
    "third": ((), (0,), (0, 0), (0, 0, 0)),
    "jacobian": ("jacobian",),
}
MODULES = {"tanh": "Tanh", "silu": "SiLU", "mish": "Mish"}


class Case(NamedTuple):
    points: int
    inputs: int
    layers: int
    width: int
    activation: str = "tanh"
    wanted: str = "laplacian"

    @property
    def label(self):
        kind = {"laplacian": "", "third": "; third order", "jacobian": "; the Jacobian only"}[self.wanted]
        return f"{self.points:,}; {self.inputs}, {self.layers} of {self.width}, 1; {self.activation}{kind}"


CASES = (
    Case(10_000, 2, 8, 20),
    Case(4096, 2, 4, 64),
    Case(2000, 3, 4, 50, "mish"),
    Case(2048, 10, 3, 64, "silu"),
    Case(4096, 2, 4, 40, wanted="third"),
    Case(200, 2, 4, 32),
    Case(2048, 3, 3, 256),
    Case(4096, 30, 3, 64, "silu", "jacobian"),
)


def loss(terms):
    return sum((term * term).sum() for term in terms)


def torch_entries(torch, case, dtype, options):
    nn, widths = torch.nn, (case.inputs, *[case.width] * case.layers, 1)
    torch.manual_seed(0)
    pairs = (
        (nn.Linear(*pair), getattr(nn, MODULES[case.activation])()) for pair in itertools.pairwise(widths)
    )
    model = nn.Sequential(*itertools.chain(*pairs))[:-1].to(getattr(torch, dtype))
    for linear in model[::2]:
        nn.init.xavier_normal_(linear.weight)
    x, arrays = torch.randn(case.points, case.inputs, dtype=getattr(torch, dtype)), list(model.parameters())
    terms = nonlin.torch.network(model).derivatives(*TERMS[case.wanted])
    losses = {
        NONLIN: lambda: loss(terms(x)),
        NESTED: lambda: loss(rivals.nested(torch, model, x, case.wanted)),
    }
    if "eager" not in options.only:
        torch.compiler.reset()
        ops = SimpleNamespace(tanh=torch.tanh, sigmoid=torch.sigmoid, softplus=nn.functional.softplus)
        losses[BY_HAND] = torch.compile(
            lambda: loss(rivals.streams(ops, case.activation, arrays, x, case.wanted))
        )

    @torch.enable_grad()
    def step(own):
        return torch.autograd.grad(own(), arrays, allow_unused=True)[0]

    return [Entry(who, partial(step, own)) for who, own in losses.items()], x, arrays


def jax_entries(jax, case, x, arrays):
    """JAX's own nested modes, and the streams by hand. The faster counts."""
    x, arrays = jax.numpy.array(x.numpy()), [jax.numpy.array(a.detach().numpy()) for a in arrays]
    ops = SimpleNamespace(tanh=jax.numpy.tanh, sigmoid=jax.nn.sigmoid, softplus=jax.nn.softplus)
    for terms in partial(rivals.by_jvp, jax), partial(rivals.streams, ops):
        step = jax.jit(
            jax.grad(lambda arrays, x, terms=terms: loss(terms(case.activation, arrays, x, case.wanted)))
        )
        yield Entry(JAX, lambda step=step: jax.block_until_ready(step(arrays, x))[0])


def run(options):
    if not (peer := peers.load("torch", options)):
        return
    torch, jax_peer = peer.torch, peers.load("jax", options)
    for case, dtype in itertools.product(CASES, options.dtypes or ("float32", "float64")):
        if dtype not in ("float32", "float64") or case.points not in (options.sizes or [case.points]):
            continue
        for count in thread_counts(options):
            with threads(torch, count):
                entries, x, arrays = torch_entries(torch, case, dtype, options)
                if jax_peer and count == options.threads:  # Its threads are fixed when it is imported.
                    entries += jax_entries(jax_peer.jax, case, x, arrays)
                # The first weight's gradient is a sum that cancels, so it is checked as a whole.
                ours, *others = (np.asarray(entry.call()) for entry in entries)
                assert all(np.abs(other - ours).max() < 1e-3 * np.abs(ours).max() for other in others), case
                shown = SimpleNamespace(label=case.label, dtype=dtype, shape=(count,))
                own = replace(options, threads=count, rounds=min(options.rounds, 5))
                result = compete("derivatives", "training step", shown, entries, None, own, unit="us/call")
            yield result


def section(results):
    def over(result, peer):
        return f"{result.least(peer) / result.least(NONLIN):.1f}" if peer in result.times else ""

    rows = [
        [
            label,
            dtype,
            r.size,
            figure(r.least(NONLIN) / 1e3),
            *(over(r, peer) for peer in (NESTED, JAX, BY_HAND)),
        ]
        for (label, dtype), own in grouped(results, lambda r: (r.label, r.dtype)).items()
        for r in own
    ]
    header = [
        "Points; widths",
        "dtype",
        "Threads",
        "ms",
        *(f"Over {peer}" for peer in (NESTED, JAX, BY_HAND)),
    ]
    return (
        "One training step on tensors: the value, the Jacobian and the Laplacian unless stated, a loss, and "
        "its gradient for the weights. JAX's time is the better of its nested modes and the streams by hand. "
        "A blank was not measured.\n\n"
    ) + table(header, rows)
