"""Training, saving and loading, on each of Keras's back ends."""

import json
import os
import runpy
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nonlin
from tests.support.apart import BACKENDS, apart, on_each_backend, run_apart, same_worker
from tests.support.docs import ROOT, run_page
from tests.support.repeats import slow

X = np.random.default_rng(0).normal(size=(16, 4, 6)).astype(np.float32)


@nonlin.activation
def tanh_exp(x, scale=1.0, flip=False):
    return (-x if flip else x) * np.tanh(np.exp(scale * x))


def _assorted_model():
    import keras
    from keras import layers

    x = keras.Input((4, 6))
    y = layers.Conv1D(6, 2, activation=nonlin.mish)(x)
    y = layers.LSTM(6, activation=nonlin.softsign, recurrent_activation=nonlin.sigmoid)(y)
    y = layers.Activation(tanh_exp.with_params(scale=0.5, flip=True))(y)
    y = nonlin.keras.Layer(nonlin.swish.with_params(beta=np.full(6, 1.5)), learn="beta", name="swish")(y)
    y = nonlin.swiglu(layers.Dense(8, activation=nonlin.hard_tanh.with_params(max_val=np.inf))(y), beta=2)
    y = layers.Dense(3, activation=nonlin.softmax)(y)
    return keras.Model(x, y)


def _predict(path):
    import keras

    import nonlin.keras  # noqa: F401

    return keras.ops.convert_to_numpy(keras.saving.load_model(path, compile=False)(X))


def _train_and_save(path, policy):
    import keras

    keras.utils.set_random_seed(0)
    keras.config.set_dtype_policy(policy)
    try:
        model = _assorted_model()
        model.compile(keras.optimizers.Adam(0.03), "sparse_categorical_crossentropy")
        losses = model.fit(X, X[:, -1, :3].argmax(1), epochs=50, verbose=0).history["loss"]
    finally:
        keras.config.set_dtype_policy("float32")
    assert losses[-1] < 0.75 * losses[0], losses
    assert model.output.dtype == policy.removeprefix("mixed_")
    (beta,) = model.get_layer("swish").trainable_weights
    assert beta.dtype == "float32" and (beta.numpy() != 1.5).all()
    model.save(path)
    return keras.ops.convert_to_numpy(model(X))


@same_worker
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_model_trains_and_then_loads_on_the_next_backend(backend, tmp_path):
    expected = run_apart(backend, _train_and_save, tmp_path / "m.keras", "float32")
    other = BACKENDS[BACKENDS.index(backend) - 1]
    assert_allclose(run_apart(other, _predict, tmp_path / "m.keras"), expected, atol=1e-4)


@same_worker
@pytest.mark.parametrize(
    ("backend", "policy"),
    [
        pytest.param(backend, policy, marks=[pytest.mark.slow] * ((b + p) % 2))
        for b, backend in enumerate(BACKENDS)
        for p, policy in enumerate(("mixed_float16", "mixed_bfloat16"))
    ],
)
def test_mixed_precision(backend, policy, tmp_path):
    run_apart(backend, _train_and_save, tmp_path / "m.keras", policy)


@on_each_backend
def test_every_method_on_symbolic_tensors(backend, tmp_path):
    import keras

    def outputs(x, mask):
        return [
            nonlin.gelu.derivative(x, order=2),
            *nonlin.silu.gated_backward(x, x, 2 * x),
            nonlin.silu.gated(x, 3.0),
            nonlin.swish(x, beta=x),
            nonlin.log_softmax(x, axis=1),
            nonlin.softmax(x, where=mask),
            nonlin.logsumexp(x),
            nonlin.geglu.backward(x[..., :3], x, approximate="tanh"),
            nonlin.step.with_surrogate(tanh_exp)(x, threshold=0.5),
        ]

    inputs = [keras.Input((None, 6)), keras.Input((None, 6), dtype="bool")]
    keras.Model(inputs, outputs(*inputs)).save(tmp_path / "m.keras")
    model = keras.saving.load_model(tmp_path / "m.keras")
    assert model.outputs[-3].shape == (None, None)
    for found, exact in zip(model([X, X > 0]), outputs(X, X > 0), strict=True):
        assert_allclose(keras.ops.convert_to_numpy(found), exact, rtol=1e-4, atol=1e-5)


