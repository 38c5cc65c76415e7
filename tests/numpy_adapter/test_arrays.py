"""Shapes, layouts, dtypes and out=."""

import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import nonlin


def swish(x, beta=1.0):
    return x / (1 + np.exp(-beta * x))


def softmax(x, axis):
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


@st.composite
def views(draw, shape):
    """An array of this shape, in any axis order, direction and spacing."""
    order = draw(st.permutations(range(len(shape))))
    steps = [draw(st.sampled_from([1, 1, 1, -1, 2])) for _ in shape]
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    base = rng.normal(size=[shape[axis] * abs(steps[axis]) for axis in order]).transpose(
        np.argsort(order).astype(int)
    )
    return base[(*(slice(None, None, step) for step in steps), ...)]


SHAPES = st.lists(st.sampled_from([1, 2, 3, 9, 17, 40]), min_size=1, max_size=4).map(tuple)


@settings(max_examples=80)
@given(st.data(), SHAPES)
def test_any_layout_and_broadcast(data, shape):
    x, out = data.draw(views(shape)), data.draw(views(shape))
    smaller = tuple(data.draw(st.sampled_from([1, size])) for size in shape)[
        data.draw(st.integers(0, len(shape))) :
    ]
    beta = data.draw(views(smaller))
    assert nonlin.swish(x, beta=beta, out=out) is out
    np.testing.assert_allclose(out, swish(x, beta), rtol=1e-13)
    gate = 1 / (1 + np.exp(-beta * x))
    terms = x * x * gate * (1 - gate)
    padded = (1,) * (len(shape) - beta.ndim) + beta.shape
    expected = terms.sum(tuple(i for i, size in enumerate(padded) if size == 1)).reshape(beta.shape)
    np.testing.assert_allclose(nonlin.swish.backward(1.0, x, beta=beta, wrt="beta"), expected, rtol=1e-9)


@settings(max_examples=80)
@given(st.data(), SHAPES)
def test_softmax_on_any_layout_and_axis(data, shape):
    x, out, axis = (
        data.draw(views(shape)),
        data.draw(views(shape)),
        data.draw(st.integers(-len(shape), len(shape) - 1)),
    )
    np.testing.assert_allclose(nonlin.softmax(x, axis=axis, out=out), softmax(x, axis), rtol=1e-13)
    np.testing.assert_allclose(nonlin.logsumexp(x, axis=axis), np.log(np.exp(x).sum(axis)), atol=1e-13)


@given(arrays.array_shapes(min_dims=0, min_side=0, max_side=3))
def test_empty_and_zero_dimensional(shape):
    x = np.ones(shape, np.float32)
    assert nonlin.mish(x).shape == nonlin.mish.backward(x, x).shape == shape
    assert nonlin.swish.backward(x, x, wrt="beta") == pytest.approx(x.size * 0.19661193)


@pytest.mark.parametrize(
    ("x", "dtype"),
    [
        (1, np.float64),
        (1.0, np.float64),
        (True, np.float64),
        (np.float32(1), np.float32),
        (np.array(1, np.float16), np.float16),
        (ml_dtypes.bfloat16(1), ml_dtypes.bfloat16),
    ],
)
def test_a_scalar_gives_a_scalar(path, x, dtype):
    result = nonlin.sigmoid(x)
    assert type(result) is dtype
    assert float(result) == pytest.approx(0.7310585786300049, rel=float(ml_dtypes.finfo(dtype).eps))


@pytest.mark.parametrize("size", [5, 50_000])
@pytest.mark.parametrize("dtype", ["i1", "u8", "?", ">f8", ">i4"])
def test_other_dtypes_and_byte_orders(path, dtype, size):
    x = (np.arange(size * 2) % 7).astype(dtype).reshape(2, size)
    result = nonlin.silu(x)
    assert result.dtype == np.float64
    np.testing.assert_allclose(result, swish(x.astype(float)))
    np.testing.assert_allclose(nonlin.softmax(x, axis=0), softmax(x.astype(float), 0))
    swapped = np.empty(x.shape, ">f8")
    np.testing.assert_array_equal(nonlin.silu(x, out=swapped), result)


def test_two_arrays_promote_and_parameters_do_not():
    half, single = np.ones(3, np.float16), np.ones(3, np.float32)
    assert nonlin.silu.gated(half, single).dtype == nonlin.silu.backward(single, half).dtype == np.float32
    assert nonlin.silu.gated(half, half.astype(ml_dtypes.bfloat16)).dtype == np.float32
    assert nonlin.silu.backward(2.0, half).dtype == nonlin.swish(half, beta=np.ones(3)).dtype == np.float16
    assert nonlin.silu.backward([1, 2, 3], single).dtype == np.float64


def test_memory_order_is_kept():
    x = np.ones((4, 5, 6)).transpose(2, 0, 1)
    assert nonlin.mish(x).strides == nonlin.softmax(x).strides == x.strides


@pytest.mark.one_in(2)
@pytest.mark.parametrize("size", [100, 300_000])
@pytest.mark.parametrize(
    ("source", "target"), [np.s_[:, :], np.s_[1:, :-1], np.s_[:-1, 1:], np.s_[::-1, :], np.s_[::2, 1::2]]
)
def test_out_may_overlap(path, size, source, target):
    for method in (
        nonlin.mish,
        nonlin.softmax,
        nonlin.log_softmax,
        lambda x, **k: nonlin.softmax.backward(x, x, **k),
    ):
        buffer = np.linspace(-3, 3, size)
        expected = method(buffer[source].copy())
        np.testing.assert_allclose(
            method(buffer[source], out=buffer[target]), expected, rtol=1e-13, atol=1e-19
        )


