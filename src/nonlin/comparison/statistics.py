"""Intervals and tests for scores that are not independent, and the verdict that follows from them.

Folds share training rows, so their scores vary less than those of independent experiments would.
Nadeau and Bengio (2003) allow for that by scaling the variance by 1/k + test rows / training rows.

Seeds that share a test set also share its luck, which their spread cannot show. Each seed's scores are then
a row: the score itself, followed by the score on each bootstrap sample of the test set. Those give a
second variance, which is added to the first.
"""

import itertools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from nonlin.comparison.phrases import listed

ALPHA = 0.05

Scores = NDArray[np.float64]


def mean(scores: Scores) -> float:
    return float(np.mean(scores.reshape(len(scores), -1)[:, 0]))


def rounded(score: float) -> float:
    """Equal scores then tie, whatever order their folds were added in."""
    return float(f"{score:.12g}")


def standard_error(scores: Scores, overlap: float) -> tuple[float, float]:
    """Of the mean, with its degrees of freedom."""
    table, runs = scores.reshape(len(scores), -1), len(scores)
    between_runs = float((1 / runs + overlap) * np.var(table[:, 0], ddof=1))
    samples = table.shape[1] - 1
    between_rows = float(np.var(table[:, 1:].mean(axis=0), ddof=1)) if samples else 0.0
    if not between_rows:
        return between_runs**0.5, runs - 1
    share = between_runs / (between_runs + between_rows)
    freedom = 1 / (share**2 / (runs - 1) + (1 - share) ** 2 / (samples - 1))  # Welch and Satterthwaite's.
    return (between_runs + between_rows) ** 0.5, freedom


def reach(scores: Scores, overlap: float) -> float:
    """Half the width of the mean's 95% interval."""
    error, freedom = standard_error(scores, overlap)
    return float(special.stdtrit(freedom, 1 - ALPHA / 2)) * error


def interval(
    scores: Scores, overlap: float, tested_rows: int | None = None, highest: float = 1.0
) -> tuple[float, float]:
    """The 95% interval of the mean. `tested_rows` says that it is a share of that many rows."""
    middle, margin = mean(scores), reach(scores, overlap)
    low, high = middle - margin, middle + margin
    if tested_rows:
        # Folds that all score alike, as at 100%, do not make the score certain: Wilson's interval is a floor.
        spread = float(special.ndtri(1 - ALPHA / 2)) ** 2 / tested_rows
        centre = (middle + spread / 2) / (1 + spread)
        margin = (spread * middle * (1 - middle) + spread**2 / 4) ** 0.5 / (1 + spread)
        low, high = max(min(low, centre - margin), 0.0), max(high, centre + margin)
    return low, min(high, highest)


def paired_p_value(a: Scores, b: Scores, overlap: float) -> float:
    """Two-sided, for the hypothesis that the two have the same expected score."""
    gaps = a - b
    gap, (error, freedom) = abs(mean(gaps)), standard_error(gaps, overlap)
    rounding = 1e-12 * max(abs(mean(a)), abs(mean(b)))
    if gap <= rounding:
        return 1.0
    if error <= rounding:  # Counts of rows can differ equally in every fold by luck: only the signs tell.
        return 2.0 ** (1 - len(gaps))
    return float(2 * special.stdtr(freedom, -gap / error))


def holm(p_values: Scores) -> Scores:
    """Adjusted so that the chance of any false finding among them is bounded."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1.0)


class Ranking(NamedTuple):
    """Positions are rows of the scores. `best` has the leader first."""

    order: list[int]
    best: list[int]
    p_values: list[float]  # Against the leader.
    skilled: bool  # Whether the leader is shown to beat the baseline.


def levels(scores: Scores) -> tuple[float, float]:
    """The significance levels for the score, and for the log-loss, which gets a second look at a tie.

    Together they must pick among equals under 5% of the time. The test for folds is cautious enough to leave
    room for the second look. That for a fixed test set is not, so there the two levels add up to 5%.
    """
    has_test_set = scores[0, 0].size > 1
    return (0.04, 0.01) if has_test_set else (ALPHA, 0.02)


def p_values_against(leader: int, scores: Scores, overlap: float) -> list[float]:
    """The leader is picked after the fact, so every pair counts as a comparison, not just its own."""
    pairs = list(itertools.combinations(range(len(scores)), 2))
    adjusted = holm(np.array([paired_p_value(scores[a], scores[b], overlap) for a, b in pairs]))
    by_pair = dict(zip(map(frozenset, pairs), adjusted.tolist(), strict=True))
    return [by_pair.get(frozenset((leader, row)), 1.0) for row in range(len(scores))]


def rank(scores: Scores, baseline: Scores, overlap: float, failed: frozenset[int] = frozenset()) -> Ranking:
    """`scores` has a row for each activation. Those in `failed` never finished a run."""
    count = len(scores)
    order = sorted(range(count), key=lambda row: (row in failed, -rounded(mean(scores[row]))))
    leader = order[0]
    p_values = p_values_against(leader, scores, overlap)
    best = [row for row in order if p_values[row] > levels(scores)[0] and row not in failed]
    # One-sided, and allowing for the leader being one of several.
    above = mean(scores[leader]) > mean(baseline)
    skilled = above and count * paired_p_value(scores[leader], baseline, overlap) / 2 <= ALPHA
    return Ranking(order, best, p_values, bool(skilled))


def beats_all(reference: Scores, scores: Scores, overlap: float) -> bool:
    """Every test must pass, so they need no adjusting. Each is one-sided at 2.5%, for two references."""
    return all(
        mean(reference - row) > 0 and paired_p_value(reference, row, overlap) <= ALPHA for row in scores
    )


def winner(ranking: Ranking) -> int | None:
    alone = len(ranking.best) == 1 and len(ranking.order) > 1
    return ranking.best[0] if alone and ranking.skilled else None


def verdict(ranking: Ranking, names: list[str]) -> str:
    best = [names[row] for row in ranking.best]
    if not best:
        return "Every run diverged, so there is nothing to compare."
    if not ranking.skilled:
        return "There is no winner: no activation is shown to beat the no-skill baseline."
    if len(names) == 1:
        return f"{best[0]} beats the no-skill baseline, and there was no other activation to compare."
    if len(best) == 1:
        return f"{best[0]} wins: it beats every other activation tried by more than chance explains."
    if len(best) == len(names):
        return f"It is a tie: no activation is shown to be worse than {best[0]}, which scored best."
    worse = [names[row] for row in ranking.order if row not in ranking.best]
    return f"It is a tie between {listed(best)}, while {listed(worse)} did worse."
