"""Dense layers and whole networks, against each peer's own products and activations."""

import itertools
import math
from typing import NamedTuple

import numpy as np

import nonlin

from .. import cases, peers
from ..contest import Entry, compete
from ..markdown import figure, ratio, table
from ..peers import networks
from ..results import NONLIN, grouped

TITLE = "Dense layers"
TORCH = "PyTorch"


class Case(NamedTuple):
    rows: int
    widths: tuple[int, ...]
    activation: str = "gelu"
    dtype: str = "float32"
    order: str = "C"

    @property
    def shape(self):
        return self.rows, self.widths[0]

    @property
    def label(self):
        by_column = ", weights by column" * (self.order == "F")
        rows = f"{self.rows:,} row" + "s" * (self.rows > 1)
        return f"{rows}; {', '.join(map(str, self.widths))}; {self.activation}{by_column}"

    def arrays(self):
        """The input and the layers. A network's last layer has no activation, but a single layer has."""
        rng, layers = np.random.default_rng(0), []
        for inputs, outputs in itertools.pairwise(self.widths):
            weight = cases.aligned((outputs, inputs)[:: 1 if self.order == "C" else -1], self.dtype)
            weight[...] = rng.standard_normal(weight.shape, np.float32) / math.sqrt(inputs)
            bias = (rng.standard_normal(outputs) / 10).astype(self.dtype)
            layers.append((weight if self.order == "C" else weight.T, bias, self.activation))
        if len(layers) > 1:
            layers[-1] = (*layers[-1][:2], None)
        x = cases.aligned(self.shape, self.dtype)
        x[...] = rng.standard_normal(self.shape)
        return x, layers


def in_both_orders(*listed):
    return [case._replace(order=order) for case in listed for order in "CF"]


WIDE = (768, 3072)
SMALL = [
    Case(256, (64, 128, 128, 10), "silu"),
    Case(301, (37, 101, 75, 9), "tanh"),
    Case(4096, (3, 64, 64, 64, 1), "silu"),
    Case(10_007, (13, 50, 27, 5), "relu"),
    Case(65_536, (32, 64, 64, 64, 16)),
    Case(65_536, (16, 32, 32, 32, 16)),
]
TASKS = {
    "wide": [
        *in_both_orders(Case(64, WIDE), Case(128, WIDE), Case(197, (1001, 777)), Case(1024, (2048, 512))),
        Case(512, (384, 1536, 384)),
        Case(256, (784, 256, 256, 16)),
    ],
    "small": [*SMALL, Case(256, (64, 128, 128, 16))],
    "few rows": [
        *in_both_orders(*(Case(rows, WIDE) for rows in (1, 2, 4, 8, 16))),
        Case(7, (1001, 777)),
        Case(13, (2048, 2048)),
    ],
    "one row": [Case(1, (20, 64, 64, 3), "silu")],
    "16 bits": [Case(rows, WIDE, dtype=dtype) for dtype in ("float16", "bfloat16") for rows in (1, 16, 128)],
    "forward and backward": [*SMALL, Case(256, (784, 256, 256, 16)), Case(512, (384, 1536, 384))],
}


def exact(x, layers):
    values = x.astype(np.float64)
    for weight, bias, name in layers:
        values = nonlin.get(name or "identity")(
            values @ weight.T.astype(np.float64) + bias.astype(np.float64)
        )
    return values


def inference(case, options):
    x, layers = case.arrays()
    network = nonlin.Network(layers)
    entries = [Entry(NONLIN, lambda: network(x))]
    for name, make in networks.ENTRIES.items():
        if (case.dtype == "float32" or name == "torch") and (peer := peers.load(name, options)):
            entries += make(peer, layers, x)
    return entries, exact(x, layers)


def training(case, options):
    """The gradients for every weight and bias. That for the first weight is checked against PyTorch's."""
    x, layers = case.arrays()
    network, grad = nonlin.Network(layers), cases.normal((case.rows, case.widths[-1]), case.dtype) / case.rows
    entries, expected = [Entry(NONLIN, lambda: network.vjp(x, input_gradient=False)[1](grad)[1][0][0])], None
    if torch_peer := peers.load("torch", options):
        torch = torch_peer.torch

        def through_autograd(dtype):
            run, leaves = networks.torch_function(
                torch_peer, [(w.astype(dtype), b.astype(dtype), f) for w, b, f in layers]
            )
            leaves = [leaf.requires_grad_() for leaf in leaves]
            given, seed = (torch.from_numpy(array.astype(dtype)) for array in (x, grad))
            return torch.enable_grad()(lambda: torch.autograd.grad(run(given), leaves, seed)[0])

        entries.append(Entry(TORCH, through_autograd(case.dtype)))
        expected = None if case.activation == "relu" else through_autograd("float64")().numpy()
    if jax_peer := peers.load("jax", options):
        jax, (run, arrays) = jax_peer.jax, networks.jax_function(jax_peer, layers)

        @jax.jit
        def both(arrays, given, seed):
            y, pullback = jax.vjp(lambda arrays: run(arrays, given), arrays)
            return y, pullback(seed)[0]

        given, seed = jax.numpy.array(x), jax.numpy.array(grad)
        entries.append(
            Entry(
                jax_peer.NAME,
                lambda: jax.block_until_ready(both(arrays, given, seed)),
                lambda r: np.asarray(r[1][0][0]).T,
            )
        )
    return entries, expected


def run(options):
    for task, listed in TASKS.items():
        for case in listed:
            chosen = options.selects(case.activation) or task in options.only
            if (
                chosen
                and case.dtype in (options.dtypes or [case.dtype])
                and case.rows in (options.sizes or [case.rows])
            ):
                entries, expected = (training if task == "forward and backward" else inference)(case, options)
                result = compete("layers", task, case, entries, expected, options, unit="us/call")
                products = sum(map(math.prod, itertools.pairwise(case.widths))) * case.rows
                if task != "forward and backward" and NONLIN in result.times:
                    result.extra["gflops"] = round(2 * products / result.least(NONLIN) / 1e3)
                yield result


def section(results):
    def row(result):
        over_torch = result.least(TORCH) and f"{result.least(TORCH) / result.least(NONLIN):.1f}"
        label = result.label + f"; {result.dtype}" * (result.dtype != "float32")
        ours = figure(result.least(NONLIN)), result.extra.get("gflops", "")
        return [label, *ours, over_torch or "", ratio(result), result.fastest_peer or ""]

    header = ["Microseconds", "GFLOP/s", "Over PyTorch", "Over the fastest peer", "Which is"]
    tables = [
        table([task.capitalize(), *header], map(row, own)) for task, own in grouped(results, "task").items()
    ]
    method = (
        "`Network` on ndarrays. A network's last layer has no activation. Forward and backward is `vjp` for "
        "the weights and biases. ONNX Runtime and OpenVINO have repacked their weights beforehand. In 16 "
        "bits PyTorch is the only peer."
    )
    return "\n\n".join([method, *tables])
