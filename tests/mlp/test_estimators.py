"""scikit-learn's contract, failures, saving and memory."""

import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neural_network
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import nonlin
from nonlin.sklearn import DivergenceError, MLPClassifier, MLPRegressor
from nonlin.sklearn.epochs import Epochs
from tests.mlp.problems import estimator, problem
from tests.support.docs import run_page

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, Y = problem("regression")
LABELS = problem("multiclass")[1]


@parametrize_with_checks(
    [MLPClassifier(), MLPRegressor(), MLPClassifier(activation=[nonlin.activation(lambda x: np.arctan(x))])]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_the_manual():
    names = run_page("sklearn.md")
    assert names["accuracy"] > 0.95
    assert names["search"].cv_results_["mean_test_score"].min() > 0.9
    assert names["beta"] != 1 and len(set(names["slopes"])) > 32
    assert "learning_rate_init=10 is too high" in names["message"]


@pytest.mark.parametrize(
    ("options", "scale", "cause"),
    [
        ({"solver": "sgd", "learning_rate_init": 50}, 1, "learning_rate_init=50"),
        ({"solver": "sgd", "learning_rate_init": 50, "early_stopping": True}, 1, "learning_rate_init=50"),
        ({"solver": "sgd"}, 1e6, "X needs scaling"),
        ({"solver": "lbfgs", "activation": "exponential"}, 1e4, "exponential overflows"),
        ({"activation": [nonlin.activation(np.log), "relu"]}, 1, "log or relu"),
    ],
)
@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
def test_divergence_names_its_cause(container, options, scale, cause):
    model = estimator(nonlin.sklearn, "regression", **options)
    with pytest.raises(DivergenceError, match=cause):
        model.fit(container(X * scale), Y)
    with pytest.raises(NotFittedError):
        model.predict(X)


@pytest.mark.parametrize("kind", ["regression", "poisson"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_with_early_stopping_a_high_rate_is_not_blamed_on_scaling(kind, dtype):
    options = {"solver": "sgd", "early_stopping": True, "activation": "squared_relu", "max_iter": 50}
    for rate in (1e3, 1e5, 1e7, 1e9):
        with pytest.raises(DivergenceError, match=r"learning_rate_init=\S+ is too high") as caught:
            estimator(nonlin.sklearn, kind, learning_rate_init=rate, **options).fit(
                *problem(kind, dtype=dtype)
            )
        assert "scal" not in str(caught.value).lower()


@pytest.mark.parametrize("kind", ["binary", "multiclass"])
def test_a_classifier_does_not_hide_nan(path, kind):
    with pytest.raises(DivergenceError):
        estimator(nonlin.sklearn, kind, activation=nonlin.activation(np.log)).fit(*problem(kind))


def test_an_outlier_is_not_divergence():
    outlying = np.concatenate([Y[:-1], [1e9]])
    options = {"batch_size": 10, "shuffle": False, "random_state": 0}
    model = MLPRegressor(**options).partial_fit(X, outlying)
    theirs = neural_network.MLPRegressor(**options).partial_fit(X, outlying)
    assert model.loss_ > 1e15
    assert_allclose(model.predict(X), theirs.predict(X))


def test_a_failed_call_changes_nothing():
    model = MLPRegressor(solver="sgd", batch_size=5, random_state=0).partial_fit(X, Y)
    before = pickle.dumps(model)
    for train in (model.partial_fit, model.fit):
        with pytest.raises(DivergenceError, match="y needs scaling"):
            train(X, Y * 1e9)
        assert pickle.dumps(model) == before


@pytest.mark.parametrize("kind", ["multiclass", "poisson"])
def test_predictions_are_never_nan(kind):
    model = estimator(nonlin.sklearn, kind, activation="squared_relu").fit(*problem(kind))
    with pytest.raises(DivergenceError, match="not finite"):
        model.predict(X * 1e200)


def test_interruption():
    model = MLPRegressor()
    with mock.patch.object(Epochs, "run", side_effect=[0.5, KeyboardInterrupt, KeyboardInterrupt]):
        with pytest.warns(UserWarning, match="interrupted"):
            model.fit(X, Y)
        with pytest.raises(KeyboardInterrupt):
            model.partial_fit(X, Y)
    assert model.loss_curve_ == [0.5]


@pytest.mark.parametrize("name", sorted(MLPRegressor().get_params().keys() - {"random_state"}))
@pytest.mark.parametrize("value", [-1, "nonsense", np.nan, None])
def test_bad_parameters_are_named(name, value):
    with pytest.raises(ValueError, match=name):
        MLPRegressor(**{name: value}).fit(X, Y)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: MLPClassifier().partial_fit(X, LABELS), "classes must be passed"),
        (lambda model: model.partial_fit(X, LABELS, classes=[1, 2]), "not the same as before"),
        (lambda model: model.partial_fit(X, LABELS + 1), "not in classes_"),
        (lambda model: model.partial_fit(X, (X > 0).astype(int)), "one label a sample"),
        (lambda model: model.fit(X, LABELS > 0), "same classes"),
        (lambda model: model.set_params(hidden_layer_sizes=3).fit(X, LABELS), "layers of sizes"),
        (lambda model: model.set_params(early_stopping=True).partial_fit(X, LABELS), "early_stopping"),
        (lambda model: model.fit(X, LABELS, np.ones(3)), "sample_weight has shape"),
        (lambda model: MLPRegressor(early_stopping=True).fit(X[:5], Y[:5]), "validation set is too small"),
        (lambda model: MLPRegressor(loss="poisson").fit(X, Y), "not negative"),
    ],
)
def test_bad_calls(call, message):
    with pytest.raises(ValueError, match=message):
        call(MLPClassifier(max_iter=1, warm_start=True).fit(X, LABELS))


