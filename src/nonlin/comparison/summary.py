"""From the trials' outcomes to the findings."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from nonlin.comparison import metrics, recommendation, statistics
from nonlin.comparison.findings import FORMAT, REFERENCE_TITLES, TREES, Estimate, Result
from nonlin.comparison.folds import Splitting, overlap
from nonlin.comparison.images import Images
from nonlin.comparison.learners import references
from nonlin.comparison.phrases import listed
from nonlin.comparison.result import Comparison
from nonlin.comparison.statistics import Scores
from nonlin.comparison.trial import Experiment, Outcome, by_popularity, usual_steps
from nonlin.diagnosis.advice import shaped_name
from nonlin.diagnosis.problems import TITLES
from nonlin.function import Activation


def no_skill_outcomes(experiment: Experiment) -> list[Outcome]:
    data, metric = experiment.data, experiment.metric
    return [
        Outcome().score(metric, data, fold, metrics.no_skill(metric, data, fold.train, len(fold.test)))
        for fold in experiment.folds
    ]


def summarise(
    experiment: Experiment,
    names: list[str],
    outcomes: list[list[Outcome]],
    no_skill: list[Outcome],
    splitting: Splitting,
    seed: int,
) -> Comparison:
    """`outcomes` has a row for each activation, and then one for each reference."""
    data, folds, metric, count = experiment.data, experiment.folds, experiment.metric, len(names)
    shared = overlap(folds)
    tested = _rows_tested(experiment, splitting) if metric.is_share else None

    def estimate(scores: Scores) -> Estimate:
        interval = statistics.interval(scores, shared, tested, metric.highest)
        return Estimate(statistics.mean(scores), *interval, scores[:, 0].tolist())

    # A fold in which every run diverged counts as the baseline does.
    counted = [[a if a.scores else b for a, b in zip(row, no_skill, strict=True)] for row in outcomes]
    all_scores = np.array([[outcome.scores for outcome in row] for row in counted])
    scores, baseline = all_scores[:count], np.array([outcome.scores for outcome in no_skill])
    failed = frozenset(row for row in range(count) if not any(outcome.scores for outcome in outcomes[row]))
    ranking = statistics.rank(scores, baseline, shared, failed)
    log_losses = _log_loss_scores(counted[:count])
    results = [
        Result(
            **estimate(scores[row]),
            **_training(outcomes[row], experiment),
            activation=names[row],
            p_value=ranking.p_values[row],
            log_loss=None if log_losses is None else -statistics.mean(log_losses[row]),
            operations=recommendation.operations(activation),
            fixed=_fixed(activation),
        )
        for row, activation in enumerate(experiment.activations)
    ]
    by_reference = {one.name: row for one, row in zip(experiment.references, all_scores[count:], strict=True)}
    better = [name for name, row in by_reference.items() if statistics.beats_all(row, scores, shared)]
    winner = statistics.winner(ranking)
    return Comparison(
        format=FORMAT,
        task=data.task,
        target=data.target,
        metric=metric.name,
        rows=data.rows,
        columns=data.columns,
        left_out=data.left_out,
        results=[results[row] for row in ranking.order],
        baseline=estimate(baseline),
        best=[names[row] for row in ranking.best],
        winner=None if winner is None else names[winner],
        verdict=" ".join(
            [
                statistics.verdict(ranking, names) + _on_references(better),
                *([] if ranking.skilled else _diagnosis(experiment, names, outcomes[:count])),
                *splitting.grouping.cautions,
            ]
        ),
        seed=seed,
        folds=len(folds),
        checkpoints=experiment.learner.checkpoints,
        method=_method(experiment, splitting.words, seed, statistics.levels(scores)),
        notes=[
            *data.notes,
            *splitting.grouping.notes,
            *(_divergence(results[row], len(folds)) for row in ranking.order if results[row].diverged),
            *_steadily_behind(ranking, names),
        ],
        **_recommendation(experiment, results, ranking, scores, log_losses, tested),
        references={name: estimate(row) for name, row in by_reference.items()},
        better_references=better,
        is_loss=metric.is_loss,
        test_rows=data.test_rows,
        image_shape=list(data.features.shape[1:]) if isinstance(data.features, Images) else None,
    )


def _rows_tested(experiment: Experiment, splitting: Splitting) -> int:
    """Copies that were kept together are right or wrong together, so they count once."""
    data, rows = experiment.data, np.concatenate([fold.test for fold in experiment.folds])
    if data.copies is not None and splitting.grouping.groups is not None and not data.test_rows:
        rows = data.copies[rows]
    return len(np.unique(rows))


def _log_loss_scores(outcomes: list[list[Outcome]]) -> Scores | None:
    found = [[outcome.log_loss_scores for outcome in row] for row in outcomes]
    return np.array(found) if all(map(all, found)) else None


def _recommendation(
    experiment: Experiment,
    results: list[Result],
    ranking: statistics.Ranking,
    scores: Scores,
    log_losses: Scores | None,
    tested: int | None,
) -> dict[str, Any]:
    names, shared, metric = [r.activation for r in results], overlap(experiment.folds), experiment.metric
    # One that failed in a fold scores so unsteadily that it ties with anything, but it is no use.
    fewest = min((results[row].failed_folds for row in ranking.best), default=0)
    dependable = ranking._replace(best=[row for row in ranking.best if results[row].failed_folds == fewest])
    second_look = None if metric.name == metrics.LOG_LOSS.name else log_losses
    choice = recommendation.choose(dependable, second_look, [r.operations or 0 for r in results], shared)
    if choice is None:
        return {}
    if len(dependable.best) == 1 < len(ranking.best):
        choice = choice._replace(decided_by=recommendation.DIVERGENCE)
    margin = recommendation.margin(choice.row, scores, shared, tested)
    return {
        "recommended": names[choice.row],
        "decided_by": choice.decided_by,
        "reason": recommendation.reason(choice, dependable, names, metric.title, margin),
        "margin": margin,
    }


def _on_references(better: list[str]) -> str:
    if not better:
        return ""
    subject = " and ".join(f"the {REFERENCE_TITLES[name]}" for name in better)
    return f" But {subject} {'are' if TREES in better else 'is'} clearly better than every network."


def _diagnosis(experiment: Experiment, names: list[str], outcomes: list[list[Outcome]]) -> list[str]:
    """Sentences on the problems that a network showed in most of its folds, and on the cure."""
    by_problems, cures = defaultdict(list), []
    for name, activation, row in zip(names, experiment.activations, outcomes, strict=True):
        counts = Counter(problem for outcome in row for problem in outcome.problems or ())
        finished, depth = sum(bool(outcome.scores) for outcome in row), max(outcome.depth for outcome in row)
        if usual := [title for problem, title in TITLES.items() if 2 * counts[problem] > finished]:
            by_problems[listed(usual)].append(name)
            cures.append(shaped_name(activation, depth) or f"{activation.name}.for_depth({depth})")
    if not cures:
        return []
    return [
        *(f"With {listed(who)}, {problems}." for problems, who in by_problems.items()),
        f'Try {listed(list(dict.fromkeys(cures)))}, with init="orthogonal" (--init orthogonal).',
    ]


def _training(outcomes: list[Outcome], experiment: Experiment) -> dict[str, Any]:
    """The fields of a Result that say how its training went."""
    finished, learner = [outcome for outcome in outcomes if outcome.scores], experiment.learner
    chosen = by_popularity(outcomes)
    curves = [outcome.curve for outcome in finished if outcome.curve]
    learned = [outcome.learned for outcome in finished if outcome.learned]
    return {
        "params": _plain(learner.grid[chosen[0]]) if chosen else {},
        "steps": usual_steps(outcomes, chosen[0], learner.checkpoints) if curves else None,
        # The median, because a worker's first run includes compiling.
        "seconds": float(np.median([outcome.seconds for outcome in finished])) if finished else None,
        "runs": sum(outcome.runs for outcome in outcomes),
        "diverged": sum(outcome.diverged for outcome in outcomes),
        "failed_folds": len(outcomes) - len(finished),
        "dead": _mean(outcome.dead for outcome in finished),
        "saturated": _mean(outcome.saturated for outcome in finished),
        "curve": np.mean(curves, axis=0).tolist() if curves else None,
        "learned": {name: _by_layer([fold[name] for fold in learned]) for name in (learned or [{}])[0]},
    }


def _by_layer(folds: list[list[Any]]) -> list[Any]:
    """The mean over the folds. If a grid gave them different networks, over those with the first's."""
    alike = [fold for fold in folds if list(map(np.shape, fold)) == list(map(np.shape, folds[0]))]
    return [np.mean(layer, axis=0).tolist() for layer in zip(*alike, strict=True)]


