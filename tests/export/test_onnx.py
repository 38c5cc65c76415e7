"""Exported networks and estimators, run by ONNX Runtime."""

import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given, settings
from onnxruntime import quantization
from scipy import special
from sklearn import neural_network
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import nonlin
from nonlin.facts.naming import missing_params
from nonlin.ops import erf, erfc, normal_cdf
from nonlin.sklearn import MLPClassifier, MLPRegressor
from tests.formulas.test_random_formulas import EXACT, TRACED, M, evaluate, trees
from tests.support.docs import run_page

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

RANDOM = np.random.default_rng(0)
SUMS = np.vstack(
    [3 * RANDOM.normal(size=(8, 6)), [0, 0.5, -0.5, 1, -1, 3], [60, -60, 200, -200, 1e-4, -1e-4]]
)
X = RANDOM.normal(size=(60, 4)).astype(np.float32)
LAYERED = [
    n for n in nonlin.names() if nonlin.get(n).kind in ("elementwise", "rowwise") and n != "gumbel_softmax"
]


def run(model, x):
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return session.run(None, {session.get_inputs()[0].name: x})


def operators(activation, dtype=np.float32):
    """Checks one layer whose sums are SUMS, and returns the operators after its product."""
    x, model = SUMS.astype(dtype), nonlin.Network([(np.eye(6, dtype=dtype), None, activation)]).to_onnx()
    tolerance = 2e-5 if dtype == np.float32 else 1e-12
    (y,), expected = run(model, x), nonlin.get(activation)(x)
    assert (y.dtype, y.shape) == (dtype, expected.shape)
    np.testing.assert_allclose(y, expected, rtol=tolerance, atol=tolerance / 10)
    return [node.op_type for node in model.graph.node[1:]]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_built_in_function(dtype, subtests):
    for f in map(nonlin.get, LAYERED):
        with subtests.test(f.name):
            found = operators(f.with_params(**dict.fromkeys(missing_params(f), 0.5)), dtype)
            assert not any(kind.startswith(("Bit", "Cast")) for kind in found)


@pytest.mark.parametrize(
    ("activation", "expected"),
    [
        ("mish", ["Mish"]),
        ("gelu", ["Gelu"]),
        ("gelu_tanh", ["Gelu"]),
        ("silu", ["Sigmoid", "Mul"]),
        ("elu:alpha=0.3", ["Elu"]),
        ("softplus", ["Softplus"]),
        ("hard_swish", ["HardSwish"]),
        ("softmax", ["Softmax"]),
        ("relu6", ["Clip"]),
        (nonlin.prelu.with_params(weight=np.linspace(0, 1, 6)), ["PRelu"]),
    ],
)
def test_the_runtimes_own_operator_is_used(activation, expected):
    assert operators(activation) == expected


SERF = nonlin.activation(lambda x: x * erf(nonlin.softplus(x)))


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        (lambda x: SERF(x), "Softplus Erf Mul"),
        (lambda x: x * np.tanh(np.log(1 + np.exp(x))), "Softplus Tanh Mul"),
        (lambda x: x / (1 + np.exp(-x)), "Sigmoid Mul"),
        (lambda x: x * (1 + erf(x)), "Erf Add Mul"),
        (lambda x: np.where(x > 0, x, np.exp(x) - 1), "Less Exp Sub Where"),
        (lambda x: x * np.log(1 + nonlin.sigmoid(x)), "Sigmoid Add Log Mul"),
        (lambda x: nonlin.mish(nonlin.gelu(x)) - nonlin.relu(x), "Gelu Mish Relu Sub"),
        (lambda x: np.sinh(np.arctan(x)) - np.arcsinh(x), "Atan Sinh Asinh Sub"),
        (lambda x: np.sign(x) * np.ceil(x), "Sign Ceil Mul"),
    ],
)
def test_a_formula_has_the_operators_that_it_was_written_with(formula, expected):
    assert operators(nonlin.activation(formula)) == expected.split()


