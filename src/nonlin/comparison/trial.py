"""One activation on one fold: the unit of work, and what it yields."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any, Protocol

from threadpoolctl import ThreadpoolController

from nonlin.comparison.dataset import Dataset
from nonlin.comparison.folds import Fold
from nonlin.function import Activation


@dataclass
class Outcome:
    """Plain data, since the cache stores it as JSON."""

    score: float | None  # None if every run diverged.
    runs: int
    diverged: int
    seconds: float
    chosen: int | None = None  # A position in the grid.
    curve: list[float] | None = None  # Validation loss at each checkpoint.
    dead: float | None = None
    saturated: float | None = None


class Learner(Protocol):
    @property
    def grid(self) -> list[dict[str, Any]]: ...

    def run(self, activation: Activation, data: Dataset, fold: Fold, metric: str) -> Outcome: ...

    def describe(self) -> str: ...


@dataclass
class Experiment:
    data: Dataset
    folds: list[Fold]
    activations: list[Activation]
    learner: Learner
    metric: str


_thread_pools = functools.cache(ThreadpoolController)


def run_trial(experiment: Experiment, trial: tuple[int, int]) -> tuple[tuple[int, int], Outcome]:
    """`trial` is the position of an activation and of a fold."""
    activation, fold = experiment.activations[trial[0]], experiment.folds[trial[1]]
    # On one thread, a matrix product rounds alike however many workers there are.
    with _thread_pools().limit(limits=1):
        return trial, experiment.learner.run(activation, experiment.data, fold, experiment.metric)
