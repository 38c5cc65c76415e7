"""Layouts, sums and formulas on the Triton kernels: interpreted, or on the GPU under `make test-gpu`."""

import contextlib
from unittest import mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

import nonlin
from tests.formulas.test_operations import OPERATIONS, inputs
from tests.support.docs import run_page
from tests.support.gpu import DEVICE, on_device

needs_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU: make test-gpu")


def normal(*shape, dtype=torch.float64):
    generator = torch.Generator().manual_seed(sum(shape))
    return (3 * torch.randn(shape, generator=generator, dtype=torch.float64)).to(DEVICE, dtype)


@contextlib.contextmanager
def device_tiles():
    """Has the interpreter use a GPU's tiles, and fails unless every result comes from a kernel."""
    from nonlin.adapters.torch import cuda, devices, portable

    schedule, plans = cuda.schedule, []

    def for_device(numbers, interpreted, *work):
        plans.append(schedule(numbers, False, *work))
        return plans[-1]

    devices.LAUNCHES.clear()
    with mock.patch.object(cuda, "schedule", for_device), mock.patch.object(portable, "run", None):
        yield plans
    devices.LAUNCHES.clear()
    assert plans


def agree(ours, theirs, *tensors):
    """In value, and in every gradient."""
    results = []
    for function in (ours, theirs):
        leaves = [a.detach().requires_grad_() for a in tensors]
        y = function(*leaves)
        results.append((y, *torch.autograd.grad(y, leaves, normal(*y.shape))))
    assert_close(*results, rtol=1e-11, atol=1e-11)


@st.composite
def views(draw):
    """Any order of axes, with gaps, an offset and broadcasting."""
    shape = draw(st.lists(st.sampled_from([1, 2, 3, 8, 16]), min_size=1, max_size=3))
    steps = [draw(st.sampled_from([1, 1, 2])) for _ in shape]
    start = draw(st.sampled_from([0, 1, 8]))
    x = normal(*(start + size * step for size, step in zip(shape, steps, strict=True)))
    x = x[tuple(slice(start, None, step) for step in steps)].permute(draw(st.permutations(range(len(shape)))))
    return x.expand(2, *x.shape) if draw(st.booleans()) else x


@on_device
def test_any_layout():
    @settings(max_examples=12, derandomize=True, deadline=None, database=None)
    @given(views(), st.data())
    def check(x, data):
        weight = normal(*(data.draw(st.sampled_from([1, size])) for size in x.shape))
        axis = data.draw(st.integers(0, x.ndim - 1))
        with device_tiles():
            agree(lambda x, w: nonlin.prelu(x, weight=w), lambda x, w: x.where(x > 0, w * x), x, weight)
            agree(lambda x: nonlin.softmax(x, axis), lambda x: x.softmax(axis), x)

    check()


@on_device
def test_sizes_around_a_tile_give_the_same_bits_and_touch_nothing_else():
    x = normal(1300, dtype=torch.float32)
    with device_tiles():
        expected = nonlin.mish(x)
        for size in (1, 127, 129, 1023, 1024, 1025):
            y = x.clone()
            part = y[3 : 3 + size]
            nonlin.mish(part, out=part)
            assert torch.equal(y, torch.cat([x[:3], expected[3 : 3 + size], x[3 + size :]]))
    assert_close(expected, F.mish(x))


@on_device
def test_an_unusual_value_changes_no_neighbour():
    x = normal(2048, dtype=torch.float32)
    spoilt = x.clone()
    spoilt[0] = 1e20
    with device_tiles():
        sine = nonlin.activation(lambda x: np.sin(x))
        y = sine(spoilt)
        assert torch.equal(y[1:], sine(x)[1:])
    assert y[0].item() == pytest.approx(np.sin(spoilt[0].item()), abs=1e-5)


@pytest.mark.parametrize(("shape", "axis"), [((3, 400), -1), ((5, 6), -1), ((1040,), 0), ((2, 6, 8), 1)])
@on_device
def test_a_gated_unit_reads_its_halves_where_they_are(shape, axis):
    with device_tiles() as plans:
        agree(lambda x: nonlin.glu(x, axis), lambda x: F.glu(x, axis), normal(*shape))
    assert len(plans) == 2


@pytest.mark.parametrize(
    ("shape", "beta"), [((2500,), ()), ((70, 40), (40,)), ((2, 2, 1100), (2, 1)), ((3, 5, 2, 2), (5, 1, 1))]
)
@on_device
def test_a_parameters_gradient_is_summed_in_pieces(shape, beta):
    with device_tiles() as plans:
        ours, theirs = lambda x, b: nonlin.swish(x, beta=b), lambda x, b: x * (b * x).sigmoid()
        agree(ours, theirs, normal(*shape), normal(*beta))
    assert plans[-1].signature.rows.pieces


