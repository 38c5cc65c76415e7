"""What a row-wise formula may contain, and what it gets: masks, several axes, pickling, autograd."""

import pickle
import tracemalloc
from dataclasses import replace

import dask.array as da
import numpy as np
import pytest
import scipy.special
import xarray as xr

import nonlin
from nonlin.adapters.dispatch import adapter_for
from nonlin.graph.adjoint import pullback
from tests.oracle import typed_rows
from tests.support.apart import apart

RNG = np.random.default_rng(0)
X, GRAD = RNG.normal(size=(2, 3, 4, 19))
RMS_NORM, LAYER_NORM = nonlin.activation(typed_rows.rms_norm), nonlin.activation(typed_rows.layer_norm)
SOFT_MAXIMUM = nonlin.activation(lambda x, tau=0.5: tau * nonlin.logsumexp(x / tau))

FORMULAS = {
    "sum": lambda x: np.sum(x, axis=-1),
    "sum with keepdims": lambda x: x.sum(-1, keepdims=True),
    "count": lambda x: x * (x > 0).sum(axis=-1, keepdims=True),
    "length": lambda x: x / np.sqrt(x.shape[-1]),
    "range": lambda x: (
        (x - x.min(-1, keepdims=True)) / (np.amax(x, -1, keepdims=True) - np.min(x, -1, keepdims=True))
    ),
    "std": lambda x: x / np.std(x, axis=-1, ddof=1, keepdims=True),
    "var": lambda x: x.var(axis=(-1,)),
    "norms": lambda x: np.linalg.norm(x, 1, -1) + np.linalg.norm(x, np.inf, axis=-1),
    "of a sum": lambda x: np.log(np.sum(np.exp(x), axis=-1)),
    "above the mean": lambda x: np.where(x > x.mean(-1, keepdims=True), x, 0),
    "softmax": lambda x: nonlin.gelu(x) * nonlin.softmax(2 * x, where=x > -1),
    "sparsemax": lambda x: nonlin.sparsemax(x) ** 2 + nonlin.log_softmax(x),
    "another formula": lambda x: RMS_NORM(np.tanh(x), weight=3.0),
}


def by_differences(function, grad, at):
    steps = 1e-6 * np.eye(at.size).reshape(-1, *at.shape)
    return np.reshape([np.sum(grad * (function(at + h) - function(at - h))) / 2e-6 for h in steps], at.shape)


@pytest.mark.parametrize("name", FORMULAS)
def test_it_computes_what_numpy_does(name):
    formula, f = FORMULAS[name], nonlin.activation(FORMULAS[name])
    assert f.kind == "rowwise"
    np.testing.assert_allclose(
        pickle.loads(pickle.dumps(f))(X), formula(X), rtol=1e-12, atol=1e-15, strict=True
    )
    grad = np.cos(formula(X[0]))
    np.testing.assert_allclose(f.backward(grad, X[0]), by_differences(formula, grad, X[0]), atol=2e-7)
    moved = formula(np.moveaxis(X, 1, -1))
    np.testing.assert_allclose(
        f(X, axis=1), np.moveaxis(moved, -1, 1) if moved.ndim == 3 else moved, atol=1e-14
    )


def test_special_values(path):
    x = np.tile([[1.0, np.inf, 2], [1, np.nan, 2], [0, 0, 0]], 50)
    for name in ("sum", "norms", "count"):
        with np.errstate(all="ignore"):
            expected = FORMULAS[name](x)
        np.testing.assert_array_equal(nonlin.activation(FORMULAS[name])(x), expected)
    assert np.isnan(nonlin.activation(FORMULAS["above the mean"])(x)[1, :3]).tolist() == [False, True, False]
    skipping = nonlin.activation(lambda x: np.sum(np.where(np.isnan(x), 0, x), axis=-1))
    assert skipping(x).tolist() == [np.inf, 150, 0]
    assert not nonlin.activation(typed_rows.squash).backward(np.ones(150), x[2]).any()
    assert RMS_NORM(np.empty((3, 0))).shape == (3, 0)
    assert not RMS_NORM.backward(x[:0], x[:0], weight=np.ones(150), wrt="weight").any()


@pytest.mark.parametrize(
    ("formula", "advice"),
    [
        (lambda x: x - x.mean(axis=0, keepdims=True), "write axis=-1"),
        (lambda x: x - x.mean(axis=1, keepdims=True), "write axis=-1"),
        (lambda x: x / np.linalg.norm(x), "write axis=-1"),
        (lambda x: nonlin.softmax(x, axis=0), "write axis=-1"),
        (lambda x: x - x.mean(axis=-1), "keepdims=True"),
        (lambda x: x - nonlin.logsumexp(x), "keepdims=True"),
        (lambda x: x - x.mean(axis=-1)[..., None], "keepdims=True"),
        (lambda x: x.mean(-1, keepdims=True).sum(-1), "whole row"),
        (lambda x: x.sum(-1, where=x > 0), "np.where"),
        (lambda x, n=1: x.var(-1, ddof=n), "constants"),
        (lambda x: np.linalg.norm(x, 3, axis=-1), "np.sum"),
        (lambda x: np.cumsum(x, axis=-1), "cumsum is not supported"),
        (lambda x: x / x.shape[0], r"x.shape\[-1\]"),
    ],
)
def test_what_is_refused(formula, advice):
    with pytest.raises(TypeError, match=advice):
        nonlin.activation(formula)


