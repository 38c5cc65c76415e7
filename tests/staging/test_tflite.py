"""Conversion to TFLite's built-in operators, in float and in full int8."""

import numpy as np
import pytest
from scipy.special import erf

import nonlin
from tests.support.apart import apart

on_tensorflow = apart("tensorflow")
X = np.random.default_rng(0).normal(size=(256, 8)).astype(np.float32)
WEIGHT = np.random.default_rng(1).normal(0, 0.7, (8, 16)).astype(np.float32)

OPERATORS = {
    "sigmoid": "LOGISTIC",
    "silu": "LOGISTIC",
    "gelu": "GELU",
    "mish": "LOGISTIC",
    "elu": "ELU",
    "softmax": "SOFTMAX",
    "log_softmax": "LOG_SOFTMAX",
    "hard_swish": "HARD_SWISH",
    "leaky_relu": "LEAKY_RELU",
}


def _converted(converter, int8):
    """The converted model's results on X, and its operators."""
    import tensorflow as tf

    if int8:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: [[X]]
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    interpreter = tf.lite.Interpreter(model_content=converter.convert())
    operators = {op["op_name"] for op in interpreter._get_ops_details()}
    (given,), (found,) = interpreter.get_input_details(), interpreter.get_output_details()
    interpreter.resize_tensor_input(given["index"], X.shape)
    interpreter.allocate_tensors()
    interpreter.set_tensor(given["index"], X)
    interpreter.invoke()
    return interpreter.get_tensor(found["index"]), operators


def _error(found, exact):
    return np.linalg.norm(found - exact) / np.linalg.norm(exact)


def _model(activation):
    import keras

    model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(16, activation, use_bias=False)])
    model.set_weights([WEIGHT])
    return model


@pytest.mark.parametrize("name", OPERATORS)
@on_tensorflow
def test_a_model_converts_as_well_as_with_keras_own(name):
    import tensorflow as tf

    function, convert = nonlin.get(name), tf.lite.TFLiteConverter.from_keras_model
    found, operators = _converted(convert(_model(function)), int8=False)
    assert _error(found, function(X @ WEIGHT)) < 1e-6 and OPERATORS[name] in operators
    found, _ = _converted(convert(_model(function)), int8=True)
    own, _ = _converted(convert(_model(name)), int8=True)
    assert _error(found, function(X @ WEIGHT)) < min(0.02, 1.2 * _error(own, _model(name)(X)))


@on_tensorflow
def test_an_exported_model_converts(tmp_path):
    import tensorflow as tf

    def chain(x):
        return nonlin.softmax(nonlin.elu(nonlin.snake(nonlin.gelu(x))))

    _model(chain).export(tmp_path, verbose=False)
    found, operators = _converted(tf.lite.TFLiteConverter.from_saved_model(str(tmp_path)), int8=False)
    assert _error(found, chain(X @ WEIGHT)) < 1e-6 and operators >= {"GELU", "ELU", "SOFTMAX"}


FUNCTIONS = {name: nonlin.get(name) for name in nonlin.names() if name != "gumbel_softmax"} | {
    "prelu": nonlin.prelu.with_params(weight=np.linspace(0.1, 0.3, 16)),
    "sine": nonlin.sine.with_params(w0=1.5),
    "threshold": nonlin.threshold.with_params(threshold=0.1, value=-1),
    "scaled_tanh": nonlin.scaled_tanh.with_params(alpha=1.7, beta=0.6),
    "masked": nonlin.softmax.with_params(where=np.arange(16) < 12),
    "typed_gelu": nonlin.activation(lambda x: 0.5 * x * (1 + erf(x / np.sqrt(2)))),
    "arctan": nonlin.activation(lambda x: np.arctan(x)),
}
ALWAYS = (
    "selu",
    "hard_mish",
    "softplus",
    "tanh_shrink",
    "sparsemax",
    "masked",
    "typed_gelu",
    "arctan",
    "laplace",
)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name not in ALWAYS)) for name in FUNCTIONS]
)
@on_tensorflow
def test_a_concrete_function_converts(name):
    import tensorflow as tf

    function = FUNCTIONS[name]
    graph = tf.function(lambda x: function(x @ WEIGHT), autograph=False)
    concrete = graph.get_concrete_function(tf.TensorSpec((None, 8)))
    # Rounding x to eight bits moves it across a jump. The root in squareplus magnifies that rounding.
    coarse = {"step": 0.15, "hardmax": 0.25, "squareplus": 0.15}.get(name, 0.06)
    # In eight bits the denominator of rational, which is from 1 to several hundred, would round to 0.
    # The search for entmax15's level stops an int8 model too.
    for int8, bound in [(False, 2e-6), (True, coarse)][: 1 if name in ("rational", "entmax15") else 2]:
        found, _ = _converted(tf.lite.TFLiteConverter.from_concrete_functions([concrete], graph), int8)
        assert _error(found, function(X @ WEIGHT)) < bound
