"""Parameters that an activation marks as learned."""

import copy
import pickle

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.metrics import r2_score
from sklearn.model_selection import train_test_split

import nonlin
from nonlin.sklearn import DivergenceError, MLPRegressor
from tests.mlp.problems import problem

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, Y = problem("regression", rows=600)
RATE = 1e-3


@nonlin.activation
def bent(x, a=(0.1, 1.0, 0.2), scale=0.5):
    return a[0] + a[1] * x + a[2] * np.tanh(scale * x)


FORMULAS = {
    "swish": lambda z, beta: z / (1 + np.exp(-beta * z)),
    "bent": lambda z, a, scale: a[0] + a[1] * z + a[2] * np.tanh(scale * z),
}


def regressor(activation="swish:learn=beta", **options):
    options = {"hidden_layer_sizes": (9, 9), "random_state": 0, "max_iter": 5} | options
    return MLPRegressor(activation=activation, **options)


def betas(model):
    return [f.params["beta"] for f in model.activations_]


def predictions(model, params, samples):
    for coef, intercept, f, own in zip(
        model.coefs_, model.intercepts_, model.activations_, params, strict=False
    ):
        samples = FORMULAS[f.name](samples @ coef + intercept, **own)
    return (samples @ model.coefs_[-1] + model.intercepts_[-1])[:, 0]


def slope(model, layer, name, direction, samples, targets):
    """Of the loss, without a penalty. The imaginary part carries a derivative exactly."""
    params = [f.params for f in model.activations_]
    params[layer][name] = np.asarray(params[layer][name]) + 1e-30j * direction
    return np.mean((predictions(model, params, samples) - targets) ** 2 / 2).imag * 1e30


def assert_steps_down_the_gradient(activation, rows=45, container=np.asarray, **options):
    samples, targets = X[:rows], Y[:rows]
    options |= {"solver": "sgd", "momentum": 0, "alpha": 10, "learning_rate_init": RATE, "batch_size": rows}
    before = regressor(activation, **options).partial_fit(container(samples), targets)
    after = copy.deepcopy(before).partial_fit(container(samples), targets)
    assert_allclose(
        after.predict(X), predictions(after, [f.params for f in after.activations_], X), atol=1e-12
    )
    for layer, (old, new) in enumerate(zip(before.activations_, after.activations_, strict=True)):
        assert new.learned == activation.learned
        for name, start in activation.params.items():
            assert np.shape(new.params[name]) == np.shape(start)
            gradient = np.subtract(old.params[name], new.params[name]) / RATE
            direction = np.random.default_rng(0).normal(size=gradient.shape)
            expected = slope(before, layer, name, direction, samples, targets)
            assert expected != 0
            assert_allclose(np.sum(gradient * direction), expected * (name in new.learned), atol=1e-10)


@pytest.mark.parametrize(
    "activation",
    [
        nonlin.swish.with_params(beta=np.linspace(0.5, 2, 9)).learning("beta"),
        nonlin.swish.with_params(beta=np.ones((1, 9))).learning("beta"),
        nonlin.swish.with_params(beta=np.ones(1)).learning("beta"),
        bent.learning("scale"),
        bent.learning("scale", "a"),
        bent.with_params(a=np.linspace(0.1, 1, 27).reshape(3, 9)).learning("a"),
    ],
    ids=["units", "a row of units", "one entry", "one of two", "vector", "a vector for each unit"],
)
@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
def test_each_shape_follows_its_gradient_with_no_penalty(activation, container):
    assert_steps_down_the_gradient(activation, container=container)


def test_every_code_path(path):
    assert_steps_down_the_gradient(nonlin.get("swish:learn=beta"))


@pytest.mark.parametrize(("rows", "hidden"), [(1, (9, 1)), (600, (9, 9)), (45, (400, 400))])
def test_batches_and_layers_of_any_size(rows, hidden):
    assert_steps_down_the_gradient(bent.learning(), rows, hidden_layer_sizes=hidden)


@pytest.mark.parametrize("solver", ["adam", "sgd", "lbfgs"])
def test_each_solver_trains_each_layer_and_leaves_the_parameter_alone(solver):
    activation = nonlin.swish.learning("beta")
    model = regressor(activation, solver=solver).fit(X, Y)
    assert len({1.0, *betas(model)}) == 3
    assert all(type(beta) is float for beta in betas(model))
    assert model.activation is activation and activation.params == {"beta": 1}
    assert betas(clone(model).fit(X, Y)) == betas(model) == betas(copy.copy(model).fit(X, Y))


def test_lbfgs_finds_a_known_value():
    """The weights cannot make up for a wrong exponent."""
    powered = nonlin.activation(lambda x, power=1.0: (1 + x * x) ** power).learning()
    model = regressor(powered, solver="lbfgs", hidden_layer_sizes=1, alpha=0, max_iter=500, tol=1e-9)
    model.fit(X[:, :1], (1 + X[:, 0] ** 2) ** 0.6)
    assert model.activations_[0].params["power"] == pytest.approx(0.6, abs=0.01)


@pytest.mark.parametrize("activation", ["swish:learn=beta", ["swish:learn=beta", nonlin.swish.learning()]])
def test_partial_fit_goes_on_after_pickling(activation):
    whole, pieces = (regressor(activation, shuffle=False) for _ in range(2))
    for _ in range(5):
        pieces = pickle.loads(pickle.dumps(pieces.partial_fit(X, Y)))
    assert betas(pieces) == betas(whole.fit(X, Y))
    assert_array_equal(pieces.predict(X), whole.predict(X))


def test_warm_start_goes_on_from_the_learned_values():
    options = {"solver": "sgd", "momentum": 0, "shuffle": False}
    model = regressor(warm_start=True, **options).fit(X, Y)
    model.set_params(activation=":".join(["swish", "learn=beta"])).fit(X, Y)  # An equal string, made anew.
    assert betas(model) == betas(regressor(max_iter=10, **options).fit(X, Y))


def test_another_activation_starts_from_its_own_values():
    model = regressor(learning_rate_init=1e-6).partial_fit(X, Y)
    model.set_params(activation=bent.learning()).partial_fit(X, Y)
    assert_allclose(model.activations_[0].params["a"], (0.1, 1, 0.2), atol=1e-4)
    assert model.set_params(activation="relu").partial_fit(X, Y).activations_ == [nonlin.relu] * 2


def test_early_stopping_keeps_the_best_epochs_values():
    options = {"early_stopping": True, "learning_rate_init": 0.1, "n_iter_no_change": 3, "max_iter": 100}
    model = regressor(**options).fit(X, Y)
    best = int(np.argmax(model.validation_scores_)) + 1
    assert best < model.n_iter_
    assert betas(model) == betas(regressor(**options | {"max_iter": best}).fit(X, Y))
    random_state = np.random.RandomState(0)
    random_state.uniform(size=sum(a.size for a in model.coefs_ + model.intercepts_))
    _, held = train_test_split(np.arange(len(X)), test_size=0.1, random_state=random_state)
    assert_allclose(r2_score(Y[held], model.predict(X[held])), model.best_validation_score_)


def test_a_value_that_the_function_refuses_is_divergence():
    model = regressor(nonlin.soft_shrink.with_params(lambd=1e-4).learning(), learning_rate_init=0.1)
    with pytest.raises(DivergenceError, match=r"learned parameter left its range.*lambd"):
        model.set_params(max_iter=1).fit(X, 10 * Y)
    assert not hasattr(model, "coefs_")
