"""`learn`, `channels` and `dim` in a Keras layer."""

import numpy as np
import pytest

import nonlin
from tests.support.apart import apart, same_worker

X = np.random.default_rng(0).normal(size=(32, 4, 3)).astype("float32")


@nonlin.activation
def line(x, a=(0.0, 1.0), gain=1.0):
    return gain * (a[0] + a[1] * x)


@same_worker
@pytest.mark.parametrize("backend", ["jax", "tensorflow", "torch"])
@apart()
def test_each_channel_learns_its_own_and_is_saved(backend, tmp_path):
    import keras

    layer = nonlin.keras.Layer(line.learning("a"), channels=4, gain=[1, 1, 1, 2])
    model, slopes = keras.Sequential([keras.Input((4, 3)), layer]), np.float32([2, 0, -1, 1])
    model.compile(keras.optimizers.SGD(0.6), "mse")
    model.fit(X, X * slopes[:, None] + 1, batch_size=32, epochs=30, verbose=0)
    np.testing.assert_allclose(layer.learned["a"].numpy(), [[1, 1, 1, 0.5], [2, 0, -1, 0.5]], atol=0.01)
    np.testing.assert_allclose(layer.to_activation(3)(2.0), 3, atol=0.01)
    assert f"a=[[{layer.learned['a'].numpy()[0, 0]:.4g}, " in repr(layer)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(loaded.predict(X, verbose=0), model.predict(X, verbose=0))


@apart("jax")
def test_axes_and_mistakes():
    import keras

    from nonlin.keras import Layer

    last = Layer.from_config(Layer("swish", learn=True, channels=3, dim=-1, beta=[0, 1, 2]).get_config())
    np.testing.assert_allclose(last(X), nonlin.swish(X, beta=[0, 1, 2]), atol=1e-6)
    along = Layer.from_config(Layer("softmax", dim=1).get_config())
    np.testing.assert_allclose(along(X), nonlin.softmax(X, axis=1), atol=1e-6)
    with pytest.raises(ValueError, match="write dim=-1"):
        Layer("swish", learn=True, channels=8)(keras.Input((8, 8, 8)))
    with pytest.raises(TypeError, match=r"use nonlin\.keras\.Layer"):
        nonlin.swish.learning("beta")(keras.Input((8,)))


@apart("jax")
def test_shaped_functions_are_saved(tmp_path):
    import keras

    dense = keras.layers.Dense(3, nonlin.sigmoid.for_depth(50), kernel_initializer="orthogonal")
    learning = nonlin.keras.Layer("leaky_relu:depth=50", learn=True)
    model = keras.Sequential([keras.Input((4, 3)), dense, learning])
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    expected = nonlin.relu.for_depth(50)(nonlin.sigmoid.for_depth(50)(X @ dense.get_weights()[0]))
    np.testing.assert_allclose(loaded(X), expected, atol=2e-5)
