"""With one of scikit-learn's activations, everything learned is scikit-learn's, to rounding."""

import inspect
import itertools
import pickle

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neural_network

import nonlin
from tests.mlp.problems import KINDS, estimator, problem

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

ACTIVATIONS = ("relu", "tanh", "logistic", "identity")


def pair(kind, **settings):
    return [estimator(module, kind, **settings) for module in (nonlin.sklearn, neural_network)]


def assert_same(ours, theirs, X, tolerance=1e-9):
    for name, expected in vars(theirs).items():
        if name.startswith("_") or not name.endswith("_"):
            continue
        got = getattr(ours, name)
        if name in ("coefs_", "intercepts_"):
            for a, b in zip(got, expected, strict=True):
                assert_allclose(a, b, tolerance, tolerance, err_msg=name, strict=True)
        elif expected is None or name in ("classes_", "out_activation_"):
            assert_array_equal(got, expected, err_msg=name)
        else:
            assert_allclose(got, expected, tolerance, tolerance, err_msg=name)
    if hasattr(theirs, "classes_"):
        assert_array_equal(ours.predict(X), theirs.predict(X), strict=True)
        assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), tolerance, tolerance, strict=True)
        assert_allclose(np.exp(ours.predict_log_proba(X)), theirs.predict_proba(X), tolerance, tolerance)
    else:
        assert_allclose(ours.predict(X), theirs.predict(X), tolerance, tolerance, strict=True)


def assert_same_fit(kind, X, y, sample_weight=None, tolerance=1e-9, **settings):
    ours, theirs = (model.fit(X, y, sample_weight) for model in pair(kind, **settings))
    assert_same(ours, theirs, X, tolerance)
    return ours


@pytest.mark.parametrize("name", ["MLPClassifier", "MLPRegressor"])
def test_signatures(name):
    def described(function):
        return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]

    ours, theirs = getattr(nonlin.sklearn, name), getattr(neural_network, name)
    assert described(ours) == [*described(theirs), ("init", inspect.Parameter.KEYWORD_ONLY, "auto")]
    for method in (name for name in dir(theirs) if not name.startswith("_")):
        assert described(getattr(ours(), method)) == described(getattr(theirs(), method)), method


@pytest.mark.parametrize(("kind", "activation"), list(itertools.product(KINDS, ACTIVATIONS)))
@pytest.mark.parametrize("solver", ["adam", "sgd", "lbfgs"])
def test_solvers(solver, kind, activation):
    # A line search here meets p = 1 - 2e-12, where scikit-learn's log(1 - p) has lost most of its digits.
    tolerance = 1e-7 if (solver, kind, activation) == ("lbfgs", "multilabel", "relu") else 1e-9
    options = {"solver": solver, "activation": activation, "batch_size": 48, "alpha": 0.1}
    assert_same_fit(kind, *problem(kind), tolerance=tolerance, **options)


@pytest.mark.parametrize("kind", ["multiclass", "binary", "poisson"])
def test_every_code_path(path, kind):
    assert_same_fit(kind, *problem(kind), activation="tanh", batch_size=65)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("solver", ["adam", "sgd"])
def test_float32(solver, kind):
    X, y = problem(kind, dtype=np.float32)
    model = assert_same_fit(kind, X, y, tolerance=2e-5, solver=solver, activation="tanh", batch_size=48)
    assert model.coefs_[0].dtype == np.float32


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
@pytest.mark.parametrize("container", [np.asfortranarray, scipy.sparse.csr_matrix, scipy.sparse.csc_array])
def test_weighted_samples_in_any_container(container, solver, kind):
    X, y = problem(kind)
    weights = np.random.default_rng(1).integers(0, 4, len(X)) / 2
    assert_same_fit(kind, container(X * (X > 0)), y, weights, solver=solver, batch_size=48)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("weighted", [False, True])
def test_early_stopping(kind, weighted):
    X, y = problem(kind, rows=200)
    weights = np.random.default_rng(1).uniform(0.5, 2, len(X)) if weighted else None
    options = {"max_iter": 300, "n_iter_no_change": 3, "learning_rate_init": 0.02, "tol": 1e-3}
    assert assert_same_fit(kind, X, y, weights, early_stopping=True, **options).n_iter_ < 300


