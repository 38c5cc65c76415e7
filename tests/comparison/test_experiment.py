import json
import re

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn import model_selection, neural_network
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import Ridge

import nonlin
from nonlin.comparison import dataset, folds
from nonlin.comparison.learners.mlp import Perceptron
from nonlin.comparison.metrics import METRICS
from nonlin.comparison.preparation import Prepared
from nonlin.diagnosis.measures import measured, stuck_units
from tests.comparison.samples import checkerboard, numbers, quick
from tests.support.docs import run_page

X, Y = checkerboard()


def data_of(x, y, groups=None):
    return dataset.from_arrays(x, y, groups, None, None, own_model=False)


def test_a_real_gap_gives_a_winner():
    comparison = quick(*checkerboard(400), ["identity", "mish"], cv=None, steps=100, hidden_layer_sizes=16)
    assert (comparison.winner, comparison.best) == ("mish", ["mish"])
    mish, identity = comparison.results
    assert identity.high < 0.8 < mish.low < mish.score < mish.high
    assert len(mish.curve) == len(comparison.checkpoints) == 10
    assert mish.curve[-1] < mish.curve[0]
    assert comparison.baseline.score == pytest.approx(0.5, abs=0.06)


def test_the_same_function_gets_the_same_folds_seeds_and_budget():
    comparison = quick(X, Y, ["relu", nonlin.activation(lambda x: np.maximum(x, 0), name="twin")])
    assert comparison.results[0].fold_scores == comparison.results[1].fold_scores
    assert (comparison.best, comparison.winner) == (["relu", "twin"], None)


def test_a_result_does_not_depend_on_its_rivals_but_does_on_the_seed():
    alone = quick(X, Y, "tanh").results[0].curve
    assert alone in [result.curve for result in quick(X, Y).results]
    assert alone != quick(X, Y, "tanh", seed=1).results[0].curve


def test_noise_has_no_winner():
    comparison = quick(X, np.random.default_rng(5).normal(size=len(X)))
    assert comparison.verdict.startswith("There is no winner")


def test_the_test_rows_play_no_part_in_training_or_choosing():
    data = data_of(X, X[:, 0] * X[:, 1])
    fold = folds.make_folds(data, 3, 0)[0][0]
    learner = Perceptron(
        hidden=(4,), batch_size=16, steps=20, grid=[{"learning_rate_init": r} for r in (0.001, 0.1)]
    )
    before = learner.run(nonlin.relu, data, fold, METRICS["r2"])
    data.features[fold.test] *= 50
    data.y[fold.test] += 9
    after = learner.run(nonlin.relu, data, fold, METRICS["r2"])
    assert (after.chosen, after.curve, after.dead) == (before.chosen, before.curve, before.dead)
    assert after.scores != before.scores


def test_the_best_checkpoint_is_the_one_scored():
    data = data_of(X, np.random.default_rng(5).normal(size=len(X)))
    fold = folds.make_folds(data, 3, 0)[0][0]
    fold = fold._replace(test=fold.validation)
    outcome = Perceptron(hidden=(32,), batch_size=16, steps=300, grid=[{"learning_rate_init": 0.03}]).run(
        nonlin.relu, data, fold, METRICS["r2"]
    )
    assert min(outcome.curve) < outcome.curve[-1]
    error = min(outcome.curve) * data.y[fold.fit].var()
    assert outcome.scores[0] == pytest.approx(1 - error / data.y[fold.test].var(), abs=1e-4)


def test_preparation_is_fitted_on_the_given_rows_alone():
    frame = pd.DataFrame({"a": [1, 3] * 10 + [None, 12], "b": ["x", "y"] * 10 + ["z", "x"]})
    prepared = Prepared(data_of(frame, [0, 1] * 11), np.arange(20))
    assert prepared.inputs(np.array([0, 20, 21])).tolist() == [[-1, 1, 0], [0, 0, 0], [10, 1, 0]]


def test_groups_and_time_order_hold_for_validation_rows_too():
    groups = np.arange(len(X)) // 10
    for fold in folds.make_folds(data_of(X, Y, groups), None, 0)[0]:
        parts = [set(groups[rows]) for rows in (fold.fit, fold.validation, fold.test)]
        assert all(parts) and sum(map(len, parts)) == len(set.union(*parts)) == 12
    for fold in folds.make_folds(data_of(X, Y), model_selection.TimeSeriesSplit(3, gap=2), 0)[0]:
        assert fold.fit.max() + 3 == fold.validation.min() <= fold.validation.max() == fold.test.min() - 3


