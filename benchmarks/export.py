"""Exports beside what one would write by hand: `python -m benchmarks.export`. It needs cc."""

import ctypes
import functools
import itertools
import logging
import subprocess
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization

import nonlin

WIDTHS = (16, 64, 64, 4)
BY_HAND = {"relu": "s > 0 ? s : 0", "tanh": "tanhf(s)", "mish": "s * tanhf(log1pf(expf(s)))", None: "s"}
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(2000, WIDTHS[0])).astype(np.float32)
ARRAYS = [
    (
        RANDOM.normal(0, inputs**-0.5, (outputs, inputs)).astype(np.float32),
        RANDOM.normal(0, 0.1, outputs).astype(np.float32),
    )
    for inputs, outputs in itertools.pairwise(WIDTHS)
]


def layers_with(activation):
    return [(*arrays, activation) for arrays in ARRAYS[:-1]] + [(*ARRAYS[-1], None)]


def plain_loops(layers):
    """The usual C: for each unit, a dot product and then the activation."""
    lines = ["#include <math.h>", "static void network(const float *h0, float *y) {"]
    for n, (weight, bias, activation) in enumerate(layers):
        outputs, inputs = weight.shape
        lines += [
            f"static const float w{n}[] = {{{', '.join(map(str, weight.ravel()))}}};",
            f"static const float b{n}[] = {{{', '.join(map(str, bias))}}};",
            f"float h{n + 1}[{outputs}];" if activation else f"float *h{n + 1} = y;",
            f"for (int i = 0; i < {outputs}; i++) {{",
            f"    float s = b{n}[i];",
            f"    for (int j = 0; j < {inputs}; j++) s += w{n}[i * {inputs} + j] * h{n}[j];",
            f"    h{n + 1}[i] = {BY_HAND[activation]};",
            "}",
        ]
    return "\n".join([*lines, "}"])


def compiled(source, path, y):
    """A call that takes X to y, row by row."""
    loop = f"for (int r = 0; r < {len(X)}; r++) network(x + r * {WIDTHS[0]}, y + r * {WIDTHS[-1]});"
    source += f"\nvoid run(const float *x, float *y) {{ {loop} }}\n"
    command = ["cc", "-O3", "-shared", "-fPIC", "-x", "c", "-", "-o", path, "-lm"]
    subprocess.run(command, input=source.encode(), check=True)
    return functools.partial(ctypes.CDLL(str(path)).run, X.ctypes, y.ctypes)


def time_header(activation, folder):
    net = nonlin.Network(layers := layers_with(activation))
    results = np.empty((2, len(X), WIDTHS[-1]), np.float32)
    ours = compiled(net.to_c(), folder / f"{activation}.so", results[0])
    theirs = compiled(plain_loops(layers), folder / f"{activation}_by_hand.so", results[1])
    rounds = [
        [timeit.timeit(f, timer=time.process_time, number=3) for f in (ours, theirs)] for _ in range(15)
    ]
    np.testing.assert_allclose(results, [net(X)] * 2, atol=1e-5)
    header, by_hand = np.min(rounds, axis=0) / (3 * len(X)) * 1e6
    print(f"C, {activation}: {header:.2f} µs a row, and {by_hand:.2f} by hand")


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self._batches = iter([{"x": X}])

    def get_next(self):
        return next(self._batches, None)


def quantise(folder):
    serf = nonlin.activation(lambda x: x * nonlin.ops.erf(nonlin.softplus(x)))
    for name, activation in ("x * erf(softplus(x))", serf), ("relu", "relu"):
        net = nonlin.Network(layers_with(activation))
        onnx.save(model := net.to_onnx(), folder / "float.onnx")
        quantization.quantize_static(folder / "float.onnx", folder / "int8.onnx", Calibration())
        (y,) = onnxruntime.InferenceSession(folder / "int8.onnx").run(None, {"x": X})
        print(f"ONNX, {name}: {len(model.graph.node)} nodes, largest int8 error {abs(y - net(X)).max():.3f}")


if __name__ == "__main__":
    logging.disable(logging.WARNING)  # The quantiser's advice.
    with tempfile.TemporaryDirectory() as folder:
        quantise(Path(folder))
        for activation in filter(None, BY_HAND):
            time_header(activation, Path(folder))
