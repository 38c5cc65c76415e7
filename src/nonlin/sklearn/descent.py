"""The loop over epochs for adam and sgd: its records, and scikit-learn's rules for stopping."""

import copy
import math
import warnings
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split

from nonlin.adapters.numpy.arguments import Array
from nonlin.function import Activation
from nonlin.sklearn.data import Data
from nonlin.sklearn.divergence import DivergenceError, check_finite, divergence, learned_activations
from nonlin.sklearn.epochs import Epochs
from nonlin.sklearn.optimisers import OPTIMISERS, Optimiser
from nonlin.sklearn.parameters import Parameters
from nonlin.sklearn.trainee import Trainee


class Descent(Parameters):
    """The part of an estimator that trains with adam or sgd."""

    activations_: list[Activation]
    n_outputs_: int
    n_iter_: int
    t_: int
    loss_curve_: list[float]
    best_loss_: Any
    best_validation_score_: Any
    validation_scores_: Any
    _optimiser: Optimiser
    _stalled_epochs: int

    def _validation_score(self, data: Data) -> float:
        raise NotImplementedError

    def _descend(
        self, trainee: Trainee, data: Data, random_state: np.random.RandomState, incremental: bool
    ) -> None:
        self._resume_records(incremental)
        order, held_out = np.arange(data.X.shape[0]), None
        if self.early_stopping:
            order, held_out = self._split(data, order, random_state)
        epochs = Epochs(
            trainee, data, order, self._batch_size(len(order)), self._optimiser, float(self.alpha)
        )
        epochs.seed_noise(random_state, self.t_)
        best = None  # A warm start that sets no new record keeps its last weights, as in scikit-learn.
        try:
            for _ in range(1 if incremental else self.max_iter):
                if self.shuffle:
                    random_state.shuffle(order)
                self.loss_ = epochs.run()
                self.n_iter_, self.t_ = self.n_iter_ + 1, self.t_ + len(order)
                check_finite(self.loss_, trainee, data, self)
                if held_out is not None:
                    self.activations_ = learned_activations(trainee, data, self)
                try:
                    is_best = self._record(held_out)
                except DivergenceError:  # Its message blames the samples, but here training is at fault.
                    symptom = f"the predictions for the validation set became non-finite in {trainee.dtype}"
                    raise divergence(symptom, trainee, data, self) from None
                if is_best and held_out is not None:
                    best = trainee.weights.flat.copy()
                self._optimiser.end_epoch(self.t_)
                if self._should_stop():
                    break
            else:
                if not incremental:
                    warnings.warn(
                        f"Stochastic Optimizer: Maximum iterations ({self.max_iter}) reached "
                        "before the loss settled. Raise max_iter to train for longer.",
                        ConvergenceWarning,
                        stacklevel=4,
                    )
        except KeyboardInterrupt:
            if incremental:  # The caller has the loop, and that is what the user wants to stop.
                raise
            warnings.warn("Training interrupted by user.", stacklevel=4)
        if best is not None:
            trainee.weights.flat[...] = best
        if self.n_iter_ and epochs.exploded(self.loss_):
            raise divergence(f"the loss grew to {self.loss_:.3g}", trainee, data, self)

    def _resume_records(self, incremental: bool) -> None:
        """Copies what an earlier fit has left, so that an error can still undo this one."""
        earlier = vars(self)
        optimiser = earlier.get("_optimiser")
        resumed = incremental and optimiser is not None and optimiser.name == self.solver
        self._optimiser = copy.copy(self._optimiser) if resumed else OPTIMISERS[self.solver](self)
        if (
            "_stalled_epochs" not in earlier
            or "loss_curve_" not in earlier
            or (self.validation_scores_ is not None) != self.early_stopping
        ):
            self._stalled_epochs = 0
            self.best_loss_, self.best_validation_score_, self.validation_scores_ = (
                (None, -math.inf, []) if self.early_stopping else (math.inf, None, None)
            )
        self.loss_curve_ = list(earlier.get("loss_curve_", ()))
        self.validation_scores_ = copy.copy(self.validation_scores_)

    def _split(self, data: Data, rows: Array, random_state: np.random.RandomState) -> tuple[Array, Data]:
        """The positions of the training rows, and a copy of the validation set."""
        binary = is_classifier(self) and self.n_outputs_ == 1
        training, held = train_test_split(
            rows,
            test_size=self.validation_fraction,
            random_state=random_state,
            stratify=data.targets[:, 0] if binary else None,
        )
        weights = None if data.sample_weight is None else data.sample_weight[held]
        if len(held) < 2 or (weights is not None and not weights.any()):
            raise ValueError(
                "The validation set is too small: raise validation_fraction, or give more samples"
            )
        return training, Data(data.X[held], data.targets[held], weights)

    def _batch_size(self, samples: int) -> int:
        if isinstance(self.batch_size, str):
            return min(200, samples)
        if self.batch_size > samples:
            warnings.warn(f"Got `batch_size` above the {samples} samples, so it is clipped", stacklevel=5)
        return min(int(self.batch_size), samples)

    def _record(self, held_out: Data | None) -> bool:
        """Note the epoch's loss and score, and say whether it is the best so far."""
        self.loss_curve_.append(self.loss_)
        self._say(f"Iteration {self.n_iter_}, loss = {self.loss_:.8f}")
        if held_out is None:
            merit, record = -self.loss_, -self.best_loss_
            self.best_loss_ = min(self.best_loss_, self.loss_)
        else:
            merit, record = self._validation_score(held_out), self.best_validation_score_
            self.validation_scores_.append(merit)
            self.best_validation_score_ = max(record, merit)
            self._say(f"Validation score: {merit:f}")
        self._stalled_epochs = self._stalled_epochs + 1 if merit < record + self.tol else 0
        return bool(merit > record)

    def _should_stop(self) -> bool:
        if self._stalled_epochs <= self.n_iter_no_change:
            return False
        watched = "Validation score" if self.early_stopping else "Training loss"
        stalled = f"{watched} gained less than tol={self.tol:g} in each of {self._stalled_epochs} epochs."
        if not self._optimiser.slow_down():
            self._say(f"{stalled} Stopping.")
            return True
        self._say(f"{stalled} Setting learning rate to {self._optimiser.rate:g}")
        self._stalled_epochs = 0
        return False

    def _say(self, message: str) -> None:
        if self.verbose:
            print(message)
