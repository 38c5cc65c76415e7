"""Tensors through autograd, against eager PyTorch and torch.compile; small calls; whole models."""

import copy
import math
import os
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import nonlin

from .. import cases, peers
from ..contest import Entry, compete
from ..markdown import figure, folded, ratio, table
from ..results import NONLIN, PER_ELEMENT, grouped

TITLE = "PyTorch"
EAGER, COMPILED = "PyTorch", "torch.compile"
SIZES = (100_000, 1_000_000, 16_000_000)
SMALL = 256
FUNCTIONS = ("mish", "gelu", "gelu_tanh", "silu", "sigmoid", "tanh", "softplus", "elu", "relu", "hard_swish")
FUNCTIONS += ("softmax", "log_softmax", "glu", "swiglu")
# Compiling takes seconds for each function, and so does timing the largest size.
IN_DEPTH = ("mish", "gelu", "softmax", "swiglu")
OTHER_DTYPES = ("bfloat16", "float64")


@contextmanager
def threads(torch, count):
    """Lifts the run's hold on one CPU, which PyTorch's threads would inherit."""
    before, pinned = torch.get_num_threads(), hasattr(os, "sched_setaffinity")
    if pinned:
        cpus = os.sched_getaffinity(0)
        os.sched_setaffinity(0, range(os.cpu_count()) if count > before else cpus)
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
    if options.threads > 1:
        return (options.threads,)
    return sorted({1, len(os.sched_getaffinity(os.getppid())) if hasattr(os, "sched_getaffinity") else 1})


def both_passes(peer, function, x, grad):
    return lambda: peer.torch.autograd.grad(function(x), x, grad)[0]


def throughput(peer, case, count, options):
    torch, eager = peer.torch, peer.TABLE[case.name]
    x = peer.tensor(case.x).requires_grad_()
    grad = peer.tensor(cases.normal(tuple(eager(x).shape), case.dtype, seed=1))
    contestants = {NONLIN: partial(case.activation, **case.keywords), EAGER: eager}
    if case.name in IN_DEPTH and case.dtype == "float32" and count == options.threads:
        contestants[COMPILED] = torch.compile(lambda x: eager(x), dynamic=True)
    entries = [Entry(name, both_passes(peer, f, x, grad), peer.to_numpy) for name, f in contestants.items()]
    large = x.numel() > 4_000_000
    expected = None if large else peer.backward_reference(case, peer.to_numpy(grad))
    timing = replace(options, threads=count, rounds=min(options.rounds, 3 if large else 7))
    return compete("pytorch", f"autograd, {count} thread{'s' * (count > 1)}", case, entries, expected, timing)


def small_call(peer, name, tracked, options):
    case = cases.Case(name, "float32", (SMALL,))
    x = peer.tensor(case.x).requires_grad_(tracked)
    functions = {NONLIN: partial(case.activation, **case.keywords), EAGER: peer.TABLE[name]}
    grad = peer.torch.ones_like(functions[EAGER](x))
    entries = [
        Entry(who, both_passes(peer, f, x, grad) if tracked else partial(f, x))
        for who, f in functions.items()
    ]
    task = "small call, forward + backward" if tracked else "small call, forward"
    result = compete("pytorch", task, case, entries, None, options, unit="us/call")
    result.extra["extra_us"] = round(result.least(NONLIN) - result.least(EAGER), 2)
    return result


