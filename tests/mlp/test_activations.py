"""Activations that scikit-learn lacks, held to a network written out in NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nonlin
from nonlin.sklearn import MLPClassifier, MLPRegressor
from tests.mlp.problems import problem

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, Y = problem("regression", rows=45)
SLOPES = np.linspace(0.1, 0.9, 9)
RATE = 1e-3


@nonlin.activation
def tanh_exp(x, scale=1.0):
    return x * np.tanh(np.exp(scale * x))


def mish(z):
    return z * np.tanh(np.log1p(np.exp(z)))


def one_step(activation, edit=lambda model: None):
    """A model's weights, and the gradient that one plain step of SGD then follows."""
    options = {"solver": "sgd", "momentum": 0, "alpha": 0, "learning_rate_init": RATE, "random_state": 0}
    model = MLPRegressor(hidden_layer_sizes=(9, 9), activation=activation, **options).partial_fit(X, Y)
    edit(model)
    before, predicted = model.coefs_ + model.intercepts_, model.predict(X)
    model.partial_fit(X, Y)
    return (
        before,
        predicted,
        [(a - b) / RATE for a, b in zip(before, model.coefs_ + model.intercepts_, strict=True)],
    )


def forward(weights, functions):
    values = X
    for coef, intercept, f in zip(weights[:3], weights[3:], [*functions, lambda z: z], strict=True):
        values = f(values @ coef + intercept)
    return values[:, 0]


def assert_follows(activation, functions, edit=lambda model: None):
    """The functions take complex numbers, whose imaginary part carries a derivative exactly."""
    weights, predicted, gradients = one_step(activation, edit)
    assert_allclose(predicted, forward(weights, functions).real, atol=1e-12)
    rng = np.random.default_rng(0)
    for i, gradient in enumerate(gradients):
        direction = rng.normal(size=gradient.shape)
        moved = [w + 1e-30j * direction if j == i else w + 0j for j, w in enumerate(weights)]
        slope = np.mean((forward(moved, functions) - Y) ** 2 / 2).imag * 1e30
        assert slope != 0
        assert_allclose(np.sum(gradient * direction), slope, atol=1e-10)


def test_one_for_each_layer(path):
    assert_follows(["Mish", tanh_exp.with_params(scale=0.5)], [mish, lambda z: z * np.tanh(np.exp(z / 2))])


@pytest.mark.parametrize("slopes", [SLOPES, SLOPES[None], 0.3])
def test_a_parameter_for_each_unit(slopes):
    assert_follows(
        nonlin.prelu.with_params(weight=slopes), [lambda z: np.where(z.real > 0, z, slopes * z)] * 2
    )


def test_surrogate():
    def step(z):
        return (z.real >= 0.1) + 1j * z.imag / np.cosh(z.real - 0.1) ** 2

    assert_follows(nonlin.step.with_params(threshold=0.1).with_surrogate(nonlin.tanh), [step] * 2)


def test_subgradient():
    def put_units_at_the_kink(model):
        model.coefs_[0][:, :4] = model.intercepts_[0][:4] = 0

    def relu(z):
        return z * np.heaviside(z.real, 0.25)

    assert_follows(nonlin.relu.with_params(subgradient=0.25), [relu] * 2, put_units_at_the_kink)


@pytest.mark.one_in(2)
@pytest.mark.parametrize(
    "name", [n for n in nonlin.names() if nonlin.get(n).kind == "elementwise" and n != "step"]
)
def test_the_catalogue(name):
    required = {
        "prelu": {"weight": 0.2},
        "scaled_tanh": {"alpha": 1.7, "beta": 0.7},
        "threshold": {"threshold": 0.1, "value": -0.5},
    }
    f = nonlin.get(name).with_params(**required.get(name, {}))
    assert_follows([f, "tanh"], [lambda z: f(z.real) + 1j * z.imag * f.derivative(z.real), np.tanh])


def test_random_slopes_come_from_the_seed_and_only_in_training():
    def fitted(activation):
        options = {"max_iter": 5, "shuffle": False, "random_state": 0}
        return MLPRegressor(hidden_layer_sizes=(9, 9), activation=activation, **options).fit(X, Y)

    model = fitted("rrelu:training=true")
    assert_array_equal(model.coefs_[0], fitted("rrelu:training=true").coefs_[0])
    assert 0 < abs(model.loss_ - fitted("rrelu").loss_) < 0.1 * model.loss_
    mean_slope = [lambda z: np.where(z > 0, z, z * 11 / 48)] * 2
    assert_allclose(model.predict(X), forward(model.coefs_ + model.intercepts_, mean_slope))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"activation": "step"}, "with_surrogate"),
        ({"activation": [nonlin.step.with_params(threshold=1)]}, "with_surrogate"),
        ({"activation": nonlin.activation(np.sign)}, "zero everywhere"),
        ({"activation": "softmax"}, "elementwise"),
        ({"activation": "swiglu"}, "elementwise"),
        ({"activation": "mishh"}, "did you mean 'mish'"),
        ({"activation": np.tanh}, "@nonlin.activation"),
        ({"activation": None}, "must be a name"),
        ({"activation": ["relu", "tanh"]}, "one for each hidden layer"),
        ({"activation": nonlin.prelu.with_params(weight=SLOPES)}, "100 units"),
        ({"activation": "rrelu:training=true", "solver": "lbfgs"}, "random"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        MLPClassifier(**options).fit(X, Y > 0)
