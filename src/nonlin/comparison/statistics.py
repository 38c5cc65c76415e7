"""Intervals and tests for scores from overlapping folds, and the verdict that follows from them.

Folds share training rows, so their scores vary less than those of independent experiments would.
Nadeau and Bengio (2003) allow for that by scaling the variance by 1/k + test rows / training rows.
"""

import itertools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

ALPHA = 0.05

Scores = NDArray[np.float64]


def standard_error(scores: Scores, overlap: float) -> float:
    return float(np.sqrt((1 / len(scores) + overlap) * np.var(scores, ddof=1)))


def interval(scores: Scores, overlap: float, tested_rows: int | None = None) -> tuple[float, float]:
    """The 95% interval of the mean. `tested_rows` says that it is a share of that many rows."""
    mean = float(np.mean(scores))
    margin = float(special.stdtrit(len(scores) - 1, 1 - ALPHA / 2)) * standard_error(scores, overlap)
    low, high = mean - margin, mean + margin
    if tested_rows:
        # Folds that all score alike, as at 100%, do not make the score certain: Wilson's interval is a floor.
        spread = float(special.ndtri(1 - ALPHA / 2)) ** 2 / tested_rows
        centre = (mean + spread / 2) / (1 + spread)
        reach = (spread * mean * (1 - mean) + spread**2 / 4) ** 0.5 / (1 + spread)
        low, high = max(min(low, centre - reach), 0.0), max(high, centre + reach)
    return low, min(high, 1.0)


def paired_p_value(a: Scores, b: Scores, overlap: float) -> float:
    """Two-sided, for the hypothesis that the two have the same expected score."""
    gaps = a - b
    gap, error = abs(float(np.mean(gaps))), standard_error(gaps, overlap)
    if gap < 1e-12:
        return 1.0
    if error < 1e-12:  # Counts of rows can differ equally in every fold by luck: only the signs are evidence.
        return 2.0 ** (1 - len(gaps))
    return float(2 * special.stdtr(len(gaps) - 1, -gap / error))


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


def rank(scores: Scores, baseline: Scores, overlap: float, failed: frozenset[int] = frozenset()) -> Ranking:
    """`scores` has a row for each activation. Those in `failed` never finished a run."""
    count = len(scores)
    order = sorted(range(count), key=lambda row: (row in failed, -round(float(scores[row].mean()), 12)))
    leader = order[0]
    # The leader is picked after the fact, so every pair counts as a comparison, not just its own.
    pairs = list(itertools.combinations(range(count), 2))
    adjusted = holm(np.array([paired_p_value(scores[a], scores[b], overlap) for a, b in pairs]))
    by_pair = dict(zip(map(frozenset, pairs), adjusted.tolist(), strict=True))
    p_values = [by_pair.get(frozenset((leader, row)), 1.0) for row in range(count)]
    best = [row for row in order if p_values[row] > ALPHA and row not in failed]
    # One-sided, and allowing for the leader being one of several.
    above = scores[leader].mean() > baseline.mean()
    skilled = above and count * paired_p_value(scores[leader], baseline, overlap) / 2 <= ALPHA
    return Ranking(order, best, p_values, bool(skilled))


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
        return f"It is a tie: no activation is shown to be worse than {best[0]}, which scored highest."
    worse = [names[row] for row in ranking.order if row not in ranking.best]
    return f"It is a tie between {_listed(best)}, while {_listed(worse)} did worse."


def _listed(names: list[str]) -> str:
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"
