"""Trains nonlin's MLP: every setting for the same number of steps, keeping the best checkpoint."""

from __future__ import annotations

import inspect
import itertools
import math
import time
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import sklearn
from numpy.typing import NDArray

from nonlin.comparison import metrics
from nonlin.comparison.dataset import Dataset
from nonlin.comparison.folds import VALIDATION_SHARE, Fold
from nonlin.comparison.preparation import Preparation
from nonlin.comparison.trial import Outcome
from nonlin.function import Activation
from nonlin.sklearn import DivergenceError, MLPClassifier, MLPRegressor

DEFAULT_LAYERS = (64, 64)
LEARNING_RATES = (0.001, 0.003, 0.01, 0.03)
CHECKPOINTS = 10


class Checkpoint(NamedTuple):
    loss: float
    weights: list[NDArray[Any]]
    biases: list[NDArray[Any]]
    predicted: NDArray[Any]  # Predictions for the test rows, whose targets play no part in any choice.


def budget(rows: int) -> tuple[int, int]:
    """The batch size and number of steps for a table: about 25 passes, within limits of time."""
    batch = 32 if rows < 1_000 else 64 if rows < 10_000 else 200
    return batch, min(max(int(round(25 * rows / batch, -2)), 1_000), 4_000)


@dataclass
class Network:
    hidden: tuple[int, ...]
    batch_size: int
    steps: int
    grid: list[dict[str, Any]]

    @property
    def checkpoints(self) -> list[int]:
        return sorted({math.ceil(self.steps * (index + 1) / CHECKPOINTS) for index in range(CHECKPOINTS)})

    def bytes_to_train(self, data: Dataset) -> int:
        """Training holds about ten float32 copies of the weights: gradients, moments and checkpoints."""
        widths = [data.features.shape[1], *self.hidden, data.classes or 1]
        return 10 * 4 * sum(map(math.prod, itertools.pairwise(widths)))

    def estimator(self, activation: Activation, classifies: bool, **settings: Any) -> Any:
        return (MLPClassifier if classifies else MLPRegressor)(activation=activation, **settings)

    def describe(self) -> str:
        tuned = "learning rates" if all(len(setting) == 1 for setting in self.grid) else "settings"
        return (
            f"A multilayer perceptron with hidden layers of {' and '.join(map(str, self.hidden))} units was "
            f"trained by Adam for {self.steps:,} steps on batches of {self.batch_size} rows, with no early "
            f"stop. In each fold {VALIDATION_SHARE:.0%} of the training data was set aside, and the loss on "
            f"it chose among {len(self.grid)} {tuned} and {len(self.checkpoints)} checkpoints."
        )

    def run(self, activation: Activation, data: Dataset, fold: Fold, metric: str) -> Outcome:
        prepared = Preparation(data, fold.fit)
        parts = [(prepared.inputs(rows), prepared.targets(rows)) for rows in (fold.fit, fold.validation)]
        unseen = prepared.inputs(fold.test)
        common = {"hidden_layer_sizes": self.hidden, "batch_size": self.batch_size, "shuffle": False}
        order = self._order(len(fold.fit), fold.seed)
        outcome, best = Outcome(None, len(self.grid), 0, 0.0), None
        for position, setting in enumerate(self.grid):
            model = self.estimator(activation, bool(data.classes), **common | setting, random_state=fold.seed)
            started = time.perf_counter()
            try:
                curve, checkpoint = self._train(model, parts, unseen, order, data.classes)
            except DivergenceError:
                outcome.diverged += 1
                continue
            if best is None or checkpoint.loss < best.loss:
                best, outcome.chosen, outcome.curve = checkpoint, position, curve
                outcome.seconds = time.perf_counter() - started
        if best is not None:
            outcome.score = metrics.score(metric, data, fold.test, prepared.answers(best.predicted))
            outcome.dead, outcome.saturated = stuck_units(
                activation, best.weights, best.biases, parts[0][0][order[:2000]]
            )
        return outcome

    def _order(self, rows: int, seed: int) -> NDArray[np.intp]:
        """The rows of every batch: one shuffled pass after another."""
        random, needed = np.random.default_rng(seed), self.steps * self.batch_size
        return np.concatenate([random.permutation(rows) for _ in range(math.ceil(needed / rows))])[:needed]

    def _train(
        self, model: Any, parts: list[tuple[Any, Any]], unseen: Any, order: NDArray[np.intp], classes: int
    ) -> tuple[list[float], Checkpoint]:
        (x, y), validation = parts
        extra = {"classes": np.arange(classes)} if classes else {}
        curve: list[float] = []
        with sklearn.config_context(assume_finite=True), np.errstate(all="ignore"):
            for rows in np.split(order, np.multiply(self.checkpoints[:-1], self.batch_size).astype(int)):
                model.partial_fit(x.take(rows, axis=0), y[rows], **extra)
                extra = {}
                loss = _loss(model, *validation, classes)
                if not math.isfinite(loss):
                    raise DivergenceError("the validation loss is not finite")
                if loss < min(curve, default=math.inf):
                    weights, biases = (
                        [a.copy() for a in arrays] for arrays in (model.coefs_, model.intercepts_)
                    )
                curve.append(loss)
            for own, saved in zip([*model.coefs_, *model.intercepts_], weights + biases, strict=True):
                own[...] = saved
            predicted = model.predict(unseen)
        if not np.isfinite(predicted).all():
            raise DivergenceError("a prediction is not finite")
        return curve, Checkpoint(min(curve), weights, biases, predicted)


def _loss(model: Any, x: Any, y: Any, classes: int) -> float:
    if classes:
        return float(-np.log(np.maximum(model.predict_proba(x)[np.arange(len(y)), y], 1e-7)).mean())
    return float(np.mean(np.square(model.predict(x) - y, dtype=float)))


def stuck_units(activation: Any, weights: list[Any], biases: list[Any], x: Any) -> tuple[float, float]:
    """The shares of hidden units that are dead, and of those that are saturated.

    A dead unit has no slope on any row. A saturated one has some, but on 95% of the rows it is
    under 5% of the activation's steepest slope near 0.
    """
    options = {"rng": 0} if "rng" in inspect.signature(activation).parameters else {}
    steepest = np.abs(activation.derivative(np.linspace(-2, 2, 81, dtype=x.dtype), **options)).max()
    dead, flat = [], []
    for matrix, bias in zip(weights[:-1], biases[:-1], strict=True):
        with np.errstate(all="ignore"):
            x, slope = activation.value_and_derivative(x @ matrix + bias, **options)
        dead.append(np.all(np.abs(slope) <= 1e-6 * steepest, axis=0))
        flat.append(np.mean(np.abs(slope) < 0.05 * steepest, axis=0) >= 0.95)
    is_dead, is_flat = np.concatenate(dead), np.concatenate(flat)
    return float(is_dead.mean()), float((is_flat & ~is_dead).mean())
