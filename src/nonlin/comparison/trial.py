"""One activation on one fold: the unit of work, and what it yields."""

from __future__ import annotations

import contextlib
import functools
import statistics
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from threadpoolctl import ThreadpoolController

from nonlin.comparison.dataset import Dataset
from nonlin.comparison.folds import Fold
from nonlin.comparison.metrics import LOG_LOSS, Metric, Predictions
from nonlin.function import Activation


@dataclass
class Outcome:
    """Plain data, since the cache stores it as JSON."""

    runs: int = 0
    diverged: int = 0
    scores: list[float] | None = None  # As `Metric.scores` gives them. None if every run diverged.
    log_loss_scores: list[float] | None = None  # The same for the log-loss, if there are probabilities.
    seconds: float = 0.0
    chosen: int = 0  # The position in the grid of the setting that was scored.
    curve: list[float] | None = None  # Validation loss at each checkpoint.
    dead: float | None = None
    saturated: float | None = None
    learned: dict[str, list[Any]] | None = None  # Each learned parameter's value in each layer.
    problems: list[str] | None = None  # As `diagnose` names them.
    depth: int = 0

    def score(self, metric: Metric, data: Dataset, fold: Fold, predictions: Predictions) -> Outcome:
        self.scores = metric.scores(data, fold, predictions)
        if predictions.probabilities is not None:
            self.log_loss_scores = LOG_LOSS.scores(data, fold, predictions)
        return self


class Learner(Protocol):
    grid: list[dict[str, Any]]

    @property
    def checkpoints(self) -> list[int]: ...

    def describe(self) -> str: ...

    def bytes_to_train(self, data: Dataset) -> int: ...

    def run(self, activation: Activation, data: Dataset, fold: Fold, metric: Metric) -> Outcome: ...

    def fit(
        self, activation: Activation, data: Dataset, position: int, outcomes: list[Outcome], seed: int
    ) -> Any:
        """A model that is trained on all the rows, with the setting at this position in the grid."""


class Reference(Protocol):
    """A model without an activation, which is scored beside the networks."""

    @property
    def name(self) -> str: ...

    def run(self, data: Dataset, fold: Fold, metric: Metric) -> Outcome: ...


@dataclass
class Experiment:
    data: Dataset
    folds: list[Fold]
    activations: list[Activation]
    learner: Learner
    metric: Metric
    references: Sequence[Reference] = ()
    in_one_process: bool = False  # Workers would only take turns on a GPU, each with a copy of everything.

    @property
    def entrants(self) -> int:
        return len(self.activations) + len(self.references)

    def trial(self, entrant: int, fold: int) -> tuple[int, int]:
        """With a fixed test set a reference gets the same rows for every seed, so one run serves them all."""
        return entrant, 0 if self.data.test_rows and entrant >= len(self.activations) else fold


def by_popularity(outcomes: list[Outcome]) -> list[int]:
    """The settings that were scored, from the one that most folds chose."""
    counts = Counter(outcome.chosen for outcome in outcomes if outcome.scores)
    return [position for position, _ in counts.most_common()]


def usual_steps(outcomes: list[Outcome], position: int, checkpoints: list[int]) -> int:
    """The median checkpoint that was scored, over the folds that chose this setting."""
    curves = [outcome.curve for outcome in outcomes if outcome.curve and outcome.chosen == position]
    return checkpoints[statistics.median_high(curve.index(min(curve)) for curve in curves)]


class _SingleThreadedBlas:
    """Keeps BLAS on one thread while any trial runs.

    The setting belongs to the process, and a Dask worker runs trials in several threads. So the
    first trial to start remembers the old setting, and the last to finish restores it.
    """

    def __init__(self) -> None:
        self._libraries = functools.cache(lambda: ThreadpoolController().select(user_api="blas"))
        self._lock, self._running = threading.Lock(), 0

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            limit = self._libraries().limit(limits=1)
            if not self._running:
                self._restore = limit.restore_original_limits
            self._running += 1
        try:
            yield
        finally:
            with self._lock:
                self._running -= 1
                if not self._running:
                    self._restore()


# On one thread, a matrix product rounds alike however many workers there are.
single_threaded_blas = _SingleThreadedBlas()


def run_trial(experiment: Experiment, trial: tuple[int, int]) -> tuple[tuple[int, int], Outcome]:
    """`trial` is the position of an entrant and of a fold. The references come after the activations."""
    entrant, count = trial[0], len(experiment.activations)
    task = experiment.data, experiment.folds[trial[1]], experiment.metric
    with single_threaded_blas():
        if entrant < count:
            return trial, experiment.learner.run(experiment.activations[entrant], *task)
        return trial, experiment.references[entrant - count].run(*task)