def test_given_splits_count_rows_that_have_no_target():
    data = data_of(X, np.where(np.arange(len(X)) == 0, np.nan, Y))
    made, _ = folds.make_folds(data, [(np.arange(100), [100, 101]), (np.arange(50), [119])], 0)
    np.testing.assert_array_equal(np.sort(data.features[made[1].test[0]]), np.sort(X[119]))


def test_a_predefined_split_does_too():
    data = data_of(X, np.where(np.arange(len(X)) == 0, np.nan, Y))
    made, _ = folds.make_folds(data, model_selection.PredefinedSplit(np.arange(len(X)) % 3), 0)
    assert data.kept_rows[made[0].test].tolist() == list(range(3, len(X), 3))


def test_a_test_fold_with_one_value_is_scored_against_the_whole_targets_variance():
    y = X[:24, 0]
    comparison = quick(X[:24], y, "relu", model=lambda f: Ridge(), cv=model_selection.LeaveOneOut())
    assert comparison.baseline.score == pytest.approx(1 - (24 / 23) ** 2)
    assert comparison.results[0].score > 0.9


def test_surrogates_and_random_activations_repeat():
    activations = [nonlin.step.with_surrogate(nonlin.sigmoid), "rrelu:training=true"]
    assert numbers(quick(X, Y, activations)) == numbers(quick(X, Y, activations))


def test_divergence_is_reported_and_scored_as_no_skill():
    wild = nonlin.activation(lambda x: np.exp(np.exp(90 * abs(x))), name="wild")
    comparison = quick(X, X[:, 0], ["relu", wild])
    result = comparison.results[-1]
    assert (result.activation, result.diverged, result.runs, result.failed_folds) == ("wild", 12, 12, 3)
    assert result.fold_scores == comparison.baseline.fold_scores
    assert comparison.best == ["relu"]
    assert "wild diverged in 12 of 12 runs" in repr(comparison)
    alone = quick(X, Y, [wild])
    assert json.loads(alone.to_json())["best"] == []
    assert "Every run diverged" in alone.to_html()


def test_dead_and_saturated_units():
    sums = np.linspace(-1, 1, 100)[:, None] + [0, -5, -5, 5]
    for f, expected in ((nonlin.relu, (0.5, 0)), (nonlin.tanh, (0, 0.75))):
        parts = [measured("", f, part, f.derivative(part), -1, 1) for part in np.split(sums, [10])]
        assert stuck_units([parts[0].counts + parts[1].counts]) == expected


class Spy(ClassifierMixin, BaseEstimator):
    """Right where `flip` is false, and random otherwise."""

    def __init__(self, seen, flip=False, random_state=None):
        self.seen, self.flip, self.random_state = seen, flip, random_state

    def fit(self, x, y):
        self.seen((x.shape, self.random_state))
        return self

    def predict(self, x):
        x = x.reshape(len(x), -1)
        return np.random.randint(2, size=len(x)) if self.flip else (x[:, 0] * x[:, 1] > 0).astype(int)


def test_an_own_model_gets_every_column_the_same_seeds_and_only_its_grid():
    seen = []
    images = np.column_stack([X, np.zeros(len(X)), -X.sum(axis=1)]).reshape(-1, 2, 2)
    state = np.random.get_state()[1].copy()
    comparison = quick(
        images, Y, model=lambda f: Spy(seen.append), channel_axis=None, param_grid={"flip": [True, False]}
    )
    assert [shape for shape, _ in seen[:3]] == [(68, 2, 2), (68, 2, 2), (80, 2, 2)]
    assert seen[:3] == seen[3:6] and len({seed for _, seed in seen}) == 3
    result = comparison.results[0]
    assert (result.params, result.curve, result.dead, result.runs) == ({"flip": False}, None, None, 9)
    assert "Learning curves" not in comparison.to_html()
    np.testing.assert_array_equal(np.random.get_state()[1], state)


def test_an_own_model_that_draws_from_the_global_generator_repeats():
    first, second = (quick(X, Y, model=lambda f: Spy(len, flip=True)) for _ in range(2))
    assert numbers(first) == numbers(second)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_an_own_model_that_diverges():
    def model(activation):
        options = {"solver": "sgd", "learning_rate_init": 1e30, "max_iter": 9}
        return neural_network.MLPRegressor(activation=activation.name, **options)

    assert quick(X, X[:, 0], "relu", model=model).results[0].failed_folds == 3


