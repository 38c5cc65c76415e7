"""Ranks and tests across data sets, in which each data set counts once."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np
from scipy import stats

from nonlin.comparison.statistics import ALPHA, Scores, holm


@dataclass(frozen=True)
class Pair:
    better: str  # The one with the lower mean rank.
    worse: str
    wins: int  # The data sets on which `better` scored higher, the same, and lower.
    ties: int
    losses: int
    p_value: float  # Adjusted by Holm's method.


@dataclass(frozen=True, repr=False)
class Ranks:
    """Activations are in order of mean rank. Rank 1 is the best."""

    format: int
    metrics: dict[str, str]  # By data set.
    is_loss: dict[str, bool]
    scores: dict[str, dict[str, float]]  # By data set and activation. A loss is negated.
    mean_ranks: dict[str, float]
    friedman_statistic: float
    friedman_p_value: float
    test: str  # The paired test: "wilcoxon" or "sign".
    pairs: list[Pair]
    best: list[str]
    winner: str | None
    verdict: str
    notes: list[str]

    def differ(self, a: str, b: str) -> bool:
        return any(
            {pair.better, pair.worse} == {a, b} for pair in shown_to_differ(self.pairs, self.friedman_p_value)
        )


def shown_to_differ(pairs: list[Pair], friedman_p_value: float) -> list[Pair]:
    """With more than one pair, Friedman's test must first find that there is a difference at all."""
    is_open = len(pairs) == 1 or friedman_p_value <= ALPHA
    return [pair for pair in pairs if is_open and pair.p_value <= ALPHA]


def ranks_of(scores: Scores) -> Scores:
    """`scores` has a row for each data set. Equal scores share their ranks."""
    return stats.rankdata(-scores, axis=1)  # type: ignore[no-any-return]


def friedman(ranks: Scores) -> tuple[float, float]:
    """The statistic, corrected for ties, and its p-value. Unlike SciPy's, it takes two activations too."""
    count = ranks.shape[1]
    centred = ranks - (count + 1) / 2
    if not centred.any():
        return 0.0, 1.0
    statistic = float((count - 1) * np.sum(centred.sum(axis=0) ** 2) / np.sum(centred**2))
    return statistic, float(stats.chi2.sf(statistic, count - 1))


def paired_tests(scores: Scores, names: list[str], by_sign: bool) -> list[Pair]:
    """The columns are in order of mean rank."""
    pairs = list(itertools.combinations(range(len(names)), 2))
    gaps = [scores[:, a] - scores[:, b] for a, b in pairs]
    adjusted = holm(np.array([_p_value(gap[gap != 0], by_sign) for gap in gaps]))
    return [
        Pair(names[a], names[b], int(np.sum(gap > 0)), int(np.sum(gap == 0)), int(np.sum(gap < 0)), float(p))
        for (a, b), gap, p in zip(pairs, gaps, adjusted, strict=True)
    ]


def _p_value(gaps: Scores, by_sign: bool) -> float:
    if not len(gaps):
        return 1.0
    return float(
        (stats.binomtest(int(np.sum(gaps > 0)), len(gaps)) if by_sign else stats.wilcoxon(gaps)).pvalue
    )