def models(torch):
    """Randomly initialised, since the weights' values do not matter here. Each comes with its input."""
    import transformers

    nn = torch.nn
    blocks = [
        layer
        for width in (3, 32, 32, 32)
        for layer in (nn.Conv2d(width, 32, 3, padding=1), nn.BatchNorm2d(32), nn.Mish())
    ]
    yield "Mish convolutional network, 8 images", nn.Sequential(*blocks), torch.randn(8, 3, 32, 32)
    tokens = torch.randint(1000, (1, 128))
    gpt = transformers.GPT2Config(n_layer=2, vocab_size=1000, bos_token_id=0, eos_token_id=0)
    bert = transformers.DistilBertConfig(n_layers=2, vocab_size=1000)
    llama = transformers.LlamaConfig(
        hidden_size=512, intermediate_size=1376, num_hidden_layers=2, num_attention_heads=8, vocab_size=1000
    )
    for title, config in ("GPT-2", gpt), ("DistilBERT", bert), ("Llama, width 512", llama):
        yield f"{title}, 2 layers, 128 tokens", transformers.AutoModel.from_config(config), tokens


def whole_models(torch, options):
    def infer(model, x):
        with torch.inference_mode():
            return model.eval()(x)

    @torch.enable_grad()
    def train(model, x, optimiser):
        optimiser.zero_grad()
        y = model.train()(x)
        getattr(y, "last_hidden_state", y).square().mean().backward()
        optimiser.step()

    for label, model, x in models(torch):
        pair = {NONLIN: nonlin.torch.accelerate(copy.deepcopy(model)), EAGER: model}
        case = SimpleNamespace(label=label, dtype="float32", shape=x.shape)
        for task in "inference", "training step":
            entries = []
            for who, m in pair.items():
                step = partial(train, m, x, torch.optim.SGD(m.parameters(), lr=1e-6))
                entries.append(Entry(who, partial(infer, m, x) if task == "inference" else step))
            timing = replace(options, rounds=min(options.rounds, 5))
            yield compete("pytorch", f"model, {task}", case, entries, None, timing, unit="us/call")


def run(options):
    if not (peer := peers.load("torch", options)):
        return
    chosen = replace(options, only=tuple(name for name in options.only or FUNCTIONS if name in peer.TABLE))
    if not chosen.only:
        return
    for count in thread_counts(options):
        with threads(peer.torch, count):
            for dtype in options.dtypes or ("float32", *OTHER_DTYPES):
                for case in cases.select(chosen, dtype, options.sizes or SIZES):
                    usual = case.name == "mish" or (
                        dtype == "float32"
                        and case.shape[-1] != 100
                        and (case.name in IN_DEPTH or math.prod(case.shape) < SIZES[-1])
                    )
                    if case.name not in cases.RANDOM and (usual or options.only):
                        yield throughput(peer, case, count, options)
    with threads(peer.torch, options.threads):
        for tracked in False, True:
            for name in chosen.only:
                yield small_call(peer, name, tracked, options)
        if not options.only:
            yield from whole_models(peer.torch, options)


def section(results):
    parts = [
        "Forward and backward through autograd, in ns per element. The speed-up is over the faster of "
        "eager PyTorch and, where it was timed, `torch.compile`."
    ]
    contestants = (NONLIN, EAGER, COMPILED)
    for task, members in grouped([r for r in results if r.unit == PER_ELEMENT], "task").items():
        rows = [
            [r.label, r.dtype, f"{r.size:,}", *(figure(r.least(who)) for who in contestants), ratio(r)]
            for r in members
        ]
        parts.append(folded(task, table(["Function", "dtype", "Elements", *contestants, "Speed-up"], rows)))
    small = [
        [r.label, r.task.removeprefix("small call, "), figure(r.least(NONLIN)), figure(r.least(EAGER))]
        for r in results
        if r.task.startswith("small call")
    ]
    parts.append(folded(f"Microseconds for {SMALL} elements", table(["Function", "", NONLIN, EAGER], small)))
    whole = [
        [
            r.label,
            r.task.removeprefix("model, "),
            *(figure(r.least(w) / 1e3) for w in (NONLIN, EAGER)),
            ratio(r),
        ]
        for r in results
        if r.task.startswith("model")
    ]
    parts.append("Whole models after `accelerate`, in milliseconds:")
    parts.append(table(["Model", "", NONLIN, EAGER, "Speed-up"], whole))
    return "\n\n".join(parts)