def _fixed(activation: Activation) -> dict[str, Any]:
    """The formula's numeric parameters that were not to be learned."""
    return {
        name: _plain(activation.params[name])
        for name in activation._learnable
        if name not in activation.learned
    }


def _plain(value: Any) -> Any:
    """As JSON holds it. It has no infinity, so that becomes text."""
    text = json.dumps(value, default=lambda one: one.tolist() if hasattr(one, "tolist") else repr(one))
    return json.loads(text, parse_constant=str)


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


def _method(experiment: Experiment, splitting: str, seed: int, levels: tuple[float, float]) -> list[str]:
    data, metric = experiment.data, experiment.metric
    guess = "median" if metric.name == "mae" else "mean"
    guess = "commonest class, with each class's share as its probability" if data.classes else guess
    if data.test_rows:
        design = f"Training was repeated with {len(experiment.folds)} seeds, and scored on a fixed test set"
        uncertainty = (
            "add the variance between seeds to that from the choice of test rows, which a bootstrap "
            "estimates. They hold for this training set."
        )
    else:
        design = f"The rows were split into {splitting}"
        uncertainty = "use Nadeau and Bengio's correction for overlapping folds."
    return [
        f"{design}. Every activation got the same rows, seeds and budget, from seed {seed}.",
        "Each channel was standardised, with the mean and spread of the training images alone."
        if isinstance(data.features, Images)
        else "Numbers were standardised, missing ones set to the mean, and categories one-hot encoded, all "
        "fitted on training rows alone.",
        experiment.learner.describe(),
        f"A score is the mean {metric.title} on the test rows. The no-skill baseline always answers the "
        f"training rows' {guess}.",
        *([references.describe(data)] if experiment.references else []),
        f"The 95% intervals and the paired t-tests {uncertainty} Holm's method adjusts the tests for all "
        f"pairs of activations. A winner must beat the baseline, and every other activation at the "
        f"{levels[0]:.0%} level.",
        "A tie is broken by "
        + f"the paired log-loss, at the {levels[1]:.0%} level, and then by "
        * (bool(data.classes) and metric.name != metrics.LOG_LOSS.name)
        + "the arithmetic that an activation and its slope take.",
    ]