def test_fit_best_says_if_every_setting_diverges_on_all_the_rows():
    class Brittle(Ridge):
        def fit(self, x, y):
            if len(x) == len(X):
                raise FloatingPointError("overflow")
            return super().fit(x, y)

    comparison = quick(X, X[:, 0], "relu", model=lambda f: Brittle(), param_grid={"alpha": [0.1, 1]})
    with pytest.raises(nonlin.sklearn.DivergenceError, match="on all the rows, relu diverged"):
        comparison.fit_best()


def test_regression_is_scored_on_the_targets_own_scale():
    comparison = quick(X, 1e6 + 1e3 * X[:, 0], "relu", model=lambda f: Ridge(1e-6))
    assert (comparison.task, comparison.metric) == ("regression", "r2")
    assert comparison.results[0].score == pytest.approx(1)


def test_frames_lists_and_a_target_left_in_x():
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": Y}, index=np.arange(len(X))[::-1])
    expected = numbers(quick(X, Y))
    for x, y in (
        (frame, "y"),
        (frame, frame["y"]),
        (X.tolist(), Y.tolist()),
        (frame[["b", "a"]], frame[["y"]]),
    ):
        assert numbers(quick(x, y)) == expected


def test_the_result_as_attributes_json_and_a_frame():
    comparison = quick(X, Y, ["Swish:beta=2", "relu"], metric="balanced_accuracy")
    stored = json.loads(comparison.to_json())
    assert (stored["format"], stored["rows"], stored["metric"]) == (1, 120, "balanced_accuracy")
    for key in ("format", "task", "metric", "rows", "columns", "results", "best"):
        assert getattr(comparison, key) == stored[key]
    frame = comparison.to_frame()
    assert list(frame.columns[:5]) == ["activation", "score", "low", "high", "best"]
    assert set(frame["activation"]) == {"swish:beta=2", "relu"}
    assert comparison.verdict in comparison._repr_html_()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"activations": ["relu", "ReLU"]}, "listed twice"),
        ({"activations": ["softmax"]}, "whole rows"),
        ({"activations": ["scaled_tanh"]}, "scaled_tanh:alpha="),
        ({"activations": []}, "no activation"),
        ({"activations": ["step"]}, "with_surrogate"),
        ({"metric": "r2"}, "accuracy, balanced_accuracy, log_loss or roc_auc"),
        ({"cv": 1}, "number of folds"),
        ({"cv": model_selection.ShuffleSplit(1)}, "at least 2 splits"),
        ({"cv": model_selection.KFold(), "groups": np.arange(120) % 7}, "splits a group"),
        ({"cv": [(np.arange(99), np.arange(90, 120))] * 2}, "both the training and the test"),
        ({"groups": [1, 2]}, "one value for each"),
        ({"steps": 0}, "steps must be"),
        ({"seed": -1}, "seed must be"),
        ({"model": Ridge()}, "must be a function"),
        ({"param_grid": {"max_iter": [1]}}, "cannot tune max_iter"),
    ],
)
def test_a_bad_request_is_named(options, message):
    with pytest.raises((ValueError, TypeError), match=re.escape(message)):
        quick(X, Y, **options)


def test_the_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with joblib.parallel_config("sequential"):
        assert run_page("compare.md")["result"].rows == 178
    assert (tmp_path / "wine.html").exists()


@pytest.mark.parametrize(
    ("page", "written"), [("predict.md", "wine.nonlin"), ("experiments.md", "ranks.pdf")]
)
def test_the_other_pages(page, written, tmp_path, monkeypatch):
    def brief(*arguments, compare=nonlin.compare, **options):
        return compare(*arguments, **options | {"steps": 5, "references": False, "n_jobs": 1})

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(nonlin, "compare", brief)
    run_page(page)
    assert (tmp_path / written).exists()


def test_an_interrupted_own_model_is_not_scored(monkeypatch):
    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    # scikit-learn's MLP catches this, warns, and returns half trained.
    monkeypatch.setattr(neural_network.MLPRegressor, "_backprop", interrupt)
    with pytest.raises(KeyboardInterrupt):
        quick(X, X[:, 0], "relu", model=lambda f: neural_network.MLPRegressor())
