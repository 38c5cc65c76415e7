"""How every network is trained: each setting for the same number of steps, keeping the best checkpoint."""

from __future__ import annotations

import contextlib
import itertools
import math
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from nonlin.comparison.dataset import Dataset
from nonlin.comparison.folds import VALIDATION_SHARE, Fold, Rows
from nonlin.comparison.images import in_pieces
from nonlin.comparison.metrics import Metric, Predictions, cross_entropy
from nonlin.comparison.preparation import Prepared
from nonlin.comparison.trial import Outcome, usual_steps
from nonlin.diagnosis.measures import Call, stuck_units
from nonlin.diagnosis.problems import problems_of
from nonlin.function import Activation
from nonlin.sklearn import DivergenceError

LEARNING_RATES = (0.001, 0.003, 0.01, 0.03)
DEEP_RATES = (0.0001, 0.0003, *LEARNING_RATES)  # Orthogonal weights are for depth, which needs small steps.
CHECKPOINTS = 10
_ROWS_FOR_UNITS = 2_000  # Dead and saturated units are judged on this many training rows.
_ROWS_FOR_LOSS = 10_000


def budget(rows: int) -> tuple[int, int]:
    """The batch size and number of steps for so many rows: about 25 passes, within limits of time."""
    batch = 32 if rows < 1_000 else 64 if rows < 10_000 else 200
    return batch, min(max(int(round(25 * rows / batch, -2)), 1_000), 4_000)


class Run(Protocol):
    """One network in training."""

    def train(self, x: NDArray[Any], y: NDArray[Any]) -> None:
        """Take a step for each batch of these rows, in order."""

    def outputs(self, x: NDArray[Any]) -> NDArray[Any]:
        """The probability of each class, or a standardised value."""

    def snapshot(self) -> Any: ...

    def restore(self, snapshot: Any) -> None: ...

    def calls(self, x: NDArray[Any]) -> Iterator[list[Call]]:
        """For each batch of these rows, the calls of the activation that is being compared."""

    def learned(self) -> dict[str, list[Any]]:
        """The value in each layer of each parameter that the activation learns."""

    def model(self) -> Any:
        """What `fit_best` hands over."""


