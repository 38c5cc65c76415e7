"""Dense layers beside guard pages, across forks, under load, and at ten times the usual size."""

import itertools
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nonlin
from nonlin.adapters.numpy import layers as array_layers
from nonlin.backends.cpu.layers import workspace
from nonlin.graph.network.adjoint import passes
from nonlin.graph.network.graph import Layer, chain
from tests.layers import reference
from tests.layers.reference import assert_close, draw, flattened, network
from tests.support.paths import PATHS, use_path
from tests.support.repeats import slow

from .alone import alone
from .fence import fence_arrays
from .test_leaks import needs_proc, resident_bytes
from .test_page_boundaries import DTYPES, LAYOUTS
from .test_processes import fork_during, needs_fork

# Around each vector width and tile height; then wide enough to be fetched early, staged, and cut into pieces.
WIDTHS = [(1, 1, 1), (3, 17, 5), (15, 7, 33), (65, 13, 2), (431, 353), (1051, 151)]
ROWS = (1, 3, 7, 17, 81, 523)


def check_beside_guard_pages(dtype, layout, rng):
    def placed(values):
        array = LAYOUTS[layout](values.shape, dtype)
        array[...] = values
        return array

    for widths, rows in itertools.product(WIDTHS, ROWS):
        layers = [(placed(w), placed(b), f) for w, b, f in network(rng, widths, "tanh", "tanh")]
        x, grad = (placed(draw(rng, (rows, width))) for width in (widths[0], widths[-1]))
        net = nonlin.Network(layers)
        found = [net(x), *flattened(net.vjp(x)[1](grad))]
        for got, wanted in zip(
            found, [reference.value(layers, x), *reference.gradients(layers, x, grad)], strict=True
        ):
            assert_close(got, wanted, dtype)


def overlapping(rng, shape, steps, dtype):
    """An array with these strides in elements, in a buffer that has no element to spare."""
    count = 1 + sum((size - 1) * step for size, step in zip(shape, steps, strict=True))
    pool = draw(rng, (count,), dtype, scale=shape[-1] ** -0.5)
    return np.lib.stride_tricks.as_strided(pool, shape, [step * pool.itemsize for step in steps])


def check_overlapping_operands(dtype, rng):
    """The passes run on the arrays themselves here, as they do for tensors. `vjp` would copy them."""
    graph = chain(Layer(nonlin.tanh._binding.variant["value",], True), Layer(biased=True))
    own, choices = passes(graph, graph.operands), [(0, 0), (0, 1), (1, 0), (1, 1)]
    for widths, rows in itertools.product([(8, 40, 5), (70, 33, 1), (431, 353, 3)], (2, 7, 81)):
        shapes = [(rows, widths[0]), widths[1::-1], widths[1:2], widths[:0:-1], widths[2:], (rows, widths[2])]
        for odd, steps, order in itertools.product(range(len(shapes)), choices, "CF"):
            arrays = [draw(rng, shape, dtype, order, shape[-1] ** -0.5) for shape in shapes]
            arrays[odd] = overlapping(rng, shapes[odd], steps[: len(shapes[odd])], dtype)
            *operands, grad = arrays
            y, *kept = array_layers.LOOP_LAYERS.run(own.forward, operands)
            found = [y, *array_layers.LOOP_LAYERS.gradients(own, operands, kept, [grad])]
            layers, x = [(*arrays[1:3], "tanh"), (*arrays[3:5], None)], arrays[0]
            wanted = [reference.value(layers, x), *reference.gradients(layers, x, grad)]
            for got, exact in zip(found, wanted, strict=True):
                assert_close(got, exact, dtype)


@pytest.mark.parametrize("dtype", [DTYPES[0], *slow(*DTYPES[1:])])
@pytest.mark.parametrize("side", ["end", *slow("start")])
@pytest.mark.parametrize("path", [PATHS[0], *slow(*PATHS[1:-1])])
@alone
def test_no_kernel_touches_a_byte_outside_its_arrays(path, side, dtype):
    array_layers._WORTH_ALIGNING = sys.maxsize  # Aligning a result would put spare bytes around it.
    fence_arrays(side)
    with use_path(path):
        for layout in LAYOUTS:
            check_beside_guard_pages(dtype, layout, np.random.default_rng(0))
        check_overlapping_operands(dtype, np.random.default_rng(0))


@alone
def test_more_threads_than_the_workspace_has_slots():
    sys.setswitchinterval(1e-5)
    rng = np.random.default_rng(0)
    nets = [nonlin.Network(network(rng, (20, width, 4))) for width in (30, 200, 9000)]
    x = draw(rng, (300, 20))

    def both(net):
        y, pullback = net.vjp(x)
        return [array.tobytes() for array in (net(x), y, *flattened(pullback(y)))]

    wanted = [*map(both, nets)]
    with ThreadPoolExecutor(workspace._slots().length + 5) as pool:
        assert list(pool.map(both, nets * 15)) == wanted * 15


@needs_fork
@alone
def test_a_child_forked_while_every_slot_is_taken_gets_them_back():
    rng = np.random.default_rng(0)
    net, x = nonlin.Network(network(rng, (50, 300, 4))), draw(rng, (20_000, 50))
    wanted = net(x)

    def keep_busy():
        while True:
            assert np.array_equal(net(x), wanted)

    for _ in range(workspace._slots().length):
        threading.Thread(target=keep_busy, daemon=True).start()
    fork_during(lambda: net(x), lambda: np.array_equal(net(x), wanted), 3)


@needs_proc
@alone
def test_many_calls_networks_and_batch_sizes_leak_nothing():
    rng = np.random.default_rng(0)
    layers, x = network(rng, (6, 9, 3), "softmax"), draw(rng, (4000, 6))

    def calls(sizes):
        for rows in sizes:
            net = nonlin.Network(layers)
            for _ in range(5):
                net(x[:rows])
            with pytest.raises(ValueError, match="takes 6 inputs"):
                net(x[:rows, :5])

    calls(range(1, 2200))  # The cache of launches fills up on the way.
    before, held = resident_bytes(), sys.getrefcount(layers[0][0])
    calls(range(2200, 4000))
    assert resident_bytes() - before < 3_000_000 and sys.getrefcount(layers[0][0]) == held


@pytest.mark.parametrize(
    ("widths", "rows"),
    [
        ((70_001, 5), 70),
        ((5, 250_007), 3),
        ((3, 37_000, 1), 70),
        ((1_200_000, 3), 2),
        pytest.param((8192, 28_672, 1024), 300, marks=pytest.mark.slow),
        pytest.param((4, 16, 3), 10_000_000, marks=pytest.mark.slow),
    ],
)
def test_layers_far_larger_than_the_workspace(widths, rows):
    rng = np.random.default_rng(0)
    layers, x = network(rng, widths, "tanh"), draw(rng, (rows, widths[0]))
    net, grad = nonlin.Network(layers), draw(rng, (rows, widths[-1]))
    found = [net(x), *flattened(net.vjp(x)[1](grad))]
    for got, wanted in zip(
        found, [reference.value(layers, x), *reference.gradients(layers, x, grad)], strict=True
    ):
        assert_close(got, wanted, np.float32, 1000)


@pytest.mark.slow
def test_a_result_past_two_billion_elements():
    x = np.broadcast_to(np.arange(3, dtype=np.float16), (2**20 + 1, 3))
    y = nonlin.relu.dense(x, np.ones((2049, 3), np.float16))
    assert y.size > 2**31 and y[0, 0] == y[-1, -1] == 3 and (y[::1000] == 3).all()
