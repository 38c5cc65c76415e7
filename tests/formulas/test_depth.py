"""`for_depth`: the equations that a shaped function meets, and its life as an ordinary Activation."""

import json
import pickle
from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nonlin
from nonlin.catalogue.registry import with_settings
from nonlin.facts.naming import label
from nonlin.facts.sheet import describe
from nonlin.function import elementwise

Z = np.linspace(-9, 9, 90_001)
DENSITY = np.exp(-(Z**2) / 2) / np.sqrt(2 * np.pi) * (Z[1] - Z[0])
X = np.linspace(-4, 4, 33)

RECTIFIERS = {"general_relu", "jump_relu", "leaky_relu", "relu", "relu6", "rrelu"}
REFUSED = {
    **dict.fromkeys(["hard_shrink", "shrink", "step", "thresholded_relu"], "it jumps"),
    **dict.fromkeys(["prelu", "scaled_tanh", "threshold"], "needs a value"),
    **dict.fromkeys(["exponential", "hard_sigmoid", "hard_tanh", "soft_shrink"], "no shift and scale"),
    **dict.fromkeys(["sparse_sigmoid", "squared_relu", "star_relu"], "no shift and scale"),
    "identity": "straight line",
}
QUICK = {"sigmoid", "gelu", "selu", "sine", "relu6", "step", "identity", "hard_tanh", "prelu"}


@nonlin.activation
def bend(x, steepness=1.0, centre=0.0, form="tanh"):
    return (np.tanh if form == "tanh" else np.arctan)(steepness * (x - centre))


@nonlin.activation
def ramp(x, tilt=0.1):
    return np.maximum(x, tilt * x) - 0.4


def assert_steady(g, depth):
    y, slope = g.value_and_derivative(Z)
    assert_allclose([DENSITY @ y, DENSITY @ y**2, DENSITY @ (Z * y * slope)], [0, 1, 1], atol=3e-5)
    assert (DENSITY @ slope**2) ** depth == pytest.approx(1.5, rel=3e-3)


def last_cosine(g, depth):
    """Of two orthogonal inputs, in a very wide network. A rectifier's integral is one over an angle."""
    angles, cosine = np.linspace(0, 2 * np.pi, 4000, endpoint=False), 0.0
    for _ in range(depth):
        cosine = 2 * np.mean(g(np.cos(angles)) * g(np.cos(angles - np.arccos(cosine))))
    return cosine


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name in QUICK else pytest.mark.slow)
        for name in nonlin.names()
        if nonlin.get(name).kind == "elementwise"
    ],
)
def test_the_catalogue(name):
    if name in REFUSED:
        with pytest.raises(ValueError, match=f"{name} has no form for a depth of 50.*{REFUSED[name]}"):
            nonlin.get(name).for_depth(50)
    elif name in RECTIFIERS:
        assert last_cosine(nonlin.get(name).for_depth(50), 50) == pytest.approx(0.9, abs=1e-3)
    else:
        assert_steady(nonlin.get(name).for_depth(50), 50)


@pytest.mark.parametrize("seed", range(6))
def test_a_users_formula_at_any_scale_and_depth(seed):
    random = np.random.default_rng(seed)
    steepness, depth = 10 ** random.uniform(-1.5, 1.5), int(10 ** random.uniform(0.5, 2.5))
    f = bend.with_params(steepness=steepness, centre=random.uniform(-2, 2) / steepness)
    assert_steady(f.for_depth(depth), depth)


def test_the_published_constants():
    assert_allclose(nonlin.tanh.for_depth(50)(X), 10.6 * (np.tanh(0.1284 * X + 0.571) - 0.51), atol=0.01)
    assert_allclose(nonlin.relu.for_depth(10)(X), np.sqrt(2) * np.maximum(X, 0), rtol=1e-7)


def test_weaker_rows_do_not_fade_through_hundreds_of_layers():
    g, mean_square = nonlin.gelu.for_depth(300), 0.5
    for _ in range(300):
        mean_square = DENSITY[::100] @ g(np.sqrt(mean_square) * Z[::100]) ** 2 * 100
    assert 0.4 < mean_square < 0.6


def test_a_function_that_cannot_bend_enough_for_one_layer_gets_the_form_for_two():
    assert_steady(nonlin.softplus.for_depth(1), 2)


def test_the_error_near_the_zero_is_small_beside_1():
    g, x = nonlin.sigmoid.for_depth(50), np.linspace(-0.3, 0.3, 10_001, dtype=np.float32)
    alpha, beta, gamma, delta = g.get_config()["shape"].values()
    assert_allclose(g(x), gamma * (1 / (1 + np.exp(-alpha * x.astype(float) - beta)) + delta), atol=2.5e-6)