@pytest.mark.parametrize(
    "options",
    [
        {"learning_rate": "invscaling", "power_t": 0.2},
        {"learning_rate": "adaptive", "tol": 0.05, "n_iter_no_change": 1, "max_iter": 100},
        {"learning_rate": "adaptive", "early_stopping": True, "n_iter_no_change": 1, "max_iter": 100},
        {"nesterovs_momentum": False, "momentum": 0.5},
        {"momentum": 0, "shuffle": False},
        {"shuffle": False, "early_stopping": True},
        {"solver": "adam", "beta_1": 0.5, "beta_2": 0.9, "epsilon": 1e-3},
        {"tol": 0.05, "n_iter_no_change": 2, "max_iter": 100},
        {"tol": 10, "n_iter_no_change": np.inf},
        {"hidden_layer_sizes": (), "activation": "logistic"},
        {"hidden_layer_sizes": 6},
    ],
    ids=str,
)
def test_schedules_and_options(options):
    options = {"solver": "sgd", "learning_rate_init": 0.05, "batch_size": 48} | options
    assert_same_fit("multiclass", *problem("multiclass"), **options)


@pytest.mark.parametrize(
    ("kind", "activation", "hidden"),
    [
        ("multiclass", "tanh", (420, 390)),
        ("binary", "identity", (300, 1, 300, 300)),
        ("multioutput", "tanh", ()),
    ],
)
@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
def test_layer_by_layer(container, kind, activation, hidden):
    """Wide layers and sparse samples each take a launch for every product. The last batch has two rows."""
    X, y = problem(kind)
    options = {"hidden_layer_sizes": hidden, "activation": activation, "batch_size": 128, "max_iter": 2}
    assert_same_fit(kind, container(X), y, solver="sgd", **options)


def test_lbfgs_over_several_blocks():
    assert_same_fit("multiclass", *problem("multiclass", rows=2500), solver="lbfgs", activation="tanh")


@pytest.mark.parametrize("options", [{}, {"solver": "sgd"}, {"solver": "lbfgs"}, {"early_stopping": True}])
def test_warm_start(options):
    X, y = problem("binary")
    models = pair("binary", warm_start=True, max_iter=4, **options)
    for _ in range(3):
        assert_same(*(model.fit(X, y) for model in models), X)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("options", [{}, {"solver": "sgd", "learning_rate": "invscaling"}])
def test_partial_fit_goes_on_after_pickling(kind, options):
    X, y = problem(kind)
    classes = {"classes": np.unique(y) if y.ndim == 1 else range(4)} if kind in KINDS[:3] else {}
    ours, theirs = pair(kind, **options)
    for rows in (slice(60), slice(60, 63), slice(63, None)):
        ours = pickle.loads(pickle.dumps(ours.partial_fit(X[rows], y[rows], **classes)))
        assert_same(ours, theirs.partial_fit(X[rows], y[rows], **classes), X)


def test_sparse_labels():
    X, y = problem("multilabel")
    ours = estimator(nonlin.sklearn, "multilabel").fit(X, scipy.sparse.csr_matrix(y))
    assert_array_equal(
        ours.predict(X).toarray(), estimator(neural_network, "multilabel").fit(X, y).predict(X)
    )


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.uint8])
def test_integer_labels_with_gaps(dtype):
    X, y = problem("multiclass")
    assert_same_fit("multiclass", X, (y + 8).astype(dtype), max_iter=2)


def test_a_single_class():
    assert_same_fit("binary", problem("binary")[0], np.full(130, 7))


@pytest.mark.filterwarnings("ignore:The number of unique classes")
def test_hundreds_of_classes():
    assert_same_fit("multiclass", problem("binary", rows=900)[0], np.arange(900) % 300, max_iter=2)


@settings(max_examples=40)
@given(
    kind=st.sampled_from(KINDS),
    hidden=st.lists(st.integers(1, 40), max_size=3),
    batch_size=st.integers(1, 70),
    features=st.integers(1, 7),
)
def test_any_shape(kind, hidden, batch_size, features):
    X, y = problem(kind, rows=70)
    options = {"hidden_layer_sizes": hidden, "batch_size": batch_size, "max_iter": 2, "solver": "sgd"}
    assert_same_fit(kind, X[:, :features], y, **options)