@on_each_backend
def test_a_random_layer_draws_afresh_in_training_only(backend):
    import keras

    x = -np.ones((2, 8), np.float32)
    model = keras.Sequential([keras.Input((8,)), nonlin.keras.Layer("rrelu", seed=1), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.0), "mse")
    assert len({float(model.train_on_batch(x, x[:, 0])) for _ in range(3)}) == 3
    assert_allclose(keras.ops.convert_to_numpy(model.layers[0](x)), x * 11 / 48, rtol=1e-6)


def _loss_and_gradient(ending, loss, labels, **options):
    """Of a model whose logits are [0, 30], by the step that SGD takes on their bias."""
    import keras

    x = keras.Input((1,))
    model = keras.Model(x, ending(x, keras.initializers.Constant([0.0, 30.0])))
    model.compile(keras.optimizers.SGD(1.0), loss, **options)
    value = model.train_on_batch(np.zeros((1, 1)), np.array(labels))
    return [float(value), *([0, 30] - model.get_weights()[1])]


@on_each_backend
def test_a_confidently_wrong_row_teaches_as_much_as_with_keras_own(backend):
    from keras import layers

    import nonlin.keras

    def fused(activation):
        return lambda x, bias: layers.Dense(2, activation, bias_initializer=bias)(x)

    def after(layer):
        return lambda x, bias: layer(layers.Dense(2, bias_initializer=bias)(x))

    modes = [{}, {"run_eagerly": True}, {"jit_compile": True}, {}] if backend == "tensorflow" else [{}]
    for name, loss, labels, exact in [
        ("softmax", "sparse_categorical_crossentropy", [0], [30, -1, 1]),
        ("softmax", "categorical_crossentropy", [[1.0, 0]], [30, -1, 1]),
        ("sigmoid", "binary_crossentropy", [[0.0, 0]], [15 + np.log(2) / 2, 0.25, 0.5]),
    ]:
        if backend != "tensorflow":  # There Keras clips the probabilities of its own functions too.
            exact = _loss_and_gradient(fused(name), loss, labels)
        ours = nonlin.get(name)
        endings = [fused(ours), after(layers.Activation(ours)), after(nonlin.keras.Layer(ours)), after(ours)]
        for ending, options in zip(endings, modes, strict=False):
            assert_allclose(_loss_and_gradient(ending, loss, labels, **options), exact, atol=1e-4)


@apart("tensorflow")
def test_the_loss_respects_masks_axes_and_infinities():
    import tensorflow as tf
    from keras.losses import categorical_crossentropy as loss

    x, first = tf.constant([[0.0, 30, 50], [1, 0, -np.inf]]), np.float32([[1, 0, 0]] * 2)
    second = np.log1p(np.exp(-1))
    assert_allclose(loss(first, nonlin.softmax(x)), [50, second], rtol=1e-6)
    assert_allclose(loss(first, nonlin.softmax(x, where=np.arange(3) < 2)), [30, second], rtol=1e-6)
    assert_allclose(loss(first.T, nonlin.softmax(tf.transpose(x), axis=0), axis=0), [50, second], rtol=1e-6)
    assert not hasattr(nonlin.sigmoid.gated(x, x), "_keras_logits")
    across = nonlin.softmax(tf.constant(X[0]), axis=0)  # The loss takes another axis than the softmax.
    labels = np.eye(4, 6, dtype=np.float32)
    assert_allclose(loss(labels, across), loss(labels, across.numpy()), rtol=1e-5)


@on_each_backend
def test_a_variable_is_an_array(backend):
    import keras

    x, beta = keras.Variable(X[0]), keras.Variable(2.0)
    for found in (
        nonlin.swish(x, beta=beta),
        nonlin.swish(x.value, beta=beta),
        nonlin.swish(X[0], beta=beta),
    ):
        assert_allclose(keras.ops.convert_to_numpy(found), nonlin.swish(X[0], beta=2), rtol=1e-5)