@dataclass(kw_only=True)
class Trainer:
    """A Learner. A subclass says what the network is."""

    batch_size: int
    steps: int
    grid: list[dict[str, Any]]
    init: str | None = None  # The scheme for initial weights, if not the network's own.

    def start(
        self, activation: Activation, prepared: Prepared, setting: dict[str, Any], seed: int
    ) -> contextlib.AbstractContextManager[Run]:
        raise NotImplementedError

    def subject(self) -> str:
        """The network, in the words that start a sentence."""
        raise NotImplementedError

    @property
    def checkpoints(self) -> list[int]:
        return sorted({math.ceil(self.steps * (index + 1) / CHECKPOINTS) for index in range(CHECKPOINTS)})

    def describe(self) -> str:
        tuned = "learning rates" if all(len(setting) == 1 for setting in self.grid) else "settings"
        return (
            f"{self.subject()} was trained by Adam for {self.steps:,} steps on batches of {self.batch_size} "
            f"rows, with no early stop. Each time, {VALIDATION_SHARE:.0%} of the training data was set "
            f"aside, and the loss on it chose among {len(self.grid)} {tuned} and {len(self.checkpoints)} "
            f"checkpoints.{f' The initial weights followed the {self.init} scheme.' if self.init else ''}"
        )

    def run(self, activation: Activation, data: Dataset, fold: Fold, metric: Metric) -> Outcome:
        prepared, order = Prepared(data, fold.fit), self._order(fold.fit, fold.seed)
        outcome, best = Outcome(len(self.grid)), None
        for position, setting in enumerate(self.grid):
            try:
                with self.start(activation, prepared, setting, fold.seed) as run:
                    started = time.perf_counter()
                    curve = self._train(run, prepared, order, fold.validation)
                    if outcome.curve and min(curve) >= min(outcome.curve):
                        continue
                    seconds = time.perf_counter() - started
                    # The test rows' targets play no part in any choice.
                    best = _outputs(run, prepared, fold.test)
                    found = _diagnosis(run, prepared, order[: min(_ROWS_FOR_UNITS, len(fold.fit))])
                    # With nothing to learn, a high rate may score best by killing units. That is no cause.
                    if outcome.problems == []:
                        found["problems"] = []
                    outcome = replace(outcome, **found, learned=run.learned())
                    outcome.chosen, outcome.curve, outcome.seconds = position, curve, seconds
            except DivergenceError:
                outcome.diverged += 1
        if best is None:
            return outcome
        if data.classes:
            return outcome.score(metric, data, fold, Predictions(best.argmax(axis=1), best))
        return outcome.score(metric, data, fold, Predictions(prepared.preparation.answers(best)))

    def fit(
        self, activation: Activation, data: Dataset, position: int, outcomes: list[Outcome], seed: int
    ) -> Any:
        """No rows are set aside, so training stops where it usually did in the folds.

        Adam's last step may be an unlucky one, so the checkpoint with the least training loss is kept.
        """
        rows = np.arange(data.rows)
        prepared = Prepared(data, rows)
        sample = np.random.default_rng(seed).permutation(rows)[:_ROWS_FOR_LOSS]
        shorter = replace(self, steps=usual_steps(outcomes, position, self.checkpoints))
        with self.start(activation, prepared, self.grid[position], seed) as run:
            shorter._train(run, prepared, shorter._order(rows, seed), sample)
            return run.model()

    def _order(self, rows: Rows, seed: int) -> Rows:
        """The rows of every batch: one shuffled pass after another."""
        random, needed = np.random.default_rng(seed), self.steps * self.batch_size
        passes = [random.permutation(len(rows)) for _ in range(math.ceil(needed / len(rows)))]
        return rows[np.concatenate(passes)[:needed]]

    def _train(self, run: Run, prepared: Prepared, order: Rows, watched: Rows) -> list[float]:
        """The loss on the watched rows at each checkpoint. The run ends at the best one."""
        curve: list[float] = []
        truth = prepared.targets(watched)
        for stretch in np.split(order, np.multiply(self.checkpoints[:-1], self.batch_size).astype(int)):
            for rows in in_pieces(stretch, prepared.row_size, self.batch_size):
                run.train(prepared.inputs(rows), prepared.targets(rows))
            outputs = _outputs(run, prepared, watched)
            if prepared.data.classes:
                loss = cross_entropy(truth, outputs)
            else:
                loss = float(np.mean(np.square(outputs - truth, dtype=float)))
            if not math.isfinite(loss):
                raise DivergenceError("the validation loss is not finite")
            if loss < min(curve, default=math.inf):
                best = run.snapshot()
            curve.append(loss)
        run.restore(best)
        return curve


def _outputs(run: Run, prepared: Prepared, rows: Rows) -> NDArray[Any]:
    outputs = np.concatenate([run.outputs(prepared.inputs(p)) for p in in_pieces(rows, prepared.row_size)])
    if not np.isfinite(outputs).all():
        raise DivergenceError("a prediction is not finite")
    return outputs


def _diagnosis(run: Run, prepared: Prepared, rows: Rows) -> dict[str, Any]:
    """The fields of an Outcome. Units are counted on all the rows, and problems on the first batch."""
    batches = (
        calls for piece in in_pieces(rows, prepared.row_size) for calls in run.calls(prepared.inputs(piece))
    )
    first = next(batches)
    counts: dict[int, Any] = defaultdict(int)
    for calls in itertools.chain([first], batches):
        for layer, call in enumerate(calls):
            counts[layer] += call.counts
    dead, saturated = stuck_units(counts.values())
    depth = max(call.depth for call in first)
    return {"dead": dead, "saturated": saturated, "problems": list(problems_of(first)), "depth": depth}
