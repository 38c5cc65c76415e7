"""Tensors against eager PyTorch, in inference and through autograd."""

import math
import os
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

import nonlin

from .. import cases, machine, peers
from ..contest import Entry, compete
from ..markdown import figure, folded, mean_ratio, table
from ..results import NONLIN, PER_ELEMENT, grouped

TITLE = "PyTorch"
EAGER = "PyTorch"
INFERENCE, TRAINING = "tensors, forward", "tensors, forward + backward"
DTYPES = ("float32", "float64", "float16", "bfloat16")
SIZE, SMALL, LARGE = 256_000, 256, 4_000_000
SIZES = (1, 10_000, 100_000, 1_000_000, 16_000_000)
IN_DEPTH = ("relu", "sigmoid", "gelu", "mish", "softmax", "swiglu")
PRELU, GATED = "prelu, learned", "silu.gated"
REPEATS = {"identity", "general_relu", "shrink", "thresholded_relu"}  # PyTorch runs another row's code.

# Each takes a function that draws a tensor of a shape, and gives SIZE elements with channels on axis 1.
LAYOUTS = {
    "contiguous": lambda draw: draw(10, 64, 20, 20),
    "channels last": lambda draw: draw(10, 20, 20, 64).permute(0, 3, 1, 2),
    "transposed": lambda draw: draw(640, 400).t(),
    "every second element": lambda draw: draw(400, 1280)[:, ::2],
    "20 columns of 40": lambda draw: draw(12_800, 40)[:, :20],
    "one row, expanded": lambda draw: draw(640).expand(400, 640),
}
# These apply to the gradient of a contiguous result.
GRADIENTS = {
    "gradient of a sum": lambda grad: grad.new_ones(()).expand_as(grad),
    "transposed gradient": lambda grad: grad.t().contiguous().t(),
}


class Cell(NamedTuple):
    """One place in a table."""

    title: str
    row: str
    column: str
    ours: Callable
    theirs: Callable
    tensors: tuple
    lay_out_gradient: Callable | None = None


@contextmanager
def threads(torch, count):
    """Lifts the run's hold on one CPU, which PyTorch's threads would inherit."""
    before, pinned = torch.get_num_threads(), hasattr(os, "sched_setaffinity")
    if pinned:
        cpus = os.sched_getaffinity(0)
        os.sched_setaffinity(0, machine.ALL_CPUS if count > before else cpus)
    torch.set_num_threads(count)
    try:
        with torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(before)
        if pinned:
            os.sched_setaffinity(0, cpus)


def thread_counts(options):
    """One thread and all, unless the options name a number."""
    return (options.threads,) if options.threads > 1 else sorted({1, len(machine.ALL_CPUS)})


def draw(peer, *shape, dtype="float32"):
    return peer.tensor(cases.normal(shape, dtype))


