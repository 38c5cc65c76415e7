"""Forward plus backward on tensors: recent functions, the loss and two norms, against PyTorch."""

from functools import partial
from types import SimpleNamespace

import numpy as np

import nonlin

from .. import cases, peers
from ..contest import Entry, compete
from ..markdown import figure, table
from ..results import NONLIN

TITLE = "Recent functions, cross-entropy and norms"
EAGER, COMPILED = "PyTorch", "torch.compile"
SIZES = (100_000, 1_000_000)
FUNCTIONS = (
    "sine",
    "gaussian",
    "golu",
    "telu",
    "star_relu",
    "acon",
    "entmax15",
    "softpick",
    "squash",
    "maxout",
    "crelu",
)
CLASSES = (10, 100, 1000, 50_257, 250_000)


def rms_norm(x, weight=1.0, eps=1e-6):
    return weight * x / np.sqrt(np.mean(x**2, axis=-1, keepdims=True) + eps)


def layer_norm(x, weight=1.0, bias=0.0, eps=1e-5):
    centred = x - x.mean(axis=-1, keepdims=True)
    return weight * centred / np.sqrt(x.var(axis=-1, keepdims=True) + eps) + bias


def contests(peer, options):
    """Each is a label, nonlin's function, PyTorch's, and the shapes of their arguments."""
    from ..peers.torch_learnable import LEARNABLE  # It imports PyTorch.

    torch, functional = peer.torch, peer.F
    for size in options.sizes or SIZES:
        for name in filter(options.selects, FUNCTIONS):
            ours = nonlin.get(name).with_params(**cases.PARAMETERS.get(name, {}))
            yield name, ours, peer.TABLE[name], [(max(size // 1000, 1), 1000)]
        for name in filter(options.selects, LEARNABLE):
            ours, theirs, shapes = LEARNABLE[name]
            yield f"{name}, learning", ours, theirs, [(max(size // 1000, 1), 1000), *shapes]
        for classes in CLASSES if options.selects("cross_entropy") else ():
            if rows := size // classes:
                labels = torch.from_numpy(np.random.default_rng(2).integers(classes, size=rows))
                ours = partial(nonlin.cross_entropy, labels=labels)
                theirs = partial(functional.cross_entropy, target=labels, reduction="none")
                yield f"cross_entropy, rows of {classes:,}", ours, theirs, [(rows, classes)]
    rms, layer = nonlin.activation(rms_norm), nonlin.activation(layer_norm)
    if options.selects("rms_norm"):
        yield (
            "typed rms_norm",
            lambda x, weight: rms(x, weight=weight),
            lambda x, weight: functional.rms_norm(x, (768,), weight, 1e-6),
            [(512, 768), (768,)],
        )
    if options.selects("layer_norm"):
        yield (
            "typed layer_norm",
            lambda x, weight, bias: layer(x, weight=weight, bias=bias),
            lambda x, weight, bias: functional.layer_norm(x, (768,), weight, bias),
            [(512, 768), (768,), (768,)],
        )


def run(options):
    if not (peer := peers.load("torch", options)):
        return
    torch = peer.torch

    @torch.enable_grad()
    def train(function, leaves, grad):
        return torch.autograd.grad(function(*leaves), leaves, grad)[0]

    for label, ours, eager, shapes in contests(peer, options):
        leaves = [peer.tensor(cases.normal(shape, "float32", seed)) for seed, shape in enumerate(shapes)]
        grad = peer.tensor(cases.normal(tuple(ours(*leaves).shape), "float32", seed=9))
        expected = train(eager, [a.double().requires_grad_() for a in leaves], grad.double()).numpy()
        torch.compiler.reset()  # Dynamo gives up on a function that it has compiled many times.
        compiled = torch.compile(lambda *arguments, eager=eager: eager(*arguments), dynamic=False)
        leaves = [a.detach().requires_grad_() for a in leaves]
        entries = [
            Entry(who, partial(train, function, leaves, grad), peer.to_numpy)
            for who, function in {NONLIN: ours, EAGER: eager, COMPILED: compiled}.items()
        ]
        case = SimpleNamespace(label=label, dtype="float32", shape=shapes[0])
        yield compete("training", "tensors, recent functions", case, entries, expected, options)


def section(results):
    def speedup(result, who):
        return f"{result.least(who) / result.least(NONLIN):.1f}" if result.least(who) else "-"

    rows = [
        [r.label, f"{r.size:,}", figure(r.least(NONLIN)), speedup(r, EAGER), speedup(r, COMPILED)]
        for r in results
    ]
    header = ["", "Elements", "nonlin, ns per element", "Over eager PyTorch", f"Over `{COMPILED}`"]
    return "Forward and backward through autograd, in float32.\n\n" + table(header, rows)
