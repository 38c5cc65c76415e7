"""No kind of loop touches a byte before or after an array, or between its elements."""

import itertools
import math
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import nonlin
from tests.support.catalogue import callable_activation
from tests.support.docs import ROOT
from tests.support.paths import PATHS, use_path

from .alone import alone
from .fence import fence_arrays

DTYPES = ("float32", "float64", "float16", "bfloat16")
UNTOUCHED = 77
TYPED = nonlin.activation(
    lambda x, weight=1.0, bias=0.0: weight * x / np.sqrt(1 + np.mean(x * x, axis=-1, keepdims=True)) + bias
)

# Around each vector width and unrolling, as rows and as columns; then past the scratch space, and threads.
LENGTHS = (1, 2, 3, 4, 5, 7, 8, 9, 11, 12, 15, 16, 17, 20, 31, 32, 33, 63, 64, 65, 127, 130, 257)
SHAPES = [
    *[(n,) for n in (*LENGTHS, 9001)],
    *[shape for n in LENGTHS for shape in ((3, n), (n, 2), (n, 19), (35, n))],
    *[(2, 3, 5), (3, 17, 33), (5, 33, 2), (3, 9001), (9001, 5), (257, 2), (409, 1003)],
]


def spaced(shape, dtype, step=1, padding=0):
    """A view whose first and last elements are those of its buffer."""
    strides, extent = [], np.dtype(dtype).itemsize * step
    for size in reversed(shape):
        strides.insert(0, extent)
        extent = extent * size + padding * np.dtype(dtype).itemsize
    count = 1 + sum((n - 1) * s for n, s in zip(shape, strides, strict=True)) // np.dtype(dtype).itemsize
    return np.ndarray(shape, dtype, np.full(count, UNTOUCHED, dtype), 0, strides)


LAYOUTS = {
    "dense": spaced,
    "transposed": lambda shape, dtype: spaced(shape[::-1], dtype).T,
    "reversed": lambda shape, dtype: np.flip(spaced(shape, dtype)),
    "every other": lambda shape, dtype: spaced(shape, dtype, step=2),
    "columns": lambda shape, dtype: spaced(shape, dtype, padding=3),
}


def channel(x, axis):
    """A parameter with a value for each place along one axis."""
    shape = [size if i == axis else 1 for i, size in enumerate(x.shape)]
    return np.linspace(0.5, 2, x.shape[axis]).astype(x.dtype).reshape(shape)


def halved(x, axis):
    """The axis with an even length, so that its last element is still the buffer's."""
    return x[(slice(None),) * axis + (slice(x.shape[axis] % 2, None),)]


# Each takes x, a second input, a mask, an axis, and an array for a result like x.
CALLS = {
    "value": lambda x, g, mask, axis, out: nonlin.sigmoid(x, out=out),
    "new result": lambda x, g, mask, axis, out: nonlin.relu(x),
    "two results": lambda x, g, mask, axis, out: nonlin.tanh.value_and_derivative(x),
    "backward": lambda x, g, mask, axis, out: nonlin.leaky_relu.backward(g, x, out=out),
    "mixed layouts": lambda x, g, mask, axis, out: nonlin.relu.gated(x, g.copy(), out=out),
    "broadcast": lambda x, g, mask, axis, out: nonlin.relu.gated(x, channel(x, axis)),
    "per channel": lambda x, g, mask, axis, out: nonlin.prelu(x, weight=channel(x, axis), out=out),
    "summed": lambda x, g, mask, axis, out: nonlin.prelu.backward(
        g, x, weight=channel(x, axis), wrt=("x", "weight")
    ),
    "softmax": lambda x, g, mask, axis, out: nonlin.softmax(x, axis, out=out),
    "masked": lambda x, g, mask, axis, out: nonlin.log_softmax(x, axis, where=mask),
    "row backward": lambda x, g, mask, axis, out: nonlin.softmax.backward(g, x, axis, out=out),
    "reduced": lambda x, g, mask, axis, out: nonlin.logsumexp(x, axis),
    "row input": lambda x, g, mask, axis, out: nonlin.logsumexp.backward(g.max(axis), x, axis),
    "typed rows": lambda x, g, mask, axis, out: TYPED(x, axis, weight=channel(x, axis), out=out),
    "typed rows, summed": lambda x, g, mask, axis, out: TYPED.backward(
        g, x, axis, weight=channel(x, axis), wrt=("x", "weight", "bias")
    ),
    "cross-entropy": lambda x, g, mask, axis, out: nonlin.cross_entropy.backward(
        1.0, x, mask.sum(axis) % x.shape[axis], axis
    ),
    "hardmax": lambda x, g, mask, axis, out: nonlin.hardmax(x, axis, out=out),
    "sparsemax": lambda x, g, mask, axis, out: nonlin.sparsemax(x, axis, out=out),
    "gated unit": lambda x, g, mask, axis, out: nonlin.reglu(halved(x, axis), axis),
    "joined": lambda x, g, mask, axis, out: nonlin.reglu.backward(
        np.split(halved(g, axis), 2, axis)[1], halved(x, axis), axis
    ),
}