def rows_of(peer, size, dtype="float32"):
    length = min(size + size % 2, 1000)
    return draw(peer, max(size // length, 1), length, dtype=dtype)


def contestants(peer, name, x):
    """nonlin's function, PyTorch's, and their arguments."""
    torch = peer.torch
    if name == PRELU:
        weight, shape = torch.linspace(0.1, 0.3, x.shape[1]), (-1,) + (1,) * (x.ndim - 2)
        return (lambda x, w: nonlin.prelu(x, weight=w.view(shape))), torch.prelu, (x, weight)
    if name == GATED:
        return nonlin.silu.gated, (lambda gate, up: peer.TABLE["silu"](gate) * up), (x, x.flip(0))
    return nonlin.get(name).with_params(**cases.PARAMETERS.get(name, {})), peer.TABLE[name], (x,)


def selected(options, names):
    return [name for name in names if options.selects(name.replace(".", ",").split(",")[0])]


def by_dtype(peer, options):
    for name in selected(options, sorted((peer.TABLE.keys() & nonlin.names()) - REPEATS - cases.RANDOM)):
        for dtype in options.dtypes or DTYPES:
            x = rows_of(peer, SIZE, dtype)
            yield Cell("Functions", name, dtype, *contestants(peer, name, x))


def by_size(peer, options):
    title = f"Sizes, {options.threads} thread{'s' * (options.threads > 1)}"
    for name in selected(options, IN_DEPTH):
        for size in options.sizes or SIZES:
            x = rows_of(peer, size) if size > 1 or name == "swiglu" else draw(peer, 1)
            yield Cell(title, name, f"{size:,}", *contestants(peer, name, x))


def by_layout(peer, options):
    for name in selected(options, ("relu", "silu", "softmax", GATED, PRELU)):
        for layout, make in LAYOUTS.items():
            yield Cell("Layouts", layout, name, *contestants(peer, name, make(partial(draw, peer))))
        for layout, make in GRADIENTS.items():
            yield Cell("Layouts", layout, name, *contestants(peer, name, draw(peer, 400, 640)), make)


def by_row(peer, options):
    for length in (2, 10, 100, 1000, 250_000) if options.selects("softmax") else ():
        count = max(SIZE // length, 4)
        side = math.isqrt(count)
        shapes = {"first": (length, count), "middle": (side, length, side), "last": (count, length)}
        for axis, (place, shape) in zip((0, 1, -1), shapes.items(), strict=True):
            pair = partial(nonlin.softmax, axis=axis), partial(peer.torch.softmax, dim=axis)
            yield Cell("Softmax by row length", f"{length:,}", f"{place} axis", *pair, (draw(peer, *shape),))


def compiled(peer, options):
    """Two functions only, since each takes seconds to compile."""
    for name in selected(options, ("mish", "swiglu")):
        ours, eager, tensors = contestants(peer, name, rows_of(peer, SIZE))
        theirs = peer.torch.compile(lambda x, eager=eager: eager(x))
        yield Cell("Against torch.compile", name, "float32", ours, theirs, tensors)


def small_calls(peer, options):
    for name in selected(options, ("relu", "mish", "softmax", "swiglu", GATED, PRELU)):
        yield Cell("small", name, "", *contestants(peer, name, draw(peer, 1, SMALL)))


def contests(peer, cell, options):
    torch, x = peer.torch, cell.tensors[0]
    grad = peer.tensor(cases.normal(tuple(cell.ours(*cell.tensors).shape), dtype := str(x.dtype)[6:], seed=1))
    grad = cell.lay_out_gradient(grad) if cell.lay_out_gradient else grad

    def infer(function, tensors, grad):
        return partial(function, *tensors)

    def train(function, tensors, grad):
        leaves = [a.detach().requires_grad_() for a in tensors]
        return lambda: torch.autograd.grad(function(*leaves), leaves, grad)[0]

    case = SimpleNamespace(label=": ".join(filter(None, cell[:3])), dtype=dtype, shape=x.shape)
    large = x.numel() > LARGE
    timing = replace(options, rounds=min(options.rounds, 2 if large else 15 if x.numel() <= SMALL else 5))
    unit = "us/call" if x.numel() <= SMALL else PER_ELEMENT
    for task, call in (INFERENCE, infer), (TRAINING, train):
        if (task == INFERENCE and cell.lay_out_gradient) or (task == TRAINING and cell.row in peer.FLAT):
            continue
        pair = {NONLIN: cell.ours, EAGER: cell.theirs}
        entries = [Entry(who, call(f, cell.tensors, grad), peer.to_numpy) for who, f in pair.items()]
        expected = None
        # PyTorch in float64 is a fair judge only of these. Long sums, kinks and overflow part the others.
        if dtype == "float32" and x.numel() <= SIZE and not cell.lay_out_gradient:
            with torch.compiler.set_stance("force_eager"):
                expected = call(cell.theirs, [a.double() for a in cell.tensors], grad.double())().numpy()
        yield compete("pytorch", task, case, entries, expected, timing, unit)


def run(options):
    if not (peer := peers.load("torch", options)):
        return
    sweeps = [(by_dtype, options.threads), *((by_size, count) for count in thread_counts(options))]
    if not options.sizes and not options.dtypes:
        sweeps += [(sweep, options.threads) for sweep in (by_layout, by_row, small_calls, compiled)]
    for sweep, count in sweeps:
        timing = replace(options, threads=count)
        with threads(peer.torch, count):
            results = [result for cell in sweep(peer, timing) for result in contests(peer, cell, timing)]
        for members in grouped(results, "group").values():
            yield from members


def part(index):
    return lambda result: result.label.split(": ")[index]


def speedups(results):
    def both(members):
        return " / ".join(
            mean_ratio(grouped(members, "task").get(t, [])) or "-" for t in (INFERENCE, TRAINING)
        )

    rows = [
        [row, *map(both, grouped(members, part(2)).values())]
        for row, members in grouped(results, part(1)).items()
    ]
    return table(["", *grouped(results, part(2))], rows)


def section(results):
    tables = grouped(results, part(0))
    small = [
        [name, *(" / ".join(figure(result.least(who)) for result in members) for who in (NONLIN, EAGER))]
        for name, members in grouped(tables.pop("small"), part(1)).items()
    ]
    return "\n\n".join(
        [
            "Speed-ups over eager PyTorch: forward alone / forward and backward through autograd. Unless a "
            f"table says otherwise, tensors are float32 with about {SIZE:,} elements, in rows of 1,000.",
            *(folded(title, speedups(members)) for title, members in tables.items()),
            folded(f"Microseconds for {SMALL} elements", table(["", NONLIN, EAGER], small)),
        ]
    )