def test_names():
    g = nonlin.swish.with_params(beta=2).for_depth(50).learning("beta")
    assert g == nonlin.get("swish:depth=50:learn=beta:beta=2") == nonlin.get(label(g))
    assert repr(g) == "swish.with_params(beta=2.0).for_depth(50).learning('beta')"
    assert g != nonlin.get("swish:beta=2:depth=49:learn=beta")
    assert describe("softplus:depth=50").formula.endswith("with f(x) = log(1 + exp(beta * x)) / beta")


def test_a_formulas_own_depth_keeps_its_meaning():
    well = nonlin.activation(lambda x, depth=1.0: depth * np.tanh(x), name="well")
    assert_allclose(with_settings(well, "well:depth=50")(X), 50 * np.tanh(X))
    assert label(well.for_depth(50)) == "well.for_depth(50)"


def test_parameters_stay_learnable_and_leave_the_shape_alone():
    g = bend.learning("steepness").for_depth(50)
    change = (g(X, steepness=1 + 1e-6) - g(X, steepness=1 - 1e-6)).sum() / 2e-6
    assert g.learned == ("steepness",) and abs(change) > 1
    assert g.backward(np.ones_like(X), X, wrt="steepness") == pytest.approx(change)
    leaky = ramp.learning("tilt").for_depth(50)
    assert leaky.learned == ("tilt",) and leaky.params == {"tilt": pytest.approx(0.43, abs=0.001)}
    assert_array_equal(leaky(X), nonlin.relu.for_depth(50)(X))
    assert nonlin.get("rrelu:lower=0.3:upper=0.4:depth=50").params == {}
    halfway = nonlin.get("relu:subgradient=0.5:depth=50")
    assert halfway.derivative(0.0) == pytest.approx(halfway.derivative([-1.0, 1.0]).mean())


@pytest.mark.parametrize(
    "make",
    [
        lambda: nonlin.get("relu:depth=50"),
        lambda: nonlin.get("swish:beta=2:depth=50:learn=beta").with_params(beta=3),
        lambda: nonlin.tanh.for_depth(50).with_surrogate(nonlin.sigmoid),
        lambda: ramp.for_depth(50),
        lambda: bend.for_depth(50).with_params(form="arctan"),
    ],
)
def test_a_saved_one_keeps_its_constants(make, monkeypatch):
    g = make()
    pickled, config = pickle.dumps(g), json.dumps(g.get_config())
    monkeypatch.delattr(elementwise, "shape_for")
    elementwise._one_for.cache_clear()
    for loaded in (pickle.loads(pickled), g.from_config(json.loads(config))):
        assert (repr(loaded), loaded.params) == (repr(g), g.params)
        assert_array_equal(loaded.value_and_derivative(X), g.value_and_derivative(X))
    pytest.importorskip("sklearn")  # Table models need it, and the runs on other platforms lack it.
    from nonlin.comparison.models.stored_activation import StoredActivation

    assert_allclose(StoredActivation.of(g).restored()(X), g(X), rtol=1e-14)


def test_a_saved_form_must_fit_its_function():
    config = nonlin.relu.for_depth(50).get_config()
    config["shape"]["parameter"] = "unknown"
    with pytest.raises(ValueError, match="does not fit relu"):
        nonlin.relu.from_config(config)


def test_a_network_of_them_exports_to_onnx():
    import onnxruntime

    random, functions = np.random.default_rng(0), ["sigmoid:depth=50", "relu:depth=50", bend.for_depth(50)]
    weights = [random.normal(size=(b, a)).astype(np.float32) for a, b in pairwise([3, 4, 4, 2])]
    net = nonlin.Network([(w, None, f) for w, f in zip(weights, functions, strict=True)])
    x = random.normal(size=(5, 3)).astype(np.float32)
    (y,) = onnxruntime.InferenceSession(net.to_onnx().SerializeToString()).run(None, {"x": x})
    assert_allclose(y, net(x), atol=5e-5)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nonlin.tanh.for_depth(0), ValueError, "from 1 to"),
        (lambda: nonlin.get("tanh:depth=2.5"), TypeError, "must be an integer"),
        (lambda: nonlin.get("softmax:depth=5"), ValueError, "whole rows"),
        (lambda: nonlin.tanh(X, depth=5), TypeError, "for_depth"),
        (lambda: nonlin.swish.with_params(beta=[1, 2]).for_depth(5), ValueError, "beta is an array"),
        (lambda: nonlin.get("rrelu:training=true:depth=5"), ValueError, "random"),
        (lambda: nonlin.activation(np.log).for_depth(5), ValueError, "not finite"),
        (lambda: nonlin.tanh.with_surrogate(nonlin.sigmoid).for_depth(5), ValueError, "surrogate"),
    ],
)
def test_mistakes(call, error, message):
    with pytest.raises(error, match=message):
        call()