def test_a_parameter_of_a_result_for_each_row(path):
    tau, grad = RNG.uniform(0.5, 2, (4, 1)), GRAD[..., 0]

    def plain(tau):
        return tau[:, 0] * scipy.special.logsumexp(X / tau, axis=-1)

    np.testing.assert_allclose(SOFT_MAXIMUM(X, tau=tau), plain(tau))
    found = SOFT_MAXIMUM.backward(grad, X, tau=tau, wrt="tau")
    np.testing.assert_allclose(found, by_differences(plain, grad, tau), rtol=1e-7)
    with pytest.raises(ValueError, match=r"tau has shape \(19,\)"):
        SOFT_MAXIMUM(X, tau=np.ones(19))


def test_masked_entries_take_no_part(path):
    mask, weight = np.arange(19) % 3 > 0, RNG.normal(size=19)
    x, grad, kept = np.where(mask, X, np.nan), np.where(mask, GRAD, np.nan), {"weight": weight[mask]}
    found = (
        LAYER_NORM(x, weight=weight, where=mask),
        *LAYER_NORM.backward(grad, x, weight=weight, where=mask, wrt=("x", "weight")),
    )
    expected = (
        LAYER_NORM(X[..., mask], **kept),
        *LAYER_NORM.backward(GRAD[..., mask], X[..., mask], wrt=("x", "weight"), **kept),
    )
    for result, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(result[..., mask], wanted, atol=1e-13)
        assert not result[..., ~mask].any()


def test_gradients_need_no_memory_of_the_inputs_size_and_ignore_the_thread_count():
    x, weight = RNG.normal(size=(512, 768)).astype(np.float32), np.ones(768, np.float32)
    before, results = nonlin.get_num_threads(), []
    for threads in (1, 2, 2):
        nonlin.set_num_threads(threads)
        tracemalloc.start()
        results.append(LAYER_NORM.backward(x, x, weight=weight, bias=weight, wrt=("x", "weight", "bias")))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    nonlin.set_num_threads(before)
    assert peak < 1.2 * x.nbytes
    np.testing.assert_equal(results[0], results[1])


AXES = [(1, 2), (0, 2), (-1, 0, 1), None, (1,), ()]


def plain_layer_norm(x, weight, axis):
    return weight * (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + 1e-5)


@pytest.mark.parametrize("axis", AXES, ids=str)
def test_several_axes(axis):
    x, grad, weight = X[..., :5], GRAD[..., :5], RNG.normal(size=(4, 1))
    np.testing.assert_allclose(nonlin.softmax(x, axis), scipy.special.softmax(x, axis))
    np.testing.assert_allclose(
        nonlin.softmax.with_params(axis=axis)(x, out=np.empty_like(x)), nonlin.softmax(x, axis)
    )
    total = nonlin.logsumexp(x, axis, where=x[0] > -1)
    np.testing.assert_allclose(
        total, scipy.special.logsumexp(np.where(x[0] > -1, x, -np.inf), axis), strict=True
    )
    per_row = np.cos(nonlin.logsumexp(x, axis))
    expected = by_differences(lambda x: scipy.special.logsumexp(x, axis), per_row, x)
    np.testing.assert_allclose(nonlin.logsumexp.backward(per_row, x, axis), expected, atol=1e-8)
    assert nonlin.activation(FORMULAS["sum with keepdims"])(x, axis).shape == x.sum(axis, keepdims=True).shape
    d_x, d_weight = LAYER_NORM.backward(grad, x, axis, weight=weight, wrt=("x", "weight"))
    np.testing.assert_allclose(
        d_x, by_differences(lambda x: plain_layer_norm(x, weight, axis), grad, x), atol=1e-7
    )
    expected = by_differences(lambda weight: plain_layer_norm(x, weight, axis), grad, weight)
    np.testing.assert_allclose(d_weight, expected, atol=1e-7, strict=True)


def test_several_axes_of_labelled_and_chunked_arrays():
    labelled, chunked = xr.DataArray(X, dims=("a", "b", "c")), da.from_array(X, 2)
    assert nonlin.softmax(labelled, (0, 2)).dims == labelled.dims
    for axis in ((0, 2), None, 1):
        total = nonlin.logsumexp(X, axis)
        np.testing.assert_allclose(nonlin.logsumexp(chunked, axis).compute(), total, strict=True)
        found = nonlin.logsumexp.backward(total, chunked, axis).compute()
        np.testing.assert_allclose(found, nonlin.logsumexp.backward(total, X, axis))