@pytest.mark.parametrize(("shape", "axis"), [((1, 8200), 1), ((130, 40), 0)])
@on_device
def test_rows_too_long_for_one_tile(shape, axis):
    x = normal(*shape)
    mask = x > -4

    def theirs(x):
        return x.masked_fill(~mask, -torch.inf).log_softmax(axis).masked_fill(~mask, 0)

    with device_tiles() as plans:
        agree(lambda x: nonlin.log_softmax(x, axis, where=mask).masked_fill(~mask, 0), theirs, x)
    assert all(plan.signature.rows.looped for plan in plans)


@pytest.mark.parametrize("name", ["softmax", "logsumexp", "mish"])
@on_device
def test_gradients_of_gradients(name):
    def gradient_of(function):
        return lambda x: torch.autograd.grad(function(x).sin().sum(), x, create_graph=True)[0]

    theirs = F.mish if name == "mish" else lambda x: getattr(x, name)(-1)
    with device_tiles():
        agree(gradient_of(nonlin.get(name)), gradient_of(theirs), normal(3, 5))


@on_device
def test_offsets_past_32_bits():
    stride = 2**30 + 8  # Only the pages that are touched take up the host's memory.
    x = torch.empty(2 * stride + 8, dtype=torch.float16, device=DEVICE).as_strided((3, 8), (stride, 1))
    values = normal(3, 8, dtype=torch.float16)
    x.copy_(values)
    with device_tiles():
        assert torch.equal(nonlin.silu(x), nonlin.silu(values))
        assert torch.equal(nonlin.softmax(x), nonlin.softmax(values))


@on_device
def test_backward_leaves_its_inputs_alone():
    gate, up, grad = (normal(size)[:100].requires_grad_() for size in (100, 101, 102))
    before = [a.clone() for a in (gate, up, grad)]
    y = nonlin.silu.gated(gate, up)
    first, second = (torch.autograd.grad(y, (gate, up), grad, retain_graph=True) for _ in range(2))
    assert_close((first, [gate, up, grad]), (second, before), rtol=0, atol=0)


@pytest.mark.one_in(3)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", OPERATIONS)
@on_device
def test_each_operation_of_a_formula_matches_the_cpu(name, dtype):
    """The CPU's results are held to mpmath elsewhere."""
    function = nonlin.activation(OPERATIONS[name][0])
    x = np.append(inputs(np.dtype(dtype).type), [np.inf, -np.inf, np.nan, 0.0, -0.0, 0.5, 2.5]).astype(dtype)
    with device_tiles():
        result = function(torch.from_numpy(x).to(DEVICE)).cpu().numpy()
    info = np.finfo(dtype)
    np.testing.assert_allclose(result, function(x), rtol=4 * info.eps, atol=info.tiny)


@on_device
def test_a_float64_parameter_and_constant_keep_every_digit():
    x = normal(9)
    scaled = nonlin.activation(lambda x, scale=1.0: -(x * scale) / 0.3)
    assert torch.equal(scaled(x, scale=0.1).cpu(), torch.from_numpy(-(x.cpu().numpy() * 0.1) / 0.3))
    assert scaled(torch.zeros_like(x)).signbit().all()


@on_device
def test_results_that_do_not_depend_on_the_input():
    x = normal(1100, dtype=torch.float32)
    gate = nonlin.activation(lambda x, a=1.0: np.where((a > 0) & (x > a), a, -a))
    with device_tiles():
        assert torch.equal(gate(x, a=2.0), torch.where(x > 2, 2.0, -2.0))
        assert torch.equal(nonlin.identity.derivative(x), torch.ones_like(x))


@on_device
def test_the_manual():
    assert run_page("gpu.md")["gate"].grad.isfinite().all()


@needs_gpu
@on_device
def test_more_than_2_to_the_31_elements():
    """Takes 9 GB of the GPU's memory."""
    x = torch.full((2**31 + 4099,), -1.0, dtype=torch.float16, device=DEVICE)
    x[-1] = 2
    y = nonlin.leaky_relu(x, negative_slope=0.5)
    assert (y[:-1].min().item(), y[:-1].max().item(), y[-1].item()) == (-0.5, -0.5, 2)


@needs_gpu
@on_device
def test_the_current_stream_is_used():
    x, stream = torch.zeros(1 << 20, device=DEVICE), torch.cuda.Stream()
    nonlin.relu(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(200_000_000)  # A kernel on any other stream would run before the fill.
        y = nonlin.relu(x.fill_(1))
    torch.cuda.synchronize()
    assert y.min() == 1


@needs_gpu
@on_device
def test_each_device_runs_its_own_tensors():
    for index in range(torch.cuda.device_count()):
        x = normal(5000).to(f"cuda:{index}")
        assert_close(nonlin.snake(x), x + x.sin() ** 2)
        assert torch.cuda.current_device() == 0


@needs_gpu
@on_device
def test_a_cuda_graph_replays():
    x, beta = normal(64, 128), normal(128)

    def step():
        return nonlin.softmax(nonlin.snake(x)), *nonlin.swish.backward(x, x, beta=beta, wrt=("x", "beta"))

    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = step()
    x.mul_(0.5)
    graph.replay()
    assert_close(captured, step(), rtol=0, atol=0)