@pytest.mark.parametrize(
    ("formula", "exact"),
    [
        (lambda x: np.log(normal_cdf(x)), special.log_ndtr),
        (lambda x: erfc(-x) * np.exp(x * x), lambda x: special.erfcx(-x)),
        (lambda x: (np.exp(x) - 1) / x, special.exprel),
        (lambda x: np.expm1(x), np.expm1),
        (lambda x: np.log1p(abs(x)), lambda x: np.log1p(abs(x))),
    ],
)
def test_digits_that_matter_are_kept(formula, exact):
    x = np.array([[-8], [-1e-6], [0.5]], np.float32)
    model = nonlin.Network([(np.ones((1, 1), np.float32), None, nonlin.activation(formula))]).to_onnx()
    np.testing.assert_allclose(run(model, x)[0], exact(x.astype(float)), rtol=1e-5)


@settings(max_examples=15)
@given(trees(3))
def test_random_formulas(tree):
    x = np.array([[-2.9], [-0.4], [0.7], [3.1], [np.nan]], np.float32)
    f = nonlin.activation(lambda x, scale=0.75: evaluate(tree, TRACED, x, scale))
    (y,) = run(nonlin.Network([(np.ones((1, 1), np.float32), None, f)]).to_onnx(), x)
    exact = [float(evaluate(tree, EXACT, M.mpf(float(at)), M.mpf(0.75))) for at in x[:-1, 0]]
    np.testing.assert_allclose(y[:, 0], [*exact, np.nan], rtol=1e-5, atol=1e-5)


def test_a_formula_survives_int8(tmp_path):
    random = np.random.default_rng(1)
    w1, w2 = (random.normal(0, n**-0.5, (m, n)).astype(np.float32) for m, n in ((32, 4), (3, 32)))
    onnx.save(nonlin.Network([(w1, None, SERF), (w2, None, None)]).to_onnx(), tmp_path / "float.onnx")
    calibration = SimpleNamespace(get_next=[None, {"x": X}].pop)
    quantization.quantize_static(tmp_path / "float.onnx", tmp_path / "int8.onnx", calibration)
    exact = (z := X @ w1.T) * special.erf(np.logaddexp(0, z)) @ w2.T
    assert abs(run(onnx.load(tmp_path / "int8.onnx"), X)[0] - exact).max() < 0.02 * np.ptp(exact)


@nonlin.activation
def rms_norm(x, weight=1.0):
    return weight * x / np.sqrt(np.mean(x**2, axis=-1, keepdims=True) + 1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "activation",
    [
        nonlin.activation(lambda x: x * np.tanh(np.exp(x)) + np.arctan(x) + np.cbrt(x) + np.copysign(2, x)),
        nonlin.activation(
            lambda x: np.where((x > 0) == (x > 1), np.expm1(-abs(x)), np.log1p(abs(x))) + x % 0.7
        ),
        nonlin.activation(lambda x, a=(1.0, 2.0, 3.0): a[0] + a[1] * np.cos(x) + a[2] * np.floor(x)),
        nonlin.activation(lambda x: np.ones_like(x)),
        nonlin.activation(lambda x: np.max(x, axis=-1, keepdims=True)),
        rms_norm.with_params(weight=np.arange(6.0)),
        nonlin.swish.with_params(beta=np.linspace(0.5, 2, 6)),
        nonlin.softmax.with_params(where=np.arange(6) > 1),
        nonlin.step.with_surrogate(nonlin.sigmoid),
        *("softplus:beta=3", "celu:alpha=-2", "hard_sigmoid:slope=0.2", "shrink:bias=0.2", "swish:beta=2"),
    ],
)
def test_any_formula(activation, dtype):
    assert operators(activation, dtype)


def test_a_whole_network_takes_any_batch():
    w1, b1, w2 = (RANDOM.normal(size=shape).astype(np.float32) for shape in ((4, 9), 9, (3, 9)))
    model = nonlin.Network([(w1.T, b1, "tanh"), (w2, None, "identity")]).to_onnx()
    assert [value.name for value in model.graph.input] == ["x"]
    for rows in (X, X[:1]):
        np.testing.assert_allclose(run(model, rows)[0], np.tanh(rows @ w1 + b1) @ w2.T, atol=1e-5)


def test_pytorch_weights_and_a_random_activation():
    import torch

    weight = torch.eye(4, dtype=torch.bfloat16, requires_grad=True)
    np.testing.assert_array_equal(
        run(nonlin.Network([(weight, None, "relu")]).to_onnx(), X)[0], np.maximum(X, 0)
    )
    with pytest.raises(ValueError, match="random"):
        nonlin.Network([(np.eye(4), None, "rrelu:training=true")]).to_onnx()


