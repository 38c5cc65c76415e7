"""TensorFlow's graphs and tapes. tests/conformance holds the values and gradients to the contract."""

import logging
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nonlin
from tests.support.apart import apart

on_tensorflow = apart("tensorflow")
X = np.random.default_rng(0).normal(0, 2, (4, 6)).astype(np.float32)


@on_tensorflow
def test_nested_tapes_and_forward_mode_keep_the_tail():
    import tensorflow as tf

    x = tf.Variable(40.0)
    with tf.GradientTape() as outer:
        with tf.GradientTape() as inner:
            y = nonlin.sigmoid(x)
        slope = inner.gradient(y, x)
    assert_allclose([slope, outer.gradient(slope, x)], [np.exp(-40), -np.exp(-40)], rtol=1e-6)
    with tf.autodiff.ForwardAccumulator(x, tf.constant(2.0)) as accumulator:
        y = nonlin.sigmoid(x)
    assert_allclose(accumulator.jvp(y), 2 * np.exp(-40), rtol=1e-6)


@pytest.mark.parametrize("shape", [(None, 6), (None, None), None])
@on_tensorflow
def test_graphs_of_unknown_shape(shape):
    import tensorflow as tf

    beta = tf.Variable(np.linspace(0.5, 2, 6, dtype=np.float32))

    @tf.function(input_signature=[tf.TensorSpec(shape)])
    def gradients(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = nonlin.swish(x, beta=beta)
        assert y.shape.rank == x.shape.rank and y.shape.is_compatible_with(x.shape)
        return *tape.gradient(y, (x, beta)), nonlin.mish.derivative(x), nonlin.glu(x)

    with mock.patch.object(logging.Logger, "handle") as logged:
        found = gradients(X)
    assert not logged.called, logged.call_args  # AutoGraph warns of code that it cannot convert.
    exact = (
        *nonlin.swish.backward(1.0, X, beta=beta.numpy(), wrt=("x", "beta")),
        nonlin.mish.derivative(X),
        nonlin.glu(X),
    )
    for ours, on_numpy in zip(found, exact, strict=True):
        assert_allclose(ours, on_numpy, atol=1e-5)


@on_tensorflow
def test_new_shapes_compile_nothing_more():
    import tensorflow as tf

    from nonlin.adapters.tensorflow import graphs

    def gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = nonlin.softmax(nonlin.gelu(nonlin.snake(x)))
            first = y[:, 0]
        return y, tape.gradient(first, x)

    lengths = set()

    def noting(array, paddings, pad=tf.pad):
        padded = pad(array, paddings)
        with tf.control_dependencies([tf.numpy_function(lengths.add, [tf.size(padded)], [])]):
            return tf.identity(padded)

    graphs._traced.cache_clear()
    graph = tf.function(gradient, [tf.TensorSpec((None, None))])
    with mock.patch.object(tf, "pad", noting):
        graph.get_concrete_function()
    graphs._traced.cache_clear()
    for rows in (0, 1, 2, 3, 50, 700):
        x = tf.random.stateless_normal((rows, 7 + rows % 3), [0, rows])
        assert_allclose(graph(x), gradient(x), atol=2e-6)
    assert lengths == {2**12, 2**14}  # XLA compiles once for each.


@on_tensorflow
def test_a_padded_array_keeps_its_shape_and_values():
    import tensorflow as tf

    x, beta = np.tile(X, (3000, 1)), np.linspace(0.5, 2, 6, dtype=np.float32)
    graph = tf.function(lambda x: (nonlin.elu(x), nonlin.swish(x, beta=beta))).get_concrete_function(x)
    assert [y.shape for y in graph.outputs] == [x.shape] * 2
    assert_allclose(graph(x), [nonlin.elu(x), nonlin.swish(x, beta=beta)], rtol=4e-6)


@on_tensorflow
def test_missing_private_names_cost_only_speed():
    import tensorflow as tf

    from nonlin.adapters.tensorflow import internals

    def gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = nonlin.log_softmax(nonlin.snake(x))
        return y, tape.gradient(y, x)

    assert (
        internals.private_name("tensorflow.python.gone:name")
        is internals.private_name("tensorflow:gone")
        is None
    )
    exact = gradient(tf.constant(X))
    with mock.patch.multiple(internals, _could_record=None, _record=None, _by_device=None, _xla_context=None):
        for function in (gradient, tf.function(gradient)):
            assert_allclose(function(tf.constant(X)), exact, atol=1e-5)


@on_tensorflow
def test_a_saved_model_keeps_values_and_gradients(tmp_path):
    import tensorflow as tf

    module = tf.Module()
    module.run = tf.function(lambda x: nonlin.logsumexp(nonlin.mish(x)), [tf.TensorSpec((None, 6))])
    tf.saved_model.save(module, str(tmp_path))
    x = tf.Variable(X)
    with tf.GradientTape() as tape:
        y = tf.saved_model.load(str(tmp_path)).run(x)
    assert_allclose(y, nonlin.logsumexp(nonlin.mish(X)), rtol=1e-5)
    assert_allclose(tape.gradient(y, x), nonlin.mish.backward(nonlin.softmax(nonlin.mish(X)), X), atol=1e-6)


@pytest.mark.parametrize("graph", [False, True])
@on_tensorflow
def test_second_gradients_and_results_that_are_not_used(graph):
    import tensorflow as tf

    def gradients(x):
        with tf.GradientTape(persistent=True) as outer:
            outer.watch(x)
            with tf.GradientTape() as inner:
                inner.watch(x)
                y = nonlin.exponential(x)  # Its gradient reads its result.
            slope = inner.gradient(y, x)
            _, d_up = nonlin.silu.gated_backward(1.0, x, np.inf)
        return outer.gradient(slope, x), outer.gradient(d_up, x)

    found = (tf.function(gradients) if graph else gradients)(tf.constant(X))
    assert_allclose(found, [np.exp(X), nonlin.silu.derivative(X)], rtol=1e-5, atol=1e-7)


@on_tensorflow
def test_eager_results_are_ordinary_tensors():
    import tensorflow as tf

    for dtype in (tf.float16, tf.bfloat16, tf.float32, tf.float64):
        for x in (
            tf.cast(X, dtype),
            tf.cast(X, dtype)[1:, 1:],
            tf.cast(X[0, 0], dtype),
            tf.zeros((0, 3), dtype),
        ):
            before = x.numpy()
            assert_array_equal((nonlin.mish(x) + 0).numpy(), nonlin.mish(before), strict=True)
            assert_array_equal(x.numpy(), before)


@on_tensorflow
def test_a_gradient_uses_the_parameters_of_its_call():
    import tensorflow as tf

    x, weight = tf.Variable([-1.0]), np.float32([0.25])
    with tf.GradientTape() as tape:
        y = nonlin.prelu(x, weight=weight)
    weight[0] = 9
    assert tape.gradient(y, x) == 0.25


@on_tensorflow
def test_dtypes():
    import tensorflow as tf

    half = tf.ones(2, tf.float16)
    assert nonlin.swish(half, beta=np.array([1.0, 2.0])).dtype == tf.float16
    assert nonlin.silu.gated(half, 2).dtype == nonlin.silu.gated(half, 2.0).dtype == tf.float16
    assert nonlin.silu.gated(half, tf.ones(2, tf.bfloat16)).dtype == tf.float32
    assert_array_equal(nonlin.relu(tf.constant([-1, 2])), np.float32([0, 2]), strict=True)
    assert nonlin.leaky_relu(tf.constant(-1, tf.float64), negative_slope=0.1) == -0.1
    assert nonlin.prelu(-tf.ones(1, tf.float64), weight=[0.1]) == -0.1
    assert nonlin.identity.gated(tf.ones(1, tf.float64), [0.1]) == 0.1


@on_tensorflow
def test_a_graph_draws_afresh_unless_it_has_a_seed():
    import tensorflow as tf

    x, draw = -tf.ones(8), nonlin.rrelu.with_params(training=True)
    for rng, repeats in ((None, False), (tf.random.Generator.from_seed(1), False), (7, True)):
        graph = tf.function(lambda x, rng=rng: draw(x, rng=rng))
        assert np.array_equal(graph(x), graph(x)) == repeats


@on_tensorflow
def test_bad_arguments_are_named():
    import tensorflow as tf

    x = tf.ones((2, 3))
    for error, message, call in [
        (TypeError, "x must be real", lambda: nonlin.mish(tf.complex(x, x))),
        (TypeError, "x must be real", lambda: nonlin.mish(tf.constant("one"))),
        (TypeError, "rng must be", lambda: nonlin.gumbel_softmax(x, rng="one")),
        (ValueError, r"beta has shape \(2,\)", lambda: nonlin.swish(x, beta=tf.ones(2))),
        (ValueError, "two halves", lambda: nonlin.glu(x)),
    ]:
        with pytest.raises(error, match=message):
            call()


@pytest.mark.parametrize("jit_compile", [False, True])
@on_tensorflow
def test_float64_keeps_its_digits_down_a_long_first_axis(jit_compile):
    """TensorFlow adds such rows in sequence, so the roundings of equal terms all go one way."""
    import tensorflow as tf

    x = np.tile([0.3, -np.inf], (250_000, 1))
    softmax = tf.function(lambda x: nonlin.softmax(x, axis=0), jit_compile=jit_compile)
    assert_allclose(softmax(x), np.broadcast_to([1 / 250_000, 0], x.shape), rtol=2e-15)
