"""Layouts, values, sizes, axes and parameters that the other suites leave out, in every dtype.

A full run takes a few functions of each kind. `--only` names others, and `--only all` takes every one.
"""

from dataclasses import replace

import nonlin

from .. import cases
from ..cases import LAYOUTS, VALUES, Case
from ..markdown import grid
from ..options import DTYPES
from . import backward, forward, gated

TITLE = "Other layouts, values, sizes and axes"
FUNCTIONS = ("relu", "prelu", "silu", "gelu", "tanh", "softmax", "log_softmax")
ELEMENTS = 240_000
SIZES = (3_000, 10_000_000)
ROW_LENGTHS = (2, 5, 10, 16, 33, 4096, 50_000, 250_000)
IMAGES = {"channels first": (8, 32, 28, 28), "channels first, 7 x 7": (128, 32, 7, 7)}


def variants(name, dtype, options):
    kind = nonlin.get(name).kind
    if name == "prelu":
        for variant, shape in IMAGES.items():
            yield Case(name, dtype, shape, variant, weight_shape=(32, 1, 1))
        yield Case(name, dtype, (8, 28, 28, 32), "channels last", weight_shape=(32,))
        return
    for variant in (*LAYOUTS, *VALUES):
        columns = {"3 columns of 6": 3, "20 columns of 40": 20}.get(variant, 500)
        if kind not in ("gated", "resizing") or columns % 2 == 0:
            yield Case(name, dtype, (ELEMENTS // columns, columns), variant)
    for size in options.sizes or (SIZES if dtype == "float32" else SIZES[:1]):
        columns = min(size, 500)
        yield Case(name, dtype, (size // columns, columns), f"{size:,} elements")
    if name == "softmax" or (kind == "rowwise" and options.only):
        for length in ROW_LENGTHS:
            rest = max(ELEMENTS // length, 2)
            last = Case(name, dtype, (rest, length), f"rows of {length:,}, last axis")
            yield last
            if name == "softmax":
                yield replace(last, shape=(length, rest), axis=0, variant=f"rows of {length:,}, first axis")
            if name == "softmax" and rest >= 20:
                shape = (rest // 20, length, 20)
                yield replace(last, shape=shape, axis=1, variant=f"rows of {length:,}, middle axis")


def run(options):
    names = filter(options.selects, nonlin.names()) if options.only else FUNCTIONS
    for name in [name for name in names if name not in cases.RANDOM]:
        for dtype in options.dtypes or DTYPES:
            for case in variants(name, dtype, options):
                results = [forward.measure(case, options)]
                if dtype == "float32" or options.dtypes:
                    results.append(backward.measure(case, True, options))
                    results += [gated.measure(case, options)] if case.activation.kind == "elementwise" else []
                for result in results:
                    yield replace(result, suite="sweep", task=f"{result.task}, swept")


def section(results):
    forms = ", ".join(FUNCTIONS)
    return (
        f"Geometric means over {forms}, where the variant applies. JAX, ONNX Runtime and OpenVINO have no "
        "strided arrays, so layouts are timed against NumPy and PyTorch.\n\n"
    ) + grid(
        results, "Variant", lambda r: r.label.partition(": ")[2], lambda r: r.group.replace(", swept", "")
    )
