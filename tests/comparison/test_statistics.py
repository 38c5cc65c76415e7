from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import nonlin
from nonlin.comparison import statistics, summary
from tests.comparison.samples import checkerboard, quick

NO_SKILL = np.zeros(10)


def test_the_corrected_test_is_students_with_a_wider_variance():
    a, b = np.random.default_rng(0).normal(size=(2, 10)) + np.array([[1], [0]])
    plain = stats.ttest_rel(a, b)
    assert statistics.paired_p_value(a, b, 0) == pytest.approx(plain.pvalue)
    # 1/10 + 1/4 is 3.5 times 1/10.
    assert statistics.paired_p_value(a, b, 0.25) == pytest.approx(
        2 * stats.t.sf(plain.statistic / 3.5**0.5, 9)
    )
    expected = stats.t.interval(0.95, 9, b.mean() - 9, stats.sem(b) * 3.5**0.5)
    assert statistics.interval(b - 9, 0.25) == pytest.approx(expected)


def test_holm():
    assert statistics.holm(np.array([0.04, 0.01, 0.03, 0.6])) == pytest.approx([0.09, 0.04, 0.09, 0.6])


def test_equal_folds_are_not_certainty():
    wilson = stats.binomtest(50, 50).proportion_ci(method="wilson")
    assert statistics.interval(np.ones(5), 0.25, 50) == pytest.approx(wilson)
    assert statistics.paired_p_value(np.full(5, 0.9), np.full(5, 0.8), 0.25) > 0.05


def simulated_scores(random, count, gap, folds, repeats):
    """Cross-validate `count` learners, each with a feature of its own, on one new data set.

    Each puts a threshold between the classes' training means. The features are equally telling,
    but for the first's extra `gap`. So the folds overlap, and each learner has its luck with the sample.
    """
    y = np.arange(200) % 2
    x = random.normal(size=(count, 200)) + np.outer(1 + gap * (np.arange(count) == 0), y)
    scores = []
    for _ in range(repeats):
        for test in random.permutation(200).reshape(folds, -1):
            train = np.ones(200, bool)
            train[test] = False
            threshold = (x[:, train & (y == 0)].mean(axis=1) + x[:, train & (y == 1)].mean(axis=1)) / 2
            scores.append(np.mean((x[:, test] > threshold[:, None]) == y[test], axis=1))
    return np.transpose(scores)


def rankings(trials, count, gap, folds, repeats):
    random = np.random.default_rng(0)
    for _ in range(trials):
        scores = simulated_scores(random, count, gap, folds, repeats)
        yield statistics.rank(scores, NO_SKILL, 1 / (folds - 1))


@pytest.mark.parametrize("count", [2, 3, 7])
@pytest.mark.parametrize(("folds", "repeats"), [(5, 2), (10, 1)])
def test_equally_good_learners_seldom_yield_a_winner_or_a_loser(count, folds, repeats):
    assert np.mean([len(r.best) < count for r in rankings(400, count, 0, folds, repeats)]) <= 0.05


@pytest.mark.parametrize(("folds", "repeats"), [(5, 2), (10, 1)])
def test_a_real_gap_is_found(folds, repeats):
    assert np.mean([statistics.winner(r) == 0 for r in rankings(100, 3, 2.5, folds, repeats)]) >= 0.9


@pytest.mark.slow
def test_twins_seldom_yield_a_winner_in_real_training():
    """A function and its mirror image are equally good, since initial weights are symmetric."""
    mirrored = nonlin.activation(lambda x: np.maximum(-x, 0), name="mirrored")
    decisions = []
    for seed in range(100):
        x, y = checkerboard(200, seed)
        y = np.where(np.random.default_rng(seed + 1000).random(200) < 0.1, 1 - y, y)
        result = quick(x, y, ["relu", mirrored], cv=None, seed=seed, steps=100, hidden_layer_sizes=8)
        decisions.append(result.decided_by)
    print(Counter(decisions))
    assert np.mean([decision != "cost" for decision in decisions]) <= 0.05


@pytest.mark.parametrize(
    ("means", "baseline", "start"),
    [
        ([0.9, 0.5, 0.5], 0, "a wins"),
        ([0.5, 0.9, 0.9], 0, "It is a tie between"),
        ([0.9, 0.9, 0.9], 0, "It is a tie: no activation"),
        ([0.9, 0.5, 0.5], 0.95, "There is no winner"),
        ([0.9], 0, "a beats the no-skill baseline"),
    ],
)
def test_verdicts(means, baseline, start):
    scores = np.array(means)[:, None] + np.random.default_rng(1).normal(0, 0.01, (len(means), 10))
    ranking = statistics.rank(scores, NO_SKILL + baseline, 0.25)
    assert statistics.verdict(ranking, list("abc"[: len(means)])).startswith(start)
    assert statistics.winner(ranking) == (0 if start == "a wins" else None)


def test_a_steady_loser_above_an_unsteady_tie_is_explained():
    noise = np.tile([1.0, -1.0], 5)
    scores = np.array([0.9 + 0 * noise, 0.88 + 0.001 * noise, 0.85 + 0.1 * noise])
    ranking = statistics.rank(scores, NO_SKILL, 0.25)
    assert ranking.best == [0, 2]
    (note,) = summary._steadily_behind(ranking, list("abc"))
    assert note.startswith("b is steadily behind a")


@given(st.lists(st.lists(st.integers(0, 10), min_size=5, max_size=5), min_size=1, max_size=5))
def test_the_leader_is_among_the_best_and_inside_its_interval(counts):
    scores = np.array(counts) / 10
    leader = scores[statistics.rank(scores, np.zeros(5), 0.25).best[0]]
    assert leader.mean() == pytest.approx(scores.mean(axis=1).max())
    low, high = statistics.interval(leader, 0.25, 50)
    assert 0 <= low < high <= 1
    assert low - 1e-12 <= leader.mean() <= high + 1e-12
