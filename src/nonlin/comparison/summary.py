"""From the trials' outcomes to a Comparison."""

import json
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from nonlin.comparison import metrics, statistics
from nonlin.comparison.folds import overlap
from nonlin.comparison.result import FORMAT, Comparison, Estimate, Result
from nonlin.comparison.statistics import Scores
from nonlin.comparison.trial import Experiment, Outcome


def summarise(
    experiment: Experiment,
    names: list[str],
    outcomes: list[list[Outcome]],
    baseline: Scores,
    splitting: str,
    seed: int,
) -> Comparison:
    data, folds = experiment.data, experiment.folds
    shared = overlap(folds)
    tested = len(np.unique(np.concatenate([fold.test for fold in folds]))) if data.classes else None

    def estimate(scores: Scores) -> Estimate:
        return Estimate(float(scores.mean()), *statistics.interval(scores, shared, tested), scores.tolist())

    found = np.array([[outcome.score for outcome in row] for row in outcomes], float)
    scores = np.where(np.isnan(found), baseline, found)
    failed = frozenset(np.flatnonzero(np.isnan(found).all(axis=1)).tolist())
    ranking = statistics.rank(scores, baseline, shared, failed)
    results = [
        _result(
            names[row], estimate(scores[row]), ranking.p_values[row], outcomes[row], experiment.learner.grid
        )
        for row in ranking.order
    ]
    winner = statistics.winner(ranking)
    return Comparison(
        format=FORMAT,
        task=data.task,
        target=data.target,
        metric=experiment.metric,
        rows=len(data.y),
        columns=data.columns,
        left_out=data.left_out,
        results=results,
        baseline=estimate(baseline),
        best=[names[row] for row in ranking.best],
        winner=None if winner is None else names[winner],
        verdict=statistics.verdict(ranking, names),
        seed=seed,
        folds=len(folds),
        checkpoints=getattr(experiment.learner, "checkpoints", []),
        method=_method(experiment, splitting, seed),
        notes=[
            *data.notes,
            *(_divergence(result, len(folds)) for result in results if result.diverged),
            *_steadily_behind(ranking, names),
        ],
    )


def _result(
    name: str, estimate: Estimate, p_value: float, outcomes: list[Outcome], grid: list[dict[str, Any]]
) -> Result:
    finished = [outcome for outcome in outcomes if outcome.score is not None]
    chosen = Counter(outcome.chosen or 0 for outcome in finished).most_common(1)
    curves = [outcome.curve for outcome in finished if outcome.curve]
    return Result(
        **estimate,
        activation=name,
        p_value=p_value,
        params=json.loads(json.dumps(grid[chosen[0][0]], default=_plain)) if chosen else {},
        # The median, because a worker's first run includes compiling.
        seconds=float(np.median([outcome.seconds for outcome in finished])) if finished else None,
        runs=sum(outcome.runs for outcome in outcomes),
        diverged=sum(outcome.diverged for outcome in outcomes),
        failed_folds=len(outcomes) - len(finished),
        dead=_mean(outcome.dead for outcome in finished),
        saturated=_mean(outcome.saturated for outcome in finished),
        curve=np.mean(curves, axis=0).tolist() if curves else None,
    )


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else repr(value)


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if known else None


def _divergence(result: Result, folds: int) -> str:
    note = f"{result.activation} diverged in {result.diverged} of {result.runs} runs."
    if result.failed_folds:
        note += (
            f" In {result.failed_folds} of {folds} folds no run finished, and it gets the baseline's score."
        )
    return note


def _steadily_behind(ranking: statistics.Ranking, names: list[str]) -> list[str]:
    """Explains an activation that is called worse although it outscored a tied one."""
    above = ranking.order[: ranking.order.index(ranking.best[-1])] if ranking.best else []
    return [
        f"{names[row]} is steadily behind {names[above[0]]}, while some lower scores vary too much to tell."
        for row in above
        if row not in ranking.best
    ]


def _method(experiment: Experiment, splitting: str, seed: int) -> list[str]:
    guess = "commonest class" if experiment.data.classes else "mean"
    return [
        f"The rows were split into {splitting}. Every activation got the same folds, seeds and budget, "
        f"from seed {seed}.",
        "Numbers were standardised, missing ones set to the mean, and categories one-hot encoded, all "
        "fitted on training rows alone.",
        experiment.learner.describe(),
        f"A score is the mean {metrics.METRICS[experiment.metric].title} on the test folds. The no-skill "
        f"baseline always answers the training rows' {guess}.",
        "The 95% intervals and the paired t-tests use Nadeau and Bengio's correction for overlapping folds. "
        "Holm's method adjusts the tests for all pairs of activations. A winner must beat the baseline and "
        "every other activation at the 5% level.",
    ]