def test_torch_autograd_to_the_second_order():
    import torch

    x, weight, tau = (
        torch.tensor(a, requires_grad=True) for a in (X[:2, :2, :3], GRAD[0, 0, :3], 0.7 + 0 * X[0, 0, 0])
    )
    for function, inputs in (
        (lambda x, weight: LAYER_NORM(x, (0, 2), weight=weight), (x, weight)),
        (lambda x, weight: RMS_NORM(x, weight=weight), (x, weight)),
        (lambda x, tau: SOFT_MAXIMUM(x, 1, tau=tau), (x, tau)),
    ):
        assert torch.autograd.gradcheck(function, inputs, check_forward_ad=True)
        assert torch.autograd.gradgradcheck(function, inputs)
    torch.testing.assert_close(torch.vmap(lambda x: nonlin.softmax(x, None))(x), nonlin.softmax(x, (1, 2)))


@pytest.mark.parametrize("backend", ["jax", "tensorflow"])
@apart()
def test_keras_trains_and_saves_a_model_with_one(backend, tmp_path):
    import keras

    inputs = keras.Input((None, 19))
    normalised = nonlin.keras.Layer(LAYER_NORM.with_params(weight=np.ones(19), axis=(1, 2)), learn="weight")(
        inputs
    )
    model = keras.Model(inputs, SOFT_MAXIMUM(nonlin.log_softmax(normalised, (-2, -1)), (1, 2)))
    expected = SOFT_MAXIMUM(nonlin.log_softmax(LAYER_NORM(X, (1, 2)), (1, 2)), (1, 2))
    np.testing.assert_allclose(model.predict(X, verbose=0), expected, rtol=1e-5)
    model.compile("sgd", "mse")
    losses = model.fit(X, np.zeros(3), epochs=3, verbose=0).history["loss"]
    assert losses[-1] < losses[0]
    model.save(tmp_path / "model.keras")
    np.testing.assert_array_equal(keras.saving.load_model(tmp_path / "model.keras")(X), model(X))


@pytest.mark.parametrize(
    "name",
    [
        name
        for name in nonlin.names()
        if nonlin.get(name).kind == "rowwise" and nonlin.get(name)._formula._pullback
    ],
)
def test_a_hand_written_gradient_is_the_automatic_one(name):
    function = nonlin.get(name).with_params(where=X[0] > -1)
    variant, _, values, _ = function._binding
    program = variant["value",]
    operands = [
        GRAD,
        X,
        *values,
        *[RNG.random(X.shape)] * variant.random,
    ]
    own, automatic = (pullback(one, (0,)) for one in (program, replace(program, own_gradient=None)))
    run = adapter_for(X).evaluate
    np.testing.assert_allclose(run(own, operands, -1, None), run(automatic, operands, -1, None), atol=1e-14)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_dividing_by_what_a_row_shares_gives_the_true_quotients(dtype):
    x = np.random.default_rng(1).normal(size=(40, 256)).astype(dtype)
    x[:6, 9] = np.inf, np.finfo(dtype).max, np.nan, -np.inf, 0, 1
    x[6], x[7] = 0, np.finfo(dtype).smallest_subnormal

    def scaled(x):
        return x / abs(x).max(-1, keepdims=True)

    with np.errstate(all="ignore"):
        found, expected = nonlin.activation(scaled)(x), scaled(x)
    np.testing.assert_array_equal(found[8:], expected[8:])
    np.testing.assert_allclose(found, expected, rtol=np.finfo(dtype).eps, atol=np.finfo(dtype).tiny)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("extreme", [np.inf, 3e38])
def test_the_largest_quotient_may_be_infinite(extreme, order):
    def peak(x):
        return np.max(x / np.min(x, axis=-1, keepdims=True), axis=-1)

    x = np.full((131, 131), 0.25, np.float32, order)
    np.fill_diagonal(x, extreme)
    assert (nonlin.activation(peak)(x) == np.inf).all()


@pytest.mark.parametrize(
    ("formula", "power"),
    [
        (lambda x: x / x.sum(-1, keepdims=True), 100),
        (lambda x: x / abs(x).max(-1, keepdims=True), 100),
        (lambda x: x / np.linalg.norm(x, axis=-1, keepdims=True), 55),
        (lambda x: (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True), 55),
    ],
)
def test_a_norm_has_its_gradient_at_any_scale(formula, power):
    """These ignore the scale of x, so multiplying x by a number divides the gradient by it."""
    x, grad = np.random.default_rng(2).uniform(1, 2, (2, 3, 131)).astype(np.float32)
    backward = nonlin.activation(formula).backward
    for scale in 2.0**power, 2.0**-power:
        np.testing.assert_allclose(backward(grad, x * scale) * scale, backward(grad, x), atol=1e-6)


def test_a_zero_gradient_wins_over_an_infinite_slope_in_a_long_row():
    roots = nonlin.activation(lambda x: np.sqrt(x) * x.sum(-1, keepdims=True))
    x = np.where(np.arange(256) % 50, 1.0, 0.0)
    np.testing.assert_allclose(roots.backward(x, x), np.where(x == 0, 250, 375))


def test_a_long_sum_keeps_its_digits_and_its_infinity():
    total = nonlin.activation(lambda x: x.sum(-1))
    x = np.full((2, 3_000_001), 0.1, np.float32)
    x[1, 70] = np.inf
    np.testing.assert_allclose(total(x), [3_000_001 * float(x[0, 0]), np.inf], rtol=2e-7)
