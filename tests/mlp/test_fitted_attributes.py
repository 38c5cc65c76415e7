"""Public attributes that a user sets count as they do in scikit-learn."""

import gc
import pickle
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neural_network

import nonlin
from nonlin.sklearn import MLPClassifier, MLPRegressor
from tests.mlp.problems import KINDS, estimator, problem

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def assert_same_predictions(ours, theirs, X):
    if hasattr(theirs, "classes_"):
        assert_array_equal(ours.predict(X), theirs.predict(X))
        assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-9)
        with np.errstate(all="ignore"):
            assert_allclose(ours.predict_log_proba(X), theirs.predict_log_proba(X), atol=1e-7)
    else:
        assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-9)


@pytest.mark.parametrize("kind", KINDS)
def test_changed_activations(kind):
    X, y = problem(kind)
    ours, theirs = (estimator(module, kind).fit(X, y) for module in (nonlin.sklearn, neural_network))
    for name in ("identity", "logistic", "softmax", "tanh", "relu", "exp"):
        ours.out_activation_ = theirs.out_activation_ = name
        assert_same_predictions(ours, theirs, X)
    assert_same_predictions(ours.set_params(activation="tanh"), theirs.set_params(activation="tanh"), X)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("everything", [False, True])
def test_attributes_copied_from_scikit_learn_predict_and_go_on_training(kind, everything):
    X, y = problem(kind)
    theirs = estimator(neural_network, kind, activation="tanh").fit(X, y)
    ours = estimator(nonlin.sklearn, kind, activation="tanh", warm_start=True)
    needed = ("coefs_", "intercepts_", "out_activation_", "classes_")
    for name, value in vars(theirs).items():
        if name in needed or (everything and name.endswith("_")):
            setattr(ours, name, value)
    assert_same_predictions(ours, theirs, X)
    assert ours.partial_fit(X, y).loss_ == pytest.approx(theirs.loss_, rel=0.05)
    assert ours.fit(X, y).loss_ < theirs.loss_


def test_weights_typed_as_lists_of_integers():
    model = MLPClassifier(2)
    model.coefs_, model.intercepts_ = [[[1, 1], [1, 1]], [[2], [-4]]], [[0, -1], [-1]]
    model.out_activation_, model.classes_ = "logistic", ["same", "different"]
    assert model.predict([[0, 0], [0, 1], [1, 0], [1, 1]]).tolist() == [
        "same",
        "different",
        "different",
        "same",
    ]


@pytest.mark.parametrize("kind", ["multiclass", "regression"])
def test_training_refuses_another_output_activation(kind):
    X, y = problem(kind)
    model = estimator(nonlin.sklearn, kind).fit(X, y)
    usual, model.out_activation_ = model.out_activation_, "tanh"
    with pytest.raises(ValueError, match="out_activation_ is 'tanh'"):
        model.partial_fit(X, y)
    assert model.out_activation_ == "tanh"
    assert model.fit(X, y).out_activation_ == usual


def test_an_unknown_output_activation_is_refused():
    X, y = problem("regression")
    model = MLPRegressor(max_iter=1).fit(X, y)
    model.out_activation_ = "sofmax"
    with pytest.raises(ValueError, match="did you mean 'softmax'"):
        model.predict(X)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("activation", ["swish:learn=beta", "rrelu:training=true"])
def test_the_network_gives_the_predictions(kind, activation):
    X, y = problem(kind)
    model = estimator(nonlin.sklearn, kind, activation=activation).fit(X, y)
    expected = getattr(model, "predict_proba", model.predict)(X).reshape(len(X), -1)
    assert_allclose(model.network_(X), expected[:, 1:] if kind == "binary" else expected, rtol=1e-12)


def test_the_network_and_predictions_follow_the_weights():
    X, y = problem("regression")
    model = MLPRegressor(hidden_layer_sizes=5, max_iter=2)
    assert not hasattr(model, "network_")
    stored = pickle.dumps(model.fit(X, y))
    network, first = model.network_, model.predict(X)
    assert pickle.dumps(model) == stored
    model.intercepts_[-1] += 1
    assert_allclose([network(X)[:, 0], model.predict(X)], [first + 1] * 2)
    network.layers[-1].weight[...] = 0
    assert not model.coefs_[-1].any()
    for intercepts in np.array([7.0]), [7]:
        model.intercepts_[-1] = intercepts
        assert_array_equal([model.network_(X)[:, 0], model.predict(X)], 7)
        intercepts[0] = 8
        assert_array_equal([model.network_(X)[:, 0], model.predict(X)], 8)


def test_predicting_does_not_keep_an_estimator_alive():
    X, y = problem("regression")
    model = MLPRegressor(max_iter=1).fit(X, y)
    model.predict(X)
    weights = weakref.ref(model.coefs_[0])
    del model
    gc.collect()
    assert weights() is None


def test_one_intercept_for_a_whole_layer():
    X, y = problem("multiclass")
    models = [estimator(module, "multiclass").fit(X, y) for module in (nonlin.sklearn, neural_network)]
    for model in models:
        model.intercepts_[0] = 0.5
    assert_same_predictions(*models, X)


def test_a_subclass_that_cannot_be_hashed():
    class Unhashable(MLPRegressor):
        __hash__ = None

    X, y = problem("regression")
    first, second = (kind(max_iter=1, random_state=0).fit(X, y) for kind in (Unhashable, MLPRegressor))
    assert_array_equal(first.predict(X), second.predict(X))
