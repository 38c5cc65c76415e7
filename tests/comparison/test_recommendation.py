"""The recommendation, the references, the metrics, and fixed test sets."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import nonlin
from nonlin.comparison import recommendation, statistics
from tests.comparison.samples import checkerboard, numbers, quick

X, Y = checkerboard()
NOISE = np.random.default_rng(3).normal(size=(3, len(X)))
LINEAR = X[:, 0] - X[:, 1] + NOISE[0]
NAMES = np.array(["yes", "no"])[(LINEAR < 0).astype(int)]
THREE = np.digitize(LINEAR, [-1, 1])


def test_a_winner_is_recommended_for_its_score():
    result = quick(*checkerboard(400), ["identity", "mish"], cv=5, steps=100, hidden_layer_sizes=16)
    assert (result.recommended, result.decided_by, result.margin) == ("mish", "score", 0)
    assert result.reason == "Use mish: its accuracy is clearly the best."


class Shrunk(LogisticRegression):
    """With ReLU it is needlessly unsure, which changes no class that it predicts."""

    def predict_proba(self, x):
        return 0.5 + self.sure * (super().predict_proba(x) - 0.5)


def shrunk(activation):
    model = Shrunk()
    model.sure = 0.2 if activation is nonlin.relu else 1.0
    return model


def test_a_tie_is_broken_by_log_loss_and_then_by_cost():
    two = quick(X, NAMES, ["relu", "mish"], model=shrunk, cv=10)
    assert (two.winner, two.best, two.recommended, two.decided_by) == (
        None,
        ["relu", "mish"],
        "mish",
        "log_loss",
    )
    three = quick(X, X[:, 0] > 0, ["relu", "mish", "leaky_relu"], model=shrunk, cv=10)
    assert (three.recommended, three.decided_by) == ("leaky_relu", "cost")
    assert "log-loss rules out relu" in three.reason
    # They agree on all 120 rows, and so may still differ on 3 in 120.
    assert three.margin == pytest.approx(3 / 120) and "up to 0.025 in accuracy" in " ".join(
        repr(three).split()
    )
    assert three.reason in three.to_html()


def test_without_probabilities_cost_decides():
    result = quick(X, NAMES, ["gelu", "tanh", "relu"], model=lambda f: LinearSVC())
    assert (result.recommended, result.decided_by, result.results[0].log_loss) == ("relu", "cost", None)
    with pytest.raises(TypeError, match="no predict_proba"):
        quick(X, NAMES, model=lambda f: LinearSVC(), metric="log_loss")


def test_costs_are_in_the_order_of_the_kernels_times():
    costs = [recommendation.operations(nonlin.get(name)) for name in ("relu", "leaky_relu", "silu", "mish")]
    assert costs == sorted(set(costs))


def test_the_margin_is_the_top_of_the_interval_of_anothers_lead():
    from scipy import stats

    scores = np.random.default_rng(0).normal(size=(2, 10))
    assert recommendation.margin(0, scores, 0, None) == pytest.approx(
        stats.ttest_rel(scores[1], scores[0]).confidence_interval().high
    )


def threshold_learners(random, count, train, test):
    """Whether each of several equally good learners is right on each test row, and its log-loss there."""
    (x, y), (new_x, new_y) = train, test
    low, high = x[:, y == 0].mean(axis=1, keepdims=True), x[:, y == 1].mean(axis=1, keepdims=True)
    logits = (high - low) * (new_x - (low + high) / 2) * (2 * new_y - 1)
    return logits > 0, -np.logaddexp(0, -logits)


def is_falsely_decided(scores, log_loss_scores, overlap):
    ranking = statistics.rank(scores, np.zeros_like(scores[0]), overlap)
    return recommendation.choose(ranking, log_loss_scores, [0] * len(scores), overlap).decided_by != "cost"


def false_decisions_in_folds(trials, count, folds, repeats):
    random, y, found = np.random.default_rng(0), np.arange(200) % 2, []
    for _ in range(trials):
        x, rows = random.normal(size=(count, 200)) + y, []
        for _ in range(repeats):
            for test in random.permutation(200).reshape(folds, -1):
                train = np.setdiff1d(np.arange(200), test)
                marks = threshold_learners(random, count, (x[:, train], y[train]), (x[:, test], y[test]))
                rows.append(np.mean(marks, axis=2))
        found.append(is_falsely_decided(*np.transpose(rows, (1, 2, 0)), 1 / (folds - 1)))
    return np.mean(found)


def false_decisions_on_a_test_set(trials, count, resamples=50):
    random, y, found = np.random.default_rng(0), np.arange(200) % 2, []
    for _ in range(trials):
        test = random.normal(size=(count, 200)) + y, y
        drawn = np.vstack([np.arange(200), random.integers(200, size=(resamples, 200))])
        seeds = [
            threshold_learners(random, count, (random.normal(size=(count, 200)) + y, y), test)
            for _ in range(5)
        ]
        found.append(is_falsely_decided(*np.array(seeds)[..., drawn].mean(axis=-1).transpose(1, 2, 0, 3), 0))
    return np.mean(found)


@pytest.mark.parametrize(("count", "folds", "repeats"), [(2, 5, 2), (2, 10, 1), (4, 10, 1)])
def test_score_and_log_loss_together_seldom_pick_among_equals(count, folds, repeats):
    assert false_decisions_in_folds(500, count, folds, repeats) < 0.05


def test_the_luck_of_a_fixed_test_set_is_not_taken_for_a_difference():
    assert false_decisions_on_a_test_set(500, 2) < 0.05
    assert (
        false_decisions_on_a_test_set(50, 2, resamples=0) > 0.3
    )  # As a test over seeds alone would have it.


def test_the_verdict_says_when_trees_beat_every_network():
    result = quick(*checkerboard(300), "identity", references=True, cv=4)
    assert result.references["boosted_trees"].score > 0.9 > 0.7 > result.references["linear"].score
    assert result.better_references == ["boosted_trees"]
    assert result.verdict.endswith("But the boosted trees are clearly better than every network.")
    assert (
        json.loads(result.to_json())["references"]["linear"]["fold_scores"]
        == result.references["linear"].fold_scores
    )


def test_the_linear_reference_is_scikit_learns_on_the_same_folds(tmp_path):
    splitter = KFold(3, shuffle=True, random_state=0)
    result = quick(X, LINEAR, "relu", references=True, cv=splitter, steps=200, cache=tmp_path)
    expected = cross_val_score(make_pipeline(StandardScaler(), Ridge()), X, LINEAR, cv=splitter)
    assert result.references["linear"].fold_scores == pytest.approx(expected, abs=1e-5)
    assert "clearly better" not in result.verdict
    quick(X, LINEAR, "relu", references=True, cv=splitter, cache=tmp_path)
    assert len(list(tmp_path.iterdir())) == 3 * (2 + 2)  # Another network reuses the references.


@pytest.mark.parametrize(
    ("metric", "scoring", "y"),
    [
        ("log_loss", "neg_log_loss", THREE),
        (metrics.log_loss, "neg_log_loss", NAMES),
        ("roc_auc", "roc_auc", NAMES),
        ("roc_auc", "roc_auc_ovr", THREE),
        ("balanced_accuracy", "balanced_accuracy", THREE),
        ("rmse", "neg_root_mean_squared_error", 1e4 * LINEAR),
        ("mae", "neg_mean_absolute_error", LINEAR),
        (metrics.mean_squared_error, "neg_mean_squared_error", LINEAR),
        (
            lambda a, b: metrics.f1_score(a, b, pos_label="no"),
            metrics.make_scorer(metrics.f1_score, pos_label="no"),
            NAMES,
        ),
        (metrics.get_scorer("roc_auc"), "roc_auc", NAMES),
        (metrics.get_scorer("neg_log_loss"), "neg_log_loss", NAMES),
    ],
)
def test_each_metric_is_scikit_learns(metric, scoring, y):
    kind, splitter = Ridge if y.dtype == float else LogisticRegression, KFold(3, shuffle=True, random_state=0)
    result = quick(X, y, "relu", model=lambda f: kind(), metric=metric, cv=splitter)
    expected = cross_val_score(make_pipeline(StandardScaler(), kind()), X, y, cv=splitter, scoring=scoring)
    found = result.results[0]
    assert found.fold_scores == pytest.approx(expected, rel=2e-3)
    assert found.low < found.score < found.high and found.score > result.baseline.score


def test_a_loss_is_negated_in_the_score_and_shown_as_it_is():
    result = quick(X, 1e4 * LINEAR, "relu", model=lambda f: Ridge(), metric="rmse")
    shown = re.search(r"relu +([\d,]+) +([\d,]+) to ([\d,]+)", repr(result)).groups()
    found = result.results[0]
    assert [float(text.replace(",", "")) for text in shown] == pytest.approx(
        [-found.score, -found.high, -found.low], abs=1
    )


def test_a_fixed_test_set_is_scored_and_never_trained_on():
    train, test = (X[:80], NAMES[:80]), (X[80:], NAMES[80:])
    result = quick(*train, "relu", model=lambda f: LogisticRegression(), test=test, seeds=3)
    reference = make_pipeline(StandardScaler(), LogisticRegression()).fit(*train)
    found, accuracy = result.results[0], reference.score(*test)
    assert (result.rows, result.test_rows, found.fold_scores) == (80, 40, [accuracy] * 3)
    # Every seed scored alike, so the width is all from the test rows.
    assert found.high - found.low == pytest.approx(4 * np.sqrt(accuracy * (1 - accuracy) / 40), rel=0.3)
    np.testing.assert_allclose(result.fit_best().predict_proba(X), reference.predict_proba(X), atol=1e-3)


def test_for_a_fixed_test_set_each_reference_runs_once(tmp_path):
    result = quick(X[:80], Y[:80], "relu", test=(X[80:], Y[80:]), seeds=3, references=True, cache=tmp_path)
    assert len(list(tmp_path.iterdir())) == 3 + 2 and len(result.references["linear"].fold_scores) == 3


def test_a_test_frame_is_read_by_name_and_seeds_differ():
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": LINEAR})
    result = quick(frame[:80], "y", test=frame[80:][["y", "b", "a"]], seeds=3)
    assert numbers(result) == numbers(quick(X[:80], LINEAR[:80], test=(X[80:], LINEAR[80:]), seeds=3))
    assert len(set(result.results[0].fold_scores)) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seeds": 3}, "fixed test set"),
        ({"test": (X, Y), "cv": 3}, "one or the other"),
        ({"test": (X, Y), "seeds": 1}, "seeds must be"),
        ({"test": X}, "must be a pair"),
        ({"test": (X[:5], Y[:5])}, "too few test rows"),
        ({"test": (X, Y + 1)}, "the class '2'"),
        ({"test": (X[:, :1], Y)}, "1 columns"),
        ({"test": (X, Y[:50])}, "one value for each"),
        ({"metric": "roc_auc", "cv": 100}, "fewer folds"),
        ({"device": "cpu"}, "PyTorch network"),
    ],
)
def test_a_bad_request_is_named(options, message):
    with pytest.raises((ValueError, TypeError), match=re.escape(message)):
        quick(X, Y, **options)
