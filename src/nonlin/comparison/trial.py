"""One activation on one fold: the unit of work, and what it yields."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Iterator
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
    chosen: int | None = None  # The position in the grid of the setting that was scored.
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


_single_threaded_blas = _SingleThreadedBlas()


def run_trial(experiment: Experiment, trial: tuple[int, int]) -> tuple[tuple[int, int], Outcome]:
    """`trial` is the position of an activation and of a fold."""
    activation, fold = experiment.activations[trial[0]], experiment.folds[trial[1]]
    # On one thread, a matrix product rounds alike however many workers there are.
    with _single_threaded_blas():
        return trial, experiment.learner.run(activation, experiment.data, fold, experiment.metric)