@pytest.mark.parametrize("container", [np.asarray, np.asfortranarray, scipy.sparse.csr_array])
@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (np.inf, "infinity")])
def test_a_fitted_estimator_still_checks_its_input(container, value, message):
    model = MLPRegressor(activation="sigmoid").partial_fit(X, Y)  # It would make an infinity finite.
    spoilt = X.copy()
    spoilt[77, 3] = value
    for call in (
        lambda: model.predict(container(spoilt)),
        lambda: model.partial_fit(container(spoilt), Y),
        lambda: model.partial_fit(container(X), spoilt[:, 3]),
    ):
        with pytest.raises(ValueError, match=message):
            call()
    assert np.isfinite(model.predict(container(X * 1e200))).all()


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_progress_and_warning(solver, capsys):
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = MLPRegressor(solver=solver, max_iter=3, verbose=True).fit(X.astype(np.float32), Y)
    assert capsys.readouterr().out.splitlines()[2].endswith(f"{model.loss_:.8f}")
    assert model.predict(X.astype(np.float32)).dtype == np.float32
    assert hasattr(model, "partial_fit") == (solver == "adam")


def test_batches_without_weight_are_skipped():
    options = {"batch_size": 65, "shuffle": False}
    weighted = estimator(nonlin.sklearn, "regression", **options).fit(X, Y, np.arange(130) < 65)
    assert_allclose(
        weighted.predict(X), estimator(nonlin.sklearn, "regression", **options).fit(X[:65], Y[:65]).predict(X)
    )


def test_dead_units_leave_no_subnormals():
    samples = X.astype(np.float32) * [0, 1, 1, 1, 1, 1, 1]
    model = MLPRegressor(
        hidden_layer_sizes=20, batch_size=2, max_iter=100, n_iter_no_change=np.inf, random_state=0
    )
    model.fit(samples.astype(np.float32), Y)
    assert abs(model.coefs_[0][0]).max() < 1e-8
    for values in (*model.coefs_, *model._optimiser.moments):
        assert abs(values[values != 0]).min() >= np.finfo(np.float32).tiny


def test_a_pipeline_pickles_with_a_local_activation():
    own = nonlin.activation(lambda x, k=2.0: x * np.arctan(k * x), name="own")
    frame = pd.DataFrame(X, columns=list("abcdefg"))
    pipeline = make_pipeline(StandardScaler(), MLPClassifier((8, 8), [own, "gelu"], max_iter=3))
    pipeline.set_output(transform="pandas").fit(frame, LABELS)
    loaded = pickle.loads(pickle.dumps(pipeline))
    assert_array_equal(loaded.predict_proba(frame), pipeline.predict_proba(frame))
    assert "own" in repr(loaded) and "gelu" in loaded._repr_html_()
    with pytest.warns(UserWarning, match="feature names"):
        loaded[-1].predict(X)


def test_a_later_format_is_refused():
    with pytest.raises(ValueError, match="later nonlin"):
        MLPRegressor().__setstate__({"_nonlin_format": 2})


@pytest.mark.parametrize("convert", [np.asarray, np.float32, np.int8, scipy.sparse.csc_array])
def test_prediction_in_blocks(convert):
    model = MLPRegressor(hidden_layer_sizes=500, max_iter=1).fit(X, Y)
    many = np.random.default_rng(0).integers(-3, 4, (20_001, 7)).astype(float)
    given = convert(many)
    model.predict(given)
    tracemalloc.start()
    predicted = model.predict(given)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_001 * 500 * 8 / 10
    (first, second), (first_bias, second_bias) = model.coefs_, model.intercepts_
    expected = np.maximum(many[::50] @ first + first_bias, 0) @ second[:, 0] + second_bias
    assert_allclose(predicted[::50], expected, atol=1e-12)


def test_threads_neither_share_buffers_nor_change_results():
    shared = estimator(nonlin.sklearn, "multiclass").fit(X, LABELS)

    def work(seed):
        own = estimator(nonlin.sklearn, "multiclass", random_state=seed).fit(X, LABELS)
        return own.predict_proba(X), shared.predict_proba(X * seed)

    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(work, range(8))), list(map(work, range(8))))


@pytest.mark.parametrize(("hidden", "batch_size"), [((60, 60), 600), ((400, 400), 200)])
def test_the_number_of_threads_changes_no_weight(hidden, batch_size):
    def weights(threads):
        nonlin.set_num_threads(threads)
        model = MLPClassifier(hidden, "swish:learn=beta", batch_size=batch_size, max_iter=1, random_state=0)
        model.fit(*problem("multiclass", 1200, np.float32))
        return np.concatenate([*map(np.ravel, model.coefs_), [model.activations_[0].params["beta"]]])

    before = nonlin.get_num_threads()
    try:
        assert_array_equal(weights(1), weights(4))
    finally:
        nonlin.set_num_threads(before)
