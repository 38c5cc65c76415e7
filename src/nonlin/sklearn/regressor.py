"""The regressor."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import check_array
from sklearn.utils.metaestimators import available_if

from nonlin.adapters.numpy.arguments import Array, DType
from nonlin.sklearn.base import BaseMLP, has_stochastic_solver
from nonlin.sklearn.data import Data, checked_samples

_OUTPUT_ACTIVATIONS = {"squared_error": "identity", "poisson": "exp"}


@dataclass(eq=False, repr=False)
class _LossParameter:
    """A dataclass takes its last base's fields first, which puts `loss` where scikit-learn has it."""

    loss: str = "squared_error"


@dataclass(eq=False, repr=False)
class MLPRegressor(RegressorMixin, BaseMLP, _LossParameter):  # type: ignore[misc]
    """A multilayer perceptron regressor with any activation.

    It has the parameters, attributes and methods of `sklearn.neural_network.MLPRegressor`.
    `activation`, `activations_`, `network_`, `init` and divergence are as in `nonlin.sklearn.MLPClassifier`.
    """

    @available_if(has_stochastic_solver)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train for one epoch."""
        with self._all_or_nothing():
            self._train(X, y, sample_weight, incremental=True)
        return self

    def predict(self, X: Any) -> Array:
        """A value for each sample, or a row if there are several targets."""
        values = self._outputs(checked_samples(self, X), self._activate_output)
        return values[:, 0] if values.shape[1] == 1 else values

    def _encode(self, y: Any, dtype: DType, incremental: bool) -> Array:
        if not isinstance(self.loss, str) or self.loss not in _OUTPUT_ACTIVATIONS:
            raise ValueError(f"loss must be 'squared_error' or 'poisson', not {self.loss!r}")
        if not (isinstance(y, np.ndarray) and y.dtype.kind in "biuf" and np.isfinite(y.astype(dtype)).all()):
            y = check_array(y, ensure_2d=False, dtype=dtype, input_name="y")  # Slow, and says what is wrong.
        if self.loss == "poisson" and y.min() < 0:
            raise ValueError(f"loss='poisson' needs targets that are not negative, but y has {y.min():g}")
        targets = np.ascontiguousarray(y.reshape(len(y), -1), dtype)
        self._set_output_layer(targets.shape[1], _OUTPUT_ACTIVATIONS[self.loss])
        return targets

    def _validation_score(self, data: Data) -> float:
        predicted = self._outputs(data.X, self._activate_output)
        return float(r2_score(data.targets, predicted, sample_weight=data.sample_weight))