def test_a_gated_units_gradient_may_overwrite_its_input():
    x, grad = np.linspace(-3, 3, 80).reshape(2, 40), np.ones((2, 20))
    for unit in (nonlin.glu, nonlin.swiglu):
        expected, out = unit.backward(grad, x), x.copy()
        np.testing.assert_array_equal(unit.backward(grad, out, out=out), expected)


BIG = np.ones((1000, 1000), np.float32)


@pytest.mark.parametrize(
    "call",
    [
        lambda: nonlin.mish(BIG),
        lambda: nonlin.mish(BIG[::-1, ::2]),
        lambda: nonlin.mish(BIG.view(">f4")),
        lambda: nonlin.mish(BIG.view("i4")),
        lambda: nonlin.mish.backward(BIG.view("f2")[:, ::2], BIG),
        lambda: nonlin.swish(BIG, beta=BIG[0]),
        lambda: nonlin.swish.backward(BIG, BIG, beta=BIG[0], wrt=("x", "beta"))[0],
        lambda: nonlin.softmax(BIG.ravel()) if nonlin.backend() != "portable" else nonlin.softmax(BIG),
        lambda: nonlin.softmax.backward(BIG, BIG, axis=0),
        lambda: nonlin.swiglu.backward(BIG[:, :500], BIG),
    ],
)
def test_a_call_allocates_only_its_output(path, call):
    call()
    tracemalloc.start()
    result = call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - result.nbytes < (1_500_000 if path == "portable" else 300_000)


def test_in_place_allocates_nothing():
    x = BIG.copy()
    for function, view in ((nonlin.mish, x), (nonlin.mish, x[:, ::2]), (nonlin.softmax, x.ravel())):
        function(view, out=view)
        tracemalloc.start()
        function(view, out=view)
        assert tracemalloc.get_traced_memory()[1] < 50_000
        tracemalloc.stop()


def test_a_repeated_call_reads_its_own_arguments():
    """The second call with the same layouts follows a remembered plan."""
    for seed in range(3):
        rng = np.random.default_rng(seed)
        x, beta, out = rng.normal(size=(6, 8)), rng.normal(size=8).astype("f4"), np.empty((8, 6)).T
        mask = rng.random(8) < 0.7
        np.testing.assert_allclose(nonlin.swish(x, beta=beta), swish(x, beta))
        np.testing.assert_allclose(nonlin.swish(x, beta=seed + 0.5, out=out), swish(x, seed + 0.5))
        np.testing.assert_allclose(nonlin.softmax(x, where=mask)[:, mask], softmax(x[:, mask], 1))
        np.testing.assert_allclose(nonlin.logsumexp.backward(beta, x, axis=0), beta * softmax(x, 0))
        np.testing.assert_allclose(nonlin.logsumexp.backward(x[0], x, axis=0), x[0] * softmax(x, 0))
        np.testing.assert_allclose(nonlin.swiglu.backward(x[:, :4], x)[:, 4:], x[:, :4] * swish(x[:, :4]))
        assert type(nonlin.logsumexp(x[0])) is np.float64
        with pytest.raises(ValueError, match="must not be 0"):
            nonlin.softplus(x, beta=nonlin.softplus(x, beta=1.0)[0, 0].item() * 0)


@pytest.mark.parametrize("shape", [(5, 40), (3, 5, 40), (2, 3, 1, 40), (3000, 200)])
@pytest.mark.parametrize("rows", [np.s_[:], np.s_[::-1], np.s_[::2], np.s_[:, 1:]])
def test_slices_of_one_array(shape, rows):
    h = np.random.default_rng(0).normal(size=shape)[rows]
    gate, up = h[..., 1:16], h[..., 18:33]
    np.testing.assert_allclose(nonlin.silu.gated(gate, up), swish(gate) * up)
    np.testing.assert_allclose(nonlin.silu.gated(gate, up.copy()), swish(gate) * up)
    np.testing.assert_allclose(nonlin.silu.gated_backward(up.copy("F"), gate, up)[1], swish(gate) * up)
    np.testing.assert_allclose(nonlin.softmax(gate), softmax(gate, -1))


def test_float16_holds_neither_a_loss_scale_nor_a_parameters_gradient(path):
    assert nonlin.leaky_relu.backward(1e5, np.float16([-1]), negative_slope=0.25) == 24992  # 25,000, rounded
    ones = np.ones(100_000, np.float16)
    assert nonlin.prelu.backward(ones, -ones, weight=np.ones(1, np.float32), wrt="weight") == -100_000


@pytest.mark.parametrize("whole", ["?", "i1", "u2", "i4", "i8"])
@pytest.mark.parametrize("real", ["f2", "f4", "f8"])
def test_integers_beside_floats_promote_as_in_numpy(whole, real):
    x, up = np.arange(4, dtype=real), np.array([1, 0, 1, 0], whole)
    np.testing.assert_array_equal(nonlin.relu.gated(x, up), x * up, strict=True)
