"""Layouts, dtypes, devices, subclasses and wrong arguments."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

import nonlin

from .references import NATIVE, leaf, with_gradients


@st.composite
def views(draw, sizes=(0, 1, 2, 2, 4, 6, 18, 18)):
    """A tensor of any order of axes, with gaps, repeats and no elements among the possibilities."""
    shape = draw(st.lists(st.sampled_from(sizes), min_size=1, max_size=4))
    steps = [draw(st.sampled_from([1, 1, 2, 0])) for _ in shape]
    base = torch.randn(
        [size * step or 1 for size, step in zip(shape, steps, strict=True)], dtype=torch.float64
    )
    x = base[tuple(slice(None, None, step or 1) for step in steps)].expand(shape)
    return x.permute(draw(st.permutations(range(len(shape))))).requires_grad_()


@settings(max_examples=120)
@given(views(), st.data())
def test_any_layout_and_any_broadcast_parameter(x, data):
    shape = [data.draw(st.sampled_from([1, size])) for size in x.shape][data.draw(st.integers(0, x.ndim)) :]
    beta = leaf(*shape)
    assert_close(
        with_gradients(lambda x, b: nonlin.swish(x, beta=b), x, beta),
        with_gradients(lambda x, b: x * torch.sigmoid(b * x), x, beta),
    )


@settings(max_examples=120)
@given(views(), st.sampled_from(["softmax", "logsumexp", "glu"]), st.integers(-4, 3))
def test_any_layout_along_any_axis(x, name, axis):
    axis = axis % x.ndim - x.ndim * (axis < 0)
    if name == "glu" and x.shape[axis] % 2:
        with pytest.raises(ValueError, match="two halves"):
            nonlin.glu(x, axis)
        return
    assert_close(
        with_gradients(lambda x: nonlin.get(name)(x, axis), x),
        with_gradients(lambda x: NATIVE[name](x, dim=axis), x),
    )


@settings(max_examples=200)
@given(views(sizes=[1, 1, 2, 4]), st.sampled_from(sorted(NATIVE.keys() - {"softsign"})))
def test_a_result_has_the_strides_of_pytorchs_own(x, name):
    """Axes of one entry count too: their strides tell a convolution the memory format."""
    if name != "glu" or x.shape[-1] > 1:
        assert nonlin.get(name)(x).stride() == NATIVE[name](x).stride()


@pytest.mark.parametrize("name", ["mish", "softmax", "log_softmax", "log_sigmoid", "glu"])
@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_channels_last_is_kept_where_pytorch_keeps_it(name, device):
    x = leaf(2, 6, 5, 4).detach().contiguous(memory_format=torch.channels_last)
    assert nonlin.get(name)(x.to(device)).stride() == NATIVE[name](x).stride()


def test_a_gradient_is_laid_out_as_its_input():
    x = leaf(2, 6, 5, 4).detach().contiguous(memory_format=torch.channels_last).requires_grad_()
    for function in nonlin.mish, nonlin.glu:
        assert with_gradients(function, x)[1].stride() == x.stride()


@pytest.mark.parametrize("name", ["mish", "softmax", "glu"])
def test_threads_change_no_bit(name):
    x, before = leaf(1100, 1000, dtype=torch.float32), torch.get_num_threads()
    results = []
    try:
        for count in 1, 3:
            torch.set_num_threads(count)
            results.append(with_gradients(nonlin.get(name), x))
    finally:
        torch.set_num_threads(before)
    assert_close(results[0], results[1], rtol=0, atol=0)
    assert_close(results[0], with_gradients(NATIVE[name], x))


def test_a_per_channel_sum_over_a_large_batch():
    x, weight = leaf(8, 5, 40, 40), leaf(5)
    for layout in torch.contiguous_format, torch.channels_last:
        x = x.detach().contiguous(memory_format=layout).requires_grad_()
        ours = with_gradients(lambda x, w: nonlin.prelu(x, weight=w[:, None, None]), x, weight)
        assert_close(ours, with_gradients(F.prelu, x, weight))


def test_dtypes():
    half, single = torch.ones(3, dtype=torch.float16), torch.ones(3)
    assert_close(nonlin.mish(torch.arange(3)), F.mish(torch.arange(3.0)))
    assert_close(nonlin.silu.gated(half, single), F.silu(single))
    assert_close(nonlin.silu.gated(half, single.double()), F.silu(single.double()))
    assert_close(nonlin.silu.gated(half, 2), 2 * F.silu(half))
    for beta in torch.ones(3, dtype=torch.float64), np.ones(3), [1, 1, 1], 1, half:
        assert_close(nonlin.swish(single, beta=beta), F.silu(single))


def test_autocast_keeps_the_inputs_dtype():
    layer = torch.nn.Linear(4, 4)
    with torch.autocast("cpu", torch.bfloat16):
        hidden = layer(torch.randn(3, 4))
        y = nonlin.mish(hidden)
    y.sum().backward()
    assert_close(y, F.mish(hidden))
    assert layer.weight.grad.dtype == torch.float32


def test_meta_tensors():
    x = torch.empty(2, 6, device="meta", dtype=torch.bfloat16, requires_grad=True)
    for name, shape in ("mish", (2, 6)), ("glu", (2, 3)), ("logsumexp", (2,)):
        y = nonlin.get(name)(x)
        assert (y.is_meta, y.dtype, y.shape) == (True, x.dtype, shape)
        assert torch.autograd.grad(y.sum(), x)[0].shape == x.shape


def test_a_subclass_stays_one():
    class Tagged(torch.Tensor):
        pass

    x = leaf(4)
    y, grad = with_gradients(lambda x: nonlin.mish(x.as_subclass(Tagged)), x)
    assert type(y) is Tagged
    assert_close((y.as_subclass(torch.Tensor), grad.as_subclass(torch.Tensor)), with_gradients(F.mish, x))


def test_a_lazily_negated_view():
    x = torch.randn(5, dtype=torch.complex64).conj().imag
    assert x.is_neg()
    assert_close(nonlin.mish(x), F.mish(x.resolve_neg()))


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
@pytest.mark.parametrize("layout", [torch.strided, torch.jagged])
@pytest.mark.parametrize("name", ["gelu", "softmax"])
def test_nested_tensors(name, layout):
    parts = [torch.randn(2, 4), torch.randn(3, 4)]
    x = torch.nested.nested_tensor(parts, layout=layout)
    assert_close(list((nonlin.get(name)(x) + x).unbind()), [NATIVE[name](part) + part for part in parts])


def test_random_functions_follow_pytorchs_generator():
    def draw(seed, **options):
        torch.manual_seed(seed)
        return nonlin.gumbel_softmax(torch.zeros(9), **options)

    assert torch.equal(draw(1), draw(1)) and not torch.equal(draw(1), draw(2))
    assert torch.equal(draw(1, rng=5), draw(2, rng=torch.Generator().manual_seed(5)))


def test_out_may_overlap_the_input():
    x = torch.randn(9)
    expected = F.mish(x[:-1])
    assert_close(nonlin.mish(x[:-1], out=x[1:]), expected)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: nonlin.mish(x.cfloat()), TypeError, "must be real"),
        (lambda x: nonlin.mish(x.to_sparse()), TypeError, "dense"),
        (lambda x: nonlin.mish(x, 0.2), TypeError, "by keyword"),
        (lambda x: nonlin.mish(x, out=x.double()), TypeError, "dtype"),
        (lambda x: nonlin.mish(x[0], out=x), ValueError, "shape"),
        (lambda x: nonlin.swish(x[0], beta=x), ValueError, "does not broadcast"),
        (lambda x: nonlin.swish(x, beta=x.to("meta")), RuntimeError, "is on"),
        (lambda x: nonlin.silu.gated(x, x.t()), ValueError, "do not broadcast"),
        (lambda x: nonlin.softmax(x, 2), IndexError, "out of bounds"),
        (lambda x: nonlin.softmax(x, where=x), TypeError, "boolean"),
        (lambda x: nonlin.gumbel_softmax(x, rng="a"), TypeError, "Generator"),
    ],
)
def test_wrong_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(torch.ones(2, 3))
