"""Time the Triton kernels on a GPU, beside a copy, eager PyTorch, torch.compile and Liger-Kernel."""

import argparse
import functools
import importlib.util
import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

import nonlin
from benchmarks.speed.cases import PARAMETERS
from benchmarks.speed.contest import TOLERANCE
from nonlin.adapters.torch import cuda, devices

WIDTH = 4096
ROW_LENGTHS = (128, 1024, 4096, 32768)


class Contest(NamedTuple):
    name: str
    label: str
    ours: Callable  # Takes the tensors, and gives a tensor or several.
    tensors: tuple
    peers: dict  # Each with the least ratio of its time to nonlin's that meets the target.


@nonlin.activation
def tanh_exp(x, scale=1.5):
    return x * np.tanh(np.exp(scale * x)) + 0.1 * x


def eager_tanh_exp(x):
    return x * torch.tanh(torch.exp(1.5 * x)) + 0.1 * x


def with_backward(function):
    def both(grad, *inputs):
        leaves = [a.detach().requires_grad_() for a in inputs]
        y = function(*leaves)
        return y.detach(), *torch.autograd.grad(y, leaves, grad)

    return both


def copying(x, arrays):
    """A device-to-device copy that moves as many bytes as reading or writing so many arrays like x."""
    source = x.new_zeros(x.numel() * arrays // 2)
    target = torch.empty_like(source)
    return {"copy": (lambda *_: target.copy_(source), 0.9)}


def liger(name):
    if importlib.util.find_spec("liger_kernel") is None:
        return {}
    from liger_kernel.ops.geglu import LigerGELUMulFunction
    from liger_kernel.ops.swiglu import LigerSiLUMulFunction

    function = LigerSiLUMulFunction if name == "silu" else LigerGELUMulFunction
    return {"Liger": (with_backward(function.apply), 1.0)}


def contests(grad, x, up):
    for name in nonlin.names():
        function, options = nonlin.get(name), PARAMETERS.get(name, {})
        if function.kind == "elementwise":
            yield Contest(name, "forward", functools.partial(function, **options), (x,), copying(x, 2))
            backward = functools.partial(function.backward, **options)
            yield Contest(name, "backward", backward, (grad, x), copying(x, 3))
    for name in ("softmax", "log_softmax"):
        for length in (length for length in ROW_LENGTHS if x.numel() % length == 0):
            function, rows = nonlin.get(name), (grad.view(-1, length), x.view(-1, length))
            yield Contest(name, f"forward, rows of {length}", function, rows[1:], copying(x, 2))
            yield Contest(name, f"backward, rows of {length}", function.backward, rows, copying(x, 3))
    units = {"silu": lambda a, b: F.silu(a) * b, "gelu_tanh": lambda a, b: F.gelu(a, approximate="tanh") * b}
    for name, eager in units.items():
        compiled = torch.compile(eager, dynamic=False)
        peers = {"eager": (with_backward(eager), 1.5), "compiled": (with_backward(compiled), 1.0)}
        ours = with_backward(nonlin.get(name).gated)
        yield Contest(name, "gated, both ways", ours, (grad, x, up), peers | liger(name))
    peers = {"eager": (with_backward(eager_tanh_exp), 3.0)}
    yield Contest("formula", "both ways", with_backward(tanh_exp), (grad, x), peers)


def is_right(contest):
    """Whether the first and last rows agree with nonlin's float64 results on the CPU."""
    results = contest.ours(*contest.tensors)
    expected = contest.ours(*(a[[0, -1]].cpu().double() for a in contest.tensors))
    pairs = zip(results, expected, strict=True) if isinstance(results, tuple) else [(results, expected)]
    tolerance = TOLERANCE[str(contest.tensors[0].dtype).removeprefix("torch.")]
    return all(torch.allclose(a[[0, -1]].cpu().double(), b, tolerance, tolerance) for a, b in pairs)


def milliseconds(call):
    """Time on the device, by CUDA events, with the L2 cache cleared before each call."""
    from triton.testing import do_bench

    return do_bench(call, warmup=5, rep=20, return_mode="min")


def report(contest, rounds):
    calls = {"nonlin": contest.ours} | {name: call for name, (call, _) in contest.peers.items()}
    times = dict.fromkeys(calls, float("inf"))
    for _ in range(rounds):
        for name, call in calls.items():
            # Liger writes its gradients over its inputs.
            times[name] = min(
                times[name], milliseconds(functools.partial(call, *map(torch.clone, contest.tensors)))
            )
    ratios = [(name, times[name] / times["nonlin"], target) for name, (_, target) in contest.peers.items()]
    verdicts = [
        f"{ratio:.2f}x {name} ({'meets' if ratio >= target else 'MISSES'} {target})"
        for name, ratio, target in ratios
    ]
    return f"{contest.name:18}{contest.label:26}{1000 * times['nonlin']:9.1f} us  " + ", ".join(verdicts)


def run(device, sizes, dtypes, only, rounds):
    """Prints a line for each contest. Returns those in which nonlin was wrong."""
    wrong = []
    for dtype in dtypes:
        for size in sizes:
            print(f"\n{dtype}, {size:,} elements")
            torch.compiler.reset()  # Past its limit of shapes, torch.compile would run eagerly.
            torch.manual_seed(0)
            shape = (max(size // WIDTH, 1), WIDTH)
            tensors = [torch.randn(shape, device=device, dtype=getattr(torch, dtype)) for _ in range(3)]
            for contest in contests(*tensors):
                if only and contest.name not in only:
                    continue
                if is_right(contest):
                    print(report(contest, rounds), flush=True)
                else:
                    wrong.append(f"{contest.name} {contest.label} ({dtype})")
    return wrong


def main():
    def comma_list(text):
        return text.split(",")

    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--only", type=comma_list, default=[], help="such as silu,softmax,formula")
    parser.add_argument("--dtype", type=comma_list, default=["float32", "bfloat16"])
    parser.add_argument("--sizes", type=comma_list, default=[1 << 24, 1 << 27], help="element counts")
    parser.add_argument("--rounds", type=int, default=3, help="interleaved timings of each")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("PyTorch sees no CUDA device")
    device = torch.device("cuda", torch.cuda.current_device())
    if devices.kernels_for(device) is not cuda:
        sys.exit("nonlin has no kernels for this device: NONLIN_BACKEND=triton says why")
    import triton

    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, Triton {triton.__version__}")
    if wrong := run(device, list(map(int, options.sizes)), options.dtype, options.only, options.rounds):
        sys.exit("nonlin gave wrong answers: " + ", ".join(wrong))


if __name__ == "__main__":
    main()
