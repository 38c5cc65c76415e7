"""Memory stays flat over many calls, parameter values and formulas."""

import contextlib
import functools
import gc
import mmap
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import nonlin
from nonlin.backends.cpu import jit, mappings
from nonlin.backends.launches import Launches
from tests.support.paths import forget_kernels
from tests.support.processes import run_python

from .alone import alone

STATM, MAPS = Path("/proc/self/statm"), Path("/proc/self/maps")
MOST_MAPPINGS = Path("/proc/sys/vm/max_map_count")

needs_proc = pytest.mark.skipif(
    sys.platform != "linux", reason="reads Linux's account of the process's memory"
)


def resident_bytes():
    """Unlike tracemalloc, this sees what generated code and LLVM allocate."""
    gc.collect()
    return int(STATM.read_text().split()[1]) * mmap.PAGESIZE


@needs_proc
@pytest.mark.parametrize("rounds", [1000, pytest.param(20_000, marks=pytest.mark.slow)])
@alone
def test_a_million_calls_and_thousands_of_values(rounds):
    x = np.ones((4, 16), np.float32)
    out, swapped = x.copy(), x.astype(">f4")

    def calls(values):
        for value in values:
            for _ in range(500):
                nonlin.relu(x)
                nonlin.relu(x, out=out)
            nonlin.tanh.value_and_derivative(x)
            nonlin.leaky_relu(x, negative_slope=value)
            nonlin.leaky_relu(x, negative_slope=x[0] * value)
            nonlin.leaky_relu.backward(x, x, negative_slope=value, wrt=("x", "negative_slope"))
            nonlin.leaky_relu.with_params(negative_slope=-value)(swapped)
            nonlin.get(f"leaky_relu:negative_slope={value + 0.5}")(x.astype(np.float16))
            nonlin.softmax(x, axis=0)
            with contextlib.suppress(TypeError):
                nonlin.relu(x, out=swapped.real.view("i4"))

    def references():
        return [sys.getrefcount(value) for value in (x, out, x.dtype)]

    calls(np.linspace(1, 2, 200).tolist())
    jit.compile_owned = None  # A new value compiles nothing.
    values = np.linspace(2, 3, rounds).tolist()
    before, blocks, held = resident_bytes(), sys.getallocatedblocks(), references()
    calls(values)
    assert resident_bytes() - before < 500_000
    # Python's own caches vary by a hundred blocks or two. A leak would take at least one for each value.
    assert sys.getallocatedblocks() - blocks < 500
    assert references() == held


@alone
def test_thousands_of_shapes():
    x = np.ones((5, 20_000), np.float32)

    def blocks_after(widths):
        for width in widths:
            nonlin.softmax(x[:, :width], axis=0)
        gc.collect()
        return sys.getallocatedblocks()

    start = blocks_after(range(100, 101))
    filled = max(blocks_after(range(first, first + 250)) for first in range(100, 1600, 250))
    assert blocks_after(range(1600, 4600)) - filled < (filled - start) / 2 + 200


def scaled(scale):
    return nonlin.activation(functools.partial(np.multiply, scale))


def executable_mappings():
    """Those with no file behind them, which hold generated code."""
    return sum(line.split()[1] == "r-xp" and len(line.split()) == 5 for line in MAPS.read_text().splitlines())


@needs_proc
@alone
def test_kernels_that_leave_the_caches_are_unmapped():
    x = np.ones((3, 3000))

    def call(scale):
        formula = scaled(scale)
        for layout in x, x[:, ::2], x[:, ::2]:  # A shortcut, a plan and a recipe.
            assert (formula(layout) == scale).all()

    def mapped_after_forgetting(scale):
        forget_kernels()
        call(scale)
        return executable_mappings()

    start = mapped_after_forgetting(2.0)
    for scale in range(3, 13):
        call(scale)
    assert executable_mappings() >= start + 20
    assert mapped_after_forgetting(13.0) == start


@alone
def test_a_running_call_keeps_its_kernel():
    """The calls release the GIL, and meanwhile another thread frees all the code that it can."""
    nonlin.set_num_threads(2)
    x, stop = np.linspace(-5, 5, 2_000_000), threading.Event()
    layouts = [(a, nonlin.mish(a)) for a in (x, x[::2], x[::2])]

    def work():
        while not stop.is_set():
            for a, expected in layouts:
                assert np.array_equal(nonlin.mish(a), expected)

    with ThreadPoolExecutor(2) as pool:
        working = [pool.submit(work) for _ in range(2)]
        for scale in range(2, 30):
            forget_kernels()
            scaled(scale)(1.0)
            stop.wait(0.01)
        stop.set()
        for future in working:
            future.result()


@pytest.mark.slow
@needs_proc
def test_a_hundred_thousand_formulas():
    script = """
        import numpy as np
        from tests.sturdiness.test_leaks import resident_bytes, scaled
        x, sizes = np.ones(8, np.float32), []
        for scale in range(1, 100_001):
            assert scaled(scale)(x)[0] == scale
            if scale % 5000 == 0:
                sizes.append(resident_bytes())
        print(max(sizes) - sizes[0])
    """
    assert int(run_python(script, timeout=7200)) < 10_000_000  # 100 bytes for each formula would show.


@pytest.mark.skipif(
    sys.platform != "linux" or int(MOST_MAPPINGS.read_text()) > 100_000, reason="needs Linux's usual limit"
)
@alone
def test_too_many_live_kernels_end_in_an_error():
    """Filler stands in for the first twenty thousand."""
    mappings.CHECK_EVERY = 4
    nonlin.relu(1.0)
    left = int(MOST_MAPPINGS.read_text()) - MAPS.read_bytes().count(b"\n")
    filler = [mmap.mmap(-1, 1) for _ in range(left - 2020)]
    with pytest.raises(MemoryError, match="a parameter"):
        for scale in range(1000):
            scaled(scale)(1.0)
    assert nonlin.relu(2.0) == 2
    filler.clear()
    assert nonlin.tanh(0.0) == 0


def test_a_full_cache_of_launches_drops_only_the_oldest():
    cache = Launches(3)
    for key in range(5):
        cache.add(key, print)
    assert [cache.get(key) for key in range(5)] == [None, None, print, print, print]