TARGETS = {
    "binary": X[:, 0] > 0,
    "integers": 7 * np.digitize(X[:, 0], [-0.5, 0.5]),
    "names": np.array(["a", "b", "ç"])[np.digitize(X[:, 0], [-0.5, 0.5])],
    "multilabel": (X[:, :3] > 0).astype(int),
}


@pytest.mark.parametrize("target", TARGETS)
def test_skl2onnx_converts_a_classifier_in_a_pipeline(target):
    from skl2onnx import to_onnx

    mlp = MLPClassifier(
        (8, 5), ["mish", "snake:learn=alpha"], learning_rate_init=0.03, max_iter=30, random_state=0
    )
    pipeline = make_pipeline(StandardScaler(), mlp).fit(X, TARGETS[target])
    labels, probabilities = run(model := to_onnx(pipeline, X[:1], options={"zipmap": False}), X)
    np.testing.assert_array_equal(labels, pipeline.predict(X))
    np.testing.assert_allclose(probabilities, pipeline.predict_proba(X), atol=1e-5)
    assert "Mish" in [node.op_type for node in model.graph.node]


@pytest.mark.parametrize("options", [{}, {"target_opset": 12}, {"options": {"zipmap": "columns"}}])
def test_its_inputs_and_outputs_are_those_of_scikit_learns_mlp(options):
    from skl2onnx import to_onnx

    ours = MLPClassifier((4,), "gelu", max_iter=2).fit(X, TARGETS["names"])
    theirs = neural_network.MLPClassifier((4,), max_iter=2).fit(X, TARGETS["names"])
    model, expected = (to_onnx(one, X[:1], **options) for one in (ours, theirs))
    assert (model.graph.input, model.graph.output) == (expected.graph.input, expected.graph.output)
    assert run(model, X)[0].tolist() == ours.predict(X).tolist()


@pytest.mark.parametrize(
    ("dtype", "columns", "loss"), [(np.float32, 1, "poisson"), (np.float64, 2, "squared_error")]
)
def test_skl2onnx_converts_a_regressor(dtype, columns, loss):
    from skl2onnx import to_onnx

    x = X.astype(dtype)
    mlp = MLPRegressor(loss, (8,), "rrelu:training=true", max_iter=5).fit(x, abs(x[:, :columns]).squeeze())
    (y,) = run(to_onnx(mlp, x[:1]), x)
    assert y.dtype == dtype
    np.testing.assert_allclose(y, mlp.predict(x).reshape(-1, columns), atol=100 * np.finfo(dtype).eps)


@pytest.mark.parametrize("activation", ["relu6", "hard_tanh", "mish"])
def test_an_opset_is_valid_or_refused(activation):
    from skl2onnx import to_onnx

    mlp = MLPRegressor(hidden_layer_sizes=(3,), activation=activation, max_iter=1).fit(X, X[:, 0])
    for opset in (6, 9, 10):
        with pytest.raises(ValueError, match=f"opset {opset} is too old"):
            to_onnx(mlp, X[:1], target_opset=opset)
    np.testing.assert_allclose(
        run(to_onnx(mlp, X[:1], target_opset=11), X)[0][:, 0], mlp.predict(X), atol=1e-5
    )


def test_skl2onnx_may_be_imported_first_and_is_never_imported_unasked():
    check = "skl2onnx.get_model_alias(nonlin.sklearn.MLPRegressor)"
    unasked = "assert not {'onnx', 'skl2onnx'} & set(sys.modules)"
    for script in (
        "import skl2onnx, nonlin.sklearn",
        f"import sys, nonlin.sklearn; {unasked}; import skl2onnx",
    ):
        subprocess.run([sys.executable, "-c", f"{script}; {check}"], check=True)


def test_the_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = run_page("shipping.md")
    assert page["model"].graph.output[1].name == "probabilities"
    assert page["probabilities"].shape == (2, 2)
    np.testing.assert_allclose((page["table"] + 118.0) / 30, page["values"], atol=1 / 60)


def test_a_bias_in_float64_makes_the_export_float64():
    net = nonlin.Network([(np.eye(6, dtype=np.float32), SUMS[0], "tanh")])
    np.testing.assert_allclose(run(net.to_onnx(), SUMS)[0], np.tanh(SUMS + SUMS[0]), rtol=1e-12)
