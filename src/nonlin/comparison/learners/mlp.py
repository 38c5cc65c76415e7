"""nonlin's own multilayer perceptron, as the network of a comparison."""

from __future__ import annotations

import contextlib
import copy
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import sklearn
from numpy.typing import NDArray

from nonlin.comparison.dataset import Dataset
from nonlin.comparison.learners.training import Run, Trainer
from nonlin.comparison.models.model import Model
from nonlin.comparison.models.predictor import Encoding
from nonlin.comparison.preparation import Prepared
from nonlin.diagnosis.measures import Call
from nonlin.diagnosis.network import calls_in
from nonlin.function import Activation
from nonlin.sklearn import MLPClassifier, MLPRegressor

DEFAULT_LAYERS = (64, 64)


@dataclass(kw_only=True)
class Perceptron(Trainer):
    hidden: tuple[int, ...]

    def subject(self) -> str:
        if len(self.hidden) > 2 and len(set(self.hidden)) == 1:
            return f"A multilayer perceptron with {len(self.hidden)} hidden layers of {self.hidden[0]} units"
        return f"A multilayer perceptron with hidden layers of {' and '.join(map(str, self.hidden))} units"

    def bytes_to_train(self, data: Dataset) -> int:
        """Training holds about twelve float32 copies of the weights: gradients, moments and checkpoints."""
        widths = [math.prod(data.features.shape[1:]), *self.hidden, data.classes or 1]
        return 12 * 4 * sum(map(math.prod, itertools.pairwise(widths)))

    def estimator(self, activation: Activation, classifies: bool, **settings: Any) -> Any:
        """A benchmark overrides this, to run the experiment on scikit-learn's own MLP."""
        return (MLPClassifier if classifies else MLPRegressor)(activation=activation, **settings)

    @contextlib.contextmanager
    def start(
        self, activation: Activation, prepared: Prepared, setting: dict[str, Any], seed: int
    ) -> Iterator[Run]:
        common = {"hidden_layer_sizes": self.hidden, "batch_size": self.batch_size, "shuffle": False}
        common |= {"init": self.init} if self.init else {}
        estimator = self.estimator(
            activation, bool(prepared.data.classes), **common | setting, random_state=seed
        )
        with sklearn.config_context(assume_finite=True), np.errstate(all="ignore"):
            yield _PerceptronRun(estimator, activation, prepared)


@dataclass
class _PerceptronRun:
    estimator: Any
    activation: Activation
    prepared: Prepared

    def train(self, x: NDArray[Any], y: NDArray[Any]) -> None:
        classes = self.prepared.data.classes
        first = {"classes": np.arange(classes)} if classes and not hasattr(self.estimator, "coefs_") else {}
        self.estimator.partial_fit(_flat(x), y, **first)

    def outputs(self, x: NDArray[Any]) -> Any:
        predict = self.estimator.predict_proba if self.prepared.data.classes else self.estimator.predict
        return predict(_flat(x))

    def snapshot(self) -> Any:
        return copy.deepcopy(self.estimator)

    def restore(self, snapshot: Any) -> None:
        self.estimator = snapshot

    def calls(self, x: NDArray[Any]) -> Iterator[list[Call]]:
        yield [call for call in calls_in(self.estimator.network_, _flat(x)) if not call.is_output]

    def learned(self) -> dict[str, list[Any]]:
        layers = self.estimator.activations_
        return {
            name: [np.asarray(f.params[name]).tolist() for f in layers] for name in self.activation.learned
        }

    def model(self) -> Any:
        return Model.of(
            Encoding.of(self.prepared.data.schema, self.prepared.preparation), self.estimator.network_
        )


def _flat(x: NDArray[Any]) -> NDArray[Any]:
    return x.reshape(len(x), -1)
