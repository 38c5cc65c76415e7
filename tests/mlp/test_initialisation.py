"""The schemes for initial weights."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import nonlin
from nonlin.sklearn import MLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.default_rng(0).normal(size=(200, 100))


def untrained(activation, init, hidden=(200, 200, 200)):
    options = {"solver": "sgd", "learning_rate_init": 1e-300, "max_iter": 1, "random_state": 0}
    return MLPRegressor(hidden_layer_sizes=hidden, activation=activation, init=init, **options).fit(
        X, X[:, :50]
    )


@pytest.mark.parametrize(
    "activation",
    ["relu", ["sigmoid", "tanh", "relu"], nonlin.prelu.with_params(weight=np.linspace(0.4, 0.6, 200))],
    ids=["one", "several", "for each unit"],
)
def test_gain_keeps_the_size_of_the_sums(activation):
    model, values = untrained(activation, "gain"), X
    for coef, intercept, f in zip(model.coefs_, model.intercepts_, [*model.activations_, abs], strict=True):
        sums = values @ coef + intercept
        assert np.sqrt(np.mean(sums**2)) == pytest.approx(1, abs=0.2)
        values = f(sums)


@pytest.mark.parametrize(("activation", "w0"), [("sine", 30), ("sine:w0=5", 5), ("tanh", 1)])
def test_siren_has_the_papers_bounds(activation, w0):
    model = untrained(activation, "siren")
    later = np.sqrt(6 / 200) / w0
    assert_allclose([abs(coef).max() for coef in model.coefs_], [1 / 100, later, later, later], rtol=0.01)


@pytest.mark.parametrize("init", ["gain", "orthogonal", "siren"])
def test_no_hidden_layer(init):
    assert untrained("relu", init, ()).coefs_[0].std() > 0


@pytest.mark.parametrize(
    ("activation", "hidden", "schemes"),
    [
        ("sine", (8, 8), ["siren"] * 3),
        ("sigmoid", (8, 8), ["glorot"] * 3),
        (["sine", "relu"], (8, 8), ["siren", "glorot", "glorot"]),
        ("sine", (), ["glorot"]),
    ],
)
def test_the_default_is_siren_for_sine_alone(activation, hidden, schemes):
    default = untrained(activation, MLPRegressor().init, hidden)
    for layer, scheme in enumerate(schemes):
        assert_allclose(default.coefs_[layer], untrained(activation, scheme, hidden).coefs_[layer], rtol=0)


def test_a_sine_network_needs_its_own_scheme():
    positions = np.random.default_rng(0).uniform(-1, 1, (2000, 2)).astype(np.float32)
    picture = np.sin(9 * positions[:, 0]) * np.cos(7 * positions[:, 1])
    options = {"hidden_layer_sizes": (64, 64, 64), "activation": "sine", "max_iter": 30, "random_state": 0}
    glorot, siren = (
        MLPRegressor(init=init, **options).fit(positions, picture).score(positions, picture)
        for init in ("glorot", "siren")
    )
    assert glorot < 0.5 and siren > 0.98


def test_orthogonal_weights_have_the_gain_of_the_layer_below():
    model = untrained("relu", "orthogonal", (200, 200))
    for coef, square in zip(model.coefs_, [200 / 100, 2, 2], strict=True):
        tall = coef if len(coef) >= coef.shape[1] else coef.T
        assert_allclose(tall.T @ tall, square * np.eye(tall.shape[1]), atol=1e-6)
    assert_allclose(np.concatenate(model.intercepts_), 0, atol=1e-100)
