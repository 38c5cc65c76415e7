"""Layouts, sizes, axes and values that the other suites leave out, against PyTorch."""

from functools import partial
from typing import NamedTuple

import numpy as np

import nonlin

from .. import cases, peers
from ..contest import Entry, compete, copies
from ..markdown import figure, folded, ratio, table
from ..results import NONLIN, grouped

TITLE = "Other layouts, sizes and values"
SIDE = 512


class Cell(NamedTuple):
    label: str
    dtype: str
    shape: tuple[int, ...]


def normal(*shape):
    return cases.normal(shape, "float32")


def layouts():
    wide = normal(SIDE, 2 * SIDE)
    yield "transposed", normal(SIDE, SIDE).T
    yield "every second element", wide[:, ::2]
    yield "half of each row", wide[:, :SIDE]
    yield "3 columns of 8", normal(80_000, 8)[:, :3]
    yield "20 columns of 40", normal(12_000, 40)[:, :20]
    yield "one row, broadcast", np.lib.stride_tricks.as_strided(normal(SIDE), (SIDE, SIDE), (0, 4))


def values():
    x = normal(SIDE * SIDE)
    yield "tiny", x * np.float32(1e-20)
    yield "subnormal", x * np.float32(1e-40)
    yield "saturated", x * 100
    yield "1% NaN", np.where(np.random.default_rng(1).random(x.shape) < 0.01, np.nan, x)


def sizes():
    for size in (1_000, 10_000, 10_000_000):
        yield f"{size:,}", normal(size)


def elementwise(torch):
    """Each is a task, a label, nonlin's call, PyTorch's, and their arguments."""
    functions = torch.nn.functional
    for name in ("relu", "silu", "gelu", "mish", "softplus"):
        for task, inputs in (("layouts", layouts), ("values", values), ("sizes", sizes)):
            for label, x in inputs():
                yield task, name, label, nonlin.get(name), getattr(functions, name), (x,)
    crossed = (normal(SIDE, SIDE).T, normal(SIDE, SIDE))
    yield (
        "layouts",
        "silu",
        "backward, grad transposed",
        nonlin.silu.backward,
        torch.ops.aten.silu_backward,
        crossed,
    )
    for label, x in (
        ("channels first", normal(8, 32, 28, 28)),
        ("channels first, 7 x 7", normal(128, 32, 7, 7)),
        ("channels last", normal(8, 28, 28, 32).transpose(0, 3, 1, 2)),
    ):
        yield (
            *("layouts", "prelu", label),
            lambda x, weight: nonlin.prelu(x, weight=weight),
            lambda x, weight: functions.prelu(x, weight.view(-1)),
            (x, normal(32, 1, 1)),
        )


def rowwise(torch):
    for length in (2, 5, 10, 16, 33, 4096, 50_000, 250_000):
        rest = 500_000 // length
        places = {"last": (rest, length), "first": (length, rest)}
        places |= {"middle": (rest // 20, length, 20)} if rest >= 20 else {}
        for place, shape in places.items():
            axis = 0 if place == "first" else 1
            ours, theirs = partial(nonlin.softmax, axis=axis), partial(torch.softmax, dim=axis)
            yield "rows", "softmax", f"{length:,} on the {place} axis", ours, theirs, (normal(*shape),)
    causal = np.tri(128, dtype=bool)
    yield (
        *("rows", "softmax", "causal mask"),
        lambda x, mask: nonlin.softmax(x, where=mask),
        lambda x, mask: torch.softmax(torch.where(mask, x, -np.inf), -1),
        (normal(24, 128, 128), causal),
    )


def run(options):
    if not peers.load("torch", options):
        return
    import torch

    for task, name, label, ours, theirs, arrays in (*elementwise(torch), *rowwise(torch)):
        if options.selects(name):
            tensors = [torch.from_numpy(array) for array in arrays]
            entries = [Entry(NONLIN, partial(ours, *arrays)), Entry("PyTorch", partial(theirs, *tensors))]
            exact = theirs(*(t.double() if t.is_floating_point() else t for t in tensors)).numpy()
            # The check is relative, so it has no say about NaN or about results below the floor.
            expected = exact if np.abs(exact).max() > 1e-30 else None
            cell = Cell(f"{name}: {label}", "float32", exact.shape)
            yield compete("sweep", task, cell, entries + copies(8 * exact.size), expected, options)


def section(results):
    parts = ["On NumPy arrays, against eager PyTorch alone, in ns per element."]
    for task, members in grouped(results, "task").items():
        rows = [[r.label, figure(r.least(NONLIN)), figure(r.least("PyTorch")), ratio(r)] for r in members]
        parts.append(folded(task, table(["Case", NONLIN, "PyTorch", "Speed-up"], rows)))
    return "\n\n".join(parts)
