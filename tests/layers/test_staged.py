"""`dense` and Network in JAX, TensorFlow and Keras."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import nonlin
from nonlin import Network
from nonlin.adapters.numpy.launch import aligned_empty
from tests.layers import reference
from tests.layers.reference import assert_close, draw, flattened, network
from tests.support.apart import apart, on_each_backend

RNG = np.random.default_rng(0)
LAYERS, X, GRAD = network(RNG, (6, 11, 3), "softmax"), draw(RNG, (2, 5, 6)), draw(RNG, (2, 5, 3))
ARRAYS = [X, *(array for layer in LAYERS for array in layer[:2])]
WANTED = [reference.value(LAYERS, X), *reference.gradients(LAYERS, X, GRAD)]


def built(w1, b1, w2, b2):
    return Network([(w1, b1, "silu"), (w2, b2, "softmax")])


def assert_all_close(found):
    for got, wanted in zip(found, WANTED, strict=True):
        assert_close(np.asarray(got), wanted, np.float32)


def by_vjp(x, *weights):
    y, pullback = built(*weights).vjp(x)
    return [y, *flattened(pullback(GRAD))]


def by_jax(*arrays):
    y, pullback = jax.vjp(lambda x, *weights: built(*weights)(x), *arrays)
    return [y, *pullback(jnp.asarray(GRAD))]


def by_tape(*arrays):
    import tensorflow as tf

    with tf.GradientTape() as tape:
        tape.watch(arrays)
        y = built(*arrays[1:])(arrays[0])
    return [y, *tape.gradient(y, arrays, tf.constant(GRAD))]


@pytest.mark.parametrize("run", [by_vjp, by_jax, jax.jit(by_vjp), jax.jit(by_jax)])
def test_jax(run):
    assert_all_close(run(*map(jnp.asarray, ARRAYS)))


@apart("tensorflow")
def test_tensorflow():
    import tensorflow as tf

    specs = [tf.TensorSpec((None, 5, 6)), *(tf.TensorSpec(a.shape) for a in ARRAYS[1:])]
    for run in by_vjp, by_tape, tf.function(by_vjp), tf.function(by_tape, input_signature=specs):
        assert_all_close(run(*map(tf.constant, ARRAYS)))
    check_with_ndarrays_as_weights(tf.constant)


def test_jax_with_ndarrays_as_weights():
    check_with_ndarrays_as_weights(jnp.asarray)


def check_with_ndarrays_as_weights(convert):
    net = Network(LAYERS)
    np.testing.assert_allclose(net.jacobian(convert(X)), net.jacobian(X), atol=1e-6)
    assert_close(np.asarray(net(convert(X[0, 0]))), WANTED[0][0, 0], np.float32)
    # A framework may share an aligned ndarray's memory, and a pullback must not.
    weights = [aligned_empty(a.shape, a.dtype) for a in ARRAYS[1:]]
    for own, values in zip(weights, ARRAYS[1:], strict=True):
        own[...] = values
    y, pullback = built(*weights).vjp(convert(X))
    y = np.array(y)
    for own in weights:
        own[...] = 0
    assert_all_close([y, *flattened(pullback(GRAD))])


def test_jax_sums_bfloat16_in_float32():
    weight = jnp.array([[4096, 0.5, 0], [4096, 0, 0]], jnp.bfloat16)
    y = nonlin.softmax.dense(jnp.ones(3, jnp.bfloat16), weight)
    assert y.dtype == jnp.bfloat16 and abs(float(y[0]) - 0.6225) < 0.004


@on_each_backend
def test_a_keras_layer_trains_its_variables(backend):
    import keras

    class Layer(keras.layers.Layer):
        def build(self, shape):
            self.weight, self.bias = self.add_weight((3, shape[-1])), self.add_weight((3,), "zeros")

        def call(self, x):
            return nonlin.tanh.dense(x, self.weight, self.bias)

    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((6,)), Layer()])
    model.compile(keras.optimizers.Adam(0.05), "mse")
    x = X.reshape(-1, 6)
    losses = model.fit(np.tile(x, (100, 1)), np.tile(np.tanh(x[:, :3]), (100, 1)), 10, verbose=0, epochs=2)
    assert losses.history["loss"][-1] < 0.01
    with pytest.raises(TypeError, match="need a Keras layer"):
        Network(LAYERS)(keras.Input((6,)))
