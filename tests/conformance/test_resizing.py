"""maxout and crelu. Their values are exact, and a gradient is at most divided among ties."""

import pickle

import numpy as np
import pytest

import nonlin
from tests.oracle import measure
from tests.oracle.formats import FLOAT64, cast
from tests.oracle.resizing import RESIZING
from tests.support.apart import apart

from .matrix import matrix
from .trials import factors

X = np.random.default_rng(0).normal(size=(3, 12, 6)).astype(np.float32)
FUNCTIONS = [nonlin.maxout.with_params(pieces=3, axis=1), nonlin.crelu.with_params(axis=1)]


@matrix(list(RESIZING), rotate=True)
def test_values_and_gradients(name, dtype, subject):
    rng, (definition, parameter_sets) = np.random.default_rng(1), RESIZING[name]
    x = rng.normal(size=(2, 19, 60)).round(1)  # Rounded, so that there are ties and zeros.
    x = cast(np.where(rng.random(x.shape) < 0.02, rng.choice([np.nan, np.inf, -np.inf], x.shape), x), dtype)
    for params, axis in zip([*parameter_sets, {}, {}], [*[-1] * len(parameter_sets), 0, -2], strict=True):
        with np.errstate(all="ignore"):
            y, backward = definition(cast(x, FLOAT64), **params)
            grad = factors(y.shape, dtype, seed=2)
            gradient = backward(cast(grad, FLOAT64))
        placed = [np.ascontiguousarray(np.moveaxis(a, -1, axis)) for a in (grad, x)]
        found = subject.call(nonlin.get(name), placed[1], axis=axis, **params)
        assert found.dtype == dtype
        np.testing.assert_array_equal(cast(np.moveaxis(found, axis, -1), FLOAT64), y)
        found = np.moveaxis(subject.call(nonlin.get(name).backward, *placed, axis=axis, **params), axis, -1)
        subject.check(measure.value(x, gradient, 0, units=False), found, f"{name}{params} along {axis}")


@pytest.mark.parametrize("function", FUNCTIONS, ids=str)
def test_other_kinds_of_array(function):
    import dask.array

    y = function(X)
    for found in (
        function(X.tolist()),
        function(np.asfortranarray(X)),
        function(dask.array.from_array(X, 2)).compute(),
        function(X, out=np.empty_like(y)),
        pickle.loads(pickle.dumps(function))(X),
    ):
        np.testing.assert_array_equal(found, y)
    np.testing.assert_array_equal(function.backward(y, X, out=np.empty_like(X)), function.backward(y, X))
    assert function(X[:0]).shape == (0, *y.shape[1:])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nonlin.maxout(X, pieces=4), "groups of 4, but its length is 6"),
        (lambda: nonlin.maxout(X, pieces=0), "whole number from 1 up"),
        (lambda: nonlin.get("maxout:pieces=2.5"), "whole number from 1 up"),
        (lambda: nonlin.maxout(X, piece=2), "did you mean 'pieces'"),
        (lambda: nonlin.maxout(X, 3), "axis 3 is out of bounds"),
        (lambda: nonlin.crelu(X, 3), "axis 3 is out of bounds"),
        (lambda: nonlin.crelu(1.0), "axis -1 is out of bounds"),
        (lambda: nonlin.crelu.backward(X, X), "do not broadcast"),
        (lambda: nonlin.maxout.backward(X, X), "does not broadcast"),
        (lambda: nonlin.activation(lambda x: nonlin.crelu(x)), "apply it outside"),
        (lambda: nonlin.activation(lambda x: nonlin.maxout(x)), "apply it outside"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.parametrize("function", FUNCTIONS, ids=str)
def test_pytorchs_tools(function):
    import torch

    module = nonlin.torch.Maxout(3, dim=1) if function.name == "maxout" else nonlin.torch.CReLU(dim=1)
    x = torch.tensor(X, dtype=torch.float64, requires_grad=True)
    small = x[:1, :6, :2].detach().requires_grad_()
    assert torch.autograd.gradcheck(module, small, check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(lambda x: module(x).square(), small)
    batch = {0: torch.export.Dim("batch")}
    for tool in (
        pickle.loads(pickle.dumps(module)),
        torch.compile(module, fullgraph=True, backend="aot_eager"),
        torch.jit.trace(module, x[:2]),
        torch.fx.symbolic_trace(module),
        torch.export.export(module, (x[:2],), dynamic_shapes=[batch]).module(),
    ):
        y = tool(x)
        np.testing.assert_array_equal(y.detach(), function(X))
        np.testing.assert_allclose(torch.autograd.grad(y.sum(), x)[0], function.backward(np.ones(y.shape), X))
    with pytest.raises(ValueError, match="width"):
        nonlin.torch.replace(torch.nn.Sequential(torch.nn.ReLU()), "relu", function)


@pytest.mark.parametrize("backend", ["jax", "tensorflow"])
@apart()
def test_keras_trains_and_saves_a_model(backend, tmp_path):
    import keras

    inputs = keras.Input((None, 6))
    pooled = nonlin.maxout(nonlin.crelu(keras.layers.Dense(6)(inputs)), pieces=3)
    model = keras.Model(inputs, nonlin.keras.Layer("maxout:pieces=4")(nonlin.keras.Layer("crelu")(pooled)))
    assert model.output_shape == (None, None, 2)
    model.compile("sgd", "mse")
    losses = model.fit(X, np.zeros((3, 12, 2)), epochs=3, verbose=0).history["loss"]
    assert losses[-1] < losses[0]
    model.save(tmp_path / "model.keras")
    np.testing.assert_array_equal(keras.saving.load_model(tmp_path / "model.keras")(X), model(X))
