"""Trains a user's own estimator, tuning only the grid that came with it."""

from __future__ import annotations

import contextlib
import random
import re
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from nonlin.comparison import metrics
from nonlin.comparison.dataset import Dataset
from nonlin.comparison.folds import VALIDATION_SHARE, Fold, Rows
from nonlin.comparison.preparation import Preparation
from nonlin.comparison.trial import Outcome
from nonlin.function import Activation
from nonlin.sklearn import DivergenceError

# The inputs are finite, so an estimator whose error mentions NaN or infinity has diverged.
_NOT_FINITE = re.compile(r"non-finite|\bNaNs?\b|infinity")
_INTERRUPTED = "Training interrupted by user"
_FRAMEWORKS = ("torch", "keras")
# Models draw from the process's global generators, so a process's threads train one model at a time.
_training = threading.RLock()


@dataclass
class OwnModel:
    build: Callable[[Activation], Any]
    grid: list[dict[str, Any]]

    def describe(self) -> str:
        if len(self.grid) == 1:
            return "The given model was trained on each fold's training data, with nothing tuned."
        return (
            f"In each fold the score on {VALIDATION_SHARE:.0%} of the training data chose among "
            f"{len(self.grid)} settings of the given model, which was then trained on all of it."
        )

    def run(self, activation: Activation, data: Dataset, fold: Fold, metric: str) -> Outcome:
        with _training:
            return self._tune_and_score(activation, data, fold, metric)

    def _tune_and_score(self, activation: Activation, data: Dataset, fold: Fold, metric: str) -> Outcome:
        def attempt(position: int, train: Rows, test: Rows) -> float | None:
            outcome.runs += 1
            prepared = Preparation(data, train)
            predicted = self._predictions(activation, self.grid[position], fold.seed, prepared, train, test)
            if predicted is None:
                outcome.diverged += 1
                return None
            return metrics.score(metric, data, test, prepared.answers(predicted))

        outcome, ranked = Outcome(None, 0, 0, 0.0), [0]
        if len(self.grid) > 1:
            tried = {index: attempt(index, fold.fit, fold.validation) for index in range(len(self.grid))}
            finished = {index: score for index, score in tried.items() if score is not None}
            ranked = sorted(finished, key=finished.__getitem__, reverse=True)
        for position in ranked:
            started = time.perf_counter()
            outcome.score = attempt(position, fold.train, fold.test)
            if outcome.score is not None:
                outcome.chosen, outcome.seconds = position, time.perf_counter() - started
                break
        return outcome

    def _predictions(
        self,
        activation: Activation,
        setting: dict[str, Any],
        seed: int,
        prepared: Preparation,
        train: Rows,
        test: Rows,
    ) -> Any:
        """Train a new model, and return its predictions for the test rows, or None if it diverges."""
        loaded = _loaded_frameworks()
        with _seeded(seed), np.errstate(all="ignore"):
            model = self.build(activation)
            if loaded != _loaded_frameworks():  # Building imported a framework: seed it and start again.
                return self._predictions(activation, setting, seed, prepared, train, test)
            if not (hasattr(model, "fit") and hasattr(model, "predict")):
                raise TypeError(f"model must return an estimator with fit and predict, not {model!r}")
            names = model.get_params() if hasattr(model, "get_params") else ()
            setting = {name: seed for name in names if name.split("__")[-1] == "random_state"} | setting
            if setting:
                model.set_params(**setting)
            unseen = prepared.inputs(test)
            try:
                with threadpool_limits(1), _interruptible():
                    model.fit(prepared.inputs(train), prepared.targets(train))
                    predicted = model.predict(unseen)
                    # A classifier whose weights are NaN still names a class.
                    checked = model.predict_proba(unseen) if hasattr(model, "predict_proba") else predicted
            except (DivergenceError, FloatingPointError):
                return None
            except ValueError as error:
                if _NOT_FINITE.search(str(error)):
                    return None
                raise
        return predicted if np.isfinite(np.asarray(checked, float)).all() else None


@contextlib.contextmanager
def _interruptible() -> Iterator[None]:
    """An MLP's fit turns Ctrl-C into a warning, and a half-trained model must not be scored or cached."""
    with warnings.catch_warnings():
        warnings.filterwarnings("error", _INTERRUPTED)
        try:
            yield
        except UserWarning as warning:
            if str(warning).startswith(_INTERRUPTED):
                raise KeyboardInterrupt from None
            raise


def _loaded_frameworks() -> list[str]:
    return [name for name in _FRAMEWORKS if name in sys.modules]


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Seeds the global generators that networks draw from, and then puts the caller's back."""
    with contextlib.ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())
        random.seed(seed)
        np.random.seed(seed)
        if torch := sys.modules.get("torch"):
            restore.callback(torch.set_rng_state, torch.get_rng_state())
            restore.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
            torch.manual_seed(seed)
        if keras := sys.modules.get("keras"):
            keras.utils.set_random_seed(seed)
        yield
