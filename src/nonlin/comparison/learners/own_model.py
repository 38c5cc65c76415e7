"""Trains a user's own estimator, tuning only the grid that came with it."""

from __future__ import annotations

import contextlib
import re
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from nonlin.comparison.dataset import Dataset
from nonlin.comparison.folds import VALIDATION_SHARE, Fold, Rows
from nonlin.comparison.learners.seeding import loaded_frameworks, seeded
from nonlin.comparison.metrics import Metric, Predictions
from nonlin.comparison.models.pipeline import TrainedPipeline, probabilities_by_code
from nonlin.comparison.preparation import Prepared
from nonlin.comparison.trial import Outcome
from nonlin.function import Activation
from nonlin.sklearn import DivergenceError

# The inputs are finite, so an estimator whose error mentions NaN or infinity has diverged.
_NOT_FINITE = re.compile(r"non-finite|\bNaNs?\b|infinity")
_INTERRUPTED = "Training interrupted by user"


@dataclass
class OwnModel:
    build: Callable[[Activation], Any]
    grid: list[dict[str, Any]]

    @property
    def checkpoints(self) -> list[int]:
        return []

    def describe(self) -> str:
        if len(self.grid) == 1:
            return "The given model was trained on each fold's training data, with nothing tuned."
        return (
            f"In each fold the score on {VALIDATION_SHARE:.0%} of the training data chose among "
            f"{len(self.grid)} settings of the given model, which was then trained on all of it."
        )

    def bytes_to_train(self, data: Dataset) -> int:
        """All that is known is that the model gets its inputs as float32."""
        return 4 * int(np.prod(data.features.shape))

    def run(self, activation: Activation, data: Dataset, fold: Fold, metric: Metric) -> Outcome:
        def attempt(position: int, train: Rows, test: Rows) -> Predictions | None:
            outcome.runs += 1
            try:
                return self._trained(activation, position, fold.seed, Prepared(data, train), train, test)[1]
            except DivergenceError:
                outcome.diverged += 1
                return None

        outcome, ranked = Outcome(), [0]
        if len(self.grid) > 1:
            tried = {index: attempt(index, fold.fit, fold.validation) for index in range(len(self.grid))}
            scores = {index: metric.score(data, fold.validation, p) for index, p in tried.items() if p}
            ranked = sorted(scores, key=scores.__getitem__, reverse=True)
        for position in ranked:
            started = time.perf_counter()
            if predictions := attempt(position, fold.train, fold.test):
                outcome.chosen, outcome.seconds = position, time.perf_counter() - started
                return outcome.score(metric, data, fold, predictions)
        return outcome

    def fit(
        self, activation: Activation, data: Dataset, position: int, outcomes: list[Outcome], seed: int
    ) -> Any:
        rows = np.arange(data.rows)
        prepared = Prepared(data, rows)
        model, _ = self._trained(activation, position, seed, prepared, rows, rows[:100])
        return TrainedPipeline.of(model, data.schema, prepared.preparation)

    def _trained(
        self, activation: Activation, position: int, seed: int, prepared: Prepared, train: Rows, test: Rows
    ) -> tuple[Any, Predictions]:
        """A new model with this setting of the grid, and its predictions for the test rows."""
        loaded = loaded_frameworks()
        with seeded(seed), np.errstate(all="ignore"):
            model = self.build(activation)
            if loaded != loaded_frameworks():  # Building imported a framework: seed it and start again.
                return self._trained(activation, position, seed, prepared, train, test)
            if not (hasattr(model, "fit") and hasattr(model, "predict")):
                raise TypeError(f"model must return an estimator with fit and predict, not {model!r}")
            names = model.get_params() if hasattr(model, "get_params") else ()
            seeds = {name: seed for name in names if name.split("__")[-1] == "random_state"}
            if setting := seeds | self.grid[position]:
                model.set_params(**setting)
            with threadpool_limits(1), _interruptible(), _divergence_named():
                model.fit(prepared.inputs(train), prepared.targets(train))
                return model, predictions_of(model, prepared, prepared.inputs(test))


def predictions_of(model: Any, prepared: Prepared, x: Any) -> Predictions:
    answers = prepared.preparation.answers(model.predict(x))
    predictions = Predictions(answers, probabilities_by_code(model, x, prepared.data.classes))
    # A classifier whose weights are NaN still names a class, so its probabilities are checked too.
    if not all(np.isfinite(array).all() for array in predictions if array is not None):
        raise DivergenceError("a prediction is not finite")
    return predictions


@contextlib.contextmanager
def _divergence_named() -> Iterator[None]:
    try:
        yield
    except (FloatingPointError, ValueError) as error:
        if isinstance(error, FloatingPointError) or _NOT_FINITE.search(str(error)):
            raise DivergenceError(str(error)) from error
        raise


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