def _run(script, backend, *arguments):
    environment = os.environ | {"KERAS_BACKEND": backend}
    done = subprocess.run([sys.executable, "-c", script, *arguments], env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


@pytest.mark.parametrize("imports", ["nonlin, keras", *slow("keras, nonlin")])
def test_fresh_processes_save_and_load(imports, tmp_path):
    path, show = tmp_path / "m.keras", "print(m(keras.ops.ones((1, 2))).tolist())"
    layers = "[keras.Input((2,)), keras.layers.Dense(2, activation=nonlin.swish.with_params(beta=3))]"
    saved = _run(
        f"import sys, {imports}; m = keras.Sequential({layers}); m.save(sys.argv[1]); {show}", "jax", path
    )
    load = f"import sys, {imports}; m = keras.saving.load_model(sys.argv[1], safe_mode=True); {show}"
    assert _run(load, "jax", path) == saved
    with zipfile.ZipFile(path) as archive:
        stored = json.loads(archive.read("config.json"))["config"]["layers"][1]["config"]["activation"]
    assert stored["registered_name"] == "nonlin>Activation"
    assert stored["config"] == {"format": 1, "name": "swish", "params": {"beta": 3}}


def _load(**config):
    """From a file of format 1, whose class has since moved."""
    import keras

    import nonlin.keras  # noqa: F401

    stored = {"module": "nonlin.gone", "class_name": "Gone", "registered_name": "nonlin>Activation"}
    return keras.activations.deserialize(stored | {"config": {"format": 1, "params": {}} | config})


@apart("jax")
def test_every_activation_survives_its_config():
    import keras

    activations = [nonlin.get(name) for name in nonlin.names()] + [
        nonlin.relu.with_params(subgradient=0.5),
        nonlin.softmax.with_params(axis=0, where=np.array([True, False])),
        nonlin.gumbel_softmax.with_params(rng=4, hard=True),
        nonlin.prelu.with_params(weight=np.array([0.1, 0.2])),
        nonlin.step.with_params(threshold=2).with_surrogate(tanh_exp.with_params(scale=3)),
    ]
    for activation in activations:
        loaded = keras.activations.deserialize(
            json.loads(json.dumps(keras.activations.serialize(activation)))
        )
        assert (loaded.name, type(loaded)) == (activation.name, type(activation)), loaded
        np.testing.assert_equal(loaded.params, activation.params)
    assert _load(name="mish") is nonlin.mish
    assert _load(name="tanh_exp", fingerprint="38da9f2d5e690bfe78c1b6432b0a46c6") is tanh_exp


@apart("jax")
def test_loading_never_gives_another_function():
    own_relu = nonlin.activation(lambda x: 2 * np.maximum(x, 0), name="relu")
    assert _load(**own_relu.get_config()) is own_relu
    assert _load(**nonlin.relu.get_config()) is nonlin.relu
    config = tanh_exp.get_config()
    for message, changes in [
        ("'lost', which is not defined", {"name": "lost"}),
        ("'relu' has changed", {"name": "relu"}),
        ("'mish', which is not defined", {"name": "mish"}),
        ("format 2", {"format": 2}),
    ]:
        with pytest.raises(ValueError, match=message):
            _load(**config | changes)
    with pytest.raises(ValueError, match="no built-in activation 'newer'"):
        _load(name="newer")


@apart("jax")
def test_mistakes_are_named():
    import keras

    x = keras.Input((3,))
    for error, message, call in [
        (ValueError, "did you mean 'beta'", lambda: nonlin.keras.Layer("swish", learn=["bet"])),
        (ValueError, "a number to start at", lambda: nonlin.keras.Layer("prelu", learn="weight")),
        (TypeError, "nonlin.keras.Layer", lambda: nonlin.swish(x, beta=keras.Variable(1.0))),
        (TypeError, "nonlin.keras.Layer", lambda: nonlin.gumbel_softmax(x)),
        (ValueError, "two halves", lambda: nonlin.glu(x)),
        (TypeError, "give a seed", nonlin.rrelu.with_params(rng=np.random.default_rng()).get_config),
    ]:
        with pytest.raises(error, match=message):
            call()


@apart("jax")
def test_the_manual_page(tmp_path):
    os.chdir(tmp_path)
    page = run_page("keras.md")
    assert_array_equal(page["loaded"](page["images"]), page["model"](page["images"]))


@apart("jax")
def test_the_example_learns_the_digits():
    assert runpy.run_path(ROOT / "examples" / "keras_digits.py")["main"](epochs=5) > 0.9