def operands(layout, shape, dtype):
    """x, a second input, a mask and an array for the result."""
    x, g, mask, out = (LAYOUTS[layout](shape, kind) for kind in (dtype, dtype, bool, dtype))
    values = np.random.default_rng(0).normal(0, 2, shape)
    x[...], g[...], mask[...] = values, np.flip(values), values > -3
    return x, g, mask, out


def check(call, layout, shape, dtype):
    """Nothing crashes, the gaps in `out` are as they were, and the layout does not change the result."""
    x, g, mask, out = operands(layout, shape, dtype)
    close = 8 * float(ml_dtypes.finfo(dtype).eps)
    for axis in range(len(shape)):
        found = call(x, g, mask, axis, out)
        expected = call(x.copy(), g.copy(), mask.copy(), axis, None)
        for a, b in zip(*(r if isinstance(r, tuple) else (r,) for r in (found, expected)), strict=True):
            a, b = np.asarray(a, float), np.asarray(b, float)
            assert np.allclose(a, b, close, close * math.sqrt(x.size)), f"along axis {axis}"
        out[...] = UNTOUCHED
        assert (out.base == UNTOUCHED).all(), f"a gap was written to, along axis {axis}"


def sweep(cases, shapes, path, dtype):
    with use_path(path):
        for side in ("end", "start"):
            fence_arrays(side)
            for name, call, layout in cases:
                print(side, name, layout, flush=True)  # After a crash, nothing else tells the case.
                for shape in shapes:
                    try:
                        check(call, layout, shape, dtype)
                    except AssertionError as error:
                        raise AssertionError(f"{name}, {layout}, shape {shape}: {error}") from None


@pytest.mark.skipif(sys.platform == "win32", reason="a crash there waits for a debugger")
def test_the_fence_catches_a_step_past_either_end():
    for side, step in (("start", -8), ("end", 8)):
        script = f"""if True:
            import numpy as np, resource, tests.sturdiness.fence as fence
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            fence.fence_arrays({side!r})
            print(np.lib.stride_tricks.as_strided(np.ones(1), (2,), ({step},))[1])
        """
        assert subprocess.run([sys.executable, "-c", script], cwd=ROOT).returncode < 0


@alone
def test_every_call_and_layout():
    """Every third pair. They take the paths and dtypes in turn, and a share of the shapes."""
    compiled = itertools.cycle(itertools.product(DTYPES, PATHS[:-1] or PATHS))
    for turn, (name, layout) in enumerate(list(itertools.product(CALLS, LAYOUTS))[::3]):
        dtype, path = next(compiled)
        sweep([(name, CALLS[name], layout)], SHAPES[turn % 7 : -1 : 7], path, dtype)


@pytest.mark.slow
@pytest.mark.parametrize(("path_name", "dtype"), list(itertools.product(PATHS[:-1], DTYPES)))
@pytest.mark.parametrize("layout", LAYOUTS)
@alone
def test_every_combination(layout, path_name, dtype):
    sweep([(name, call, layout) for name, call in CALLS.items()], SHAPES, path_name, dtype)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", DTYPES)
@alone
def test_every_function(dtype):
    def call_of(function):
        if function.kind in ("gated", "resizing"):
            return lambda x, g, mask, axis, out: function(halved(x, axis), axis)
        options = {"rng": 0} if function.name == "gumbel_softmax" else {}
        return lambda x, g, mask, axis, out: function(x, **options)

    cases = [(name, call_of(callable_activation(name)), "dense") for name in nonlin.names()]
    sweep(cases, SHAPES, nonlin.backend(), dtype)
