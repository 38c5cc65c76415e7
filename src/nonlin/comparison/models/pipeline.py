"""What `fit_best` gives for `model=`: the user's estimator, at the end of a scikit-learn Pipeline."""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer

from nonlin.comparison.models.predictor import Encoding, Predictor
from nonlin.comparison.preparation import Preparation
from nonlin.comparison.schema import Schema


def probabilities_by_code(estimator: Any, x: Any, classes: int) -> NDArray[Any] | None:
    """A column for every class, even one that the estimator never saw. None if it gives no probabilities."""
    if not classes or not hasattr(estimator, "predict_proba"):
        return None
    given = np.asarray(estimator.predict_proba(x), float).reshape(len(x), -1)
    seen = np.asarray(getattr(estimator, "classes_", np.arange(classes)), int)
    if given.shape[1] == 1 and len(seen) == 2:  # A single sigmoid unit.
        given = np.hstack([1 - given, given])
    if given.shape[1] != len(seen):
        return None
    probabilities = np.zeros((len(x), classes))
    probabilities[:, seen] = given
    return probabilities


class TrainedPipeline(Predictor, Pipeline):  # type: ignore[misc]
    """`model[-1]` is the estimator. It knows classes by codes from 0, or a standardised target."""

    @classmethod
    def of(cls, estimator: Any, schema: Schema, preparation: Preparation) -> TrainedPipeline:
        prepare = FunctionTransformer(Encoding.of(schema, preparation).transform)
        return cls([("prepare", prepare), ("model", estimator)])

    @property
    def encoding(self) -> Encoding:  # type: ignore[override]
        return self[0].func.__self__  # type: ignore[no-any-return]

    def _answers(self, inputs: NDArray[np.float32]) -> NDArray[Any]:
        return np.ravel(self[-1].predict(inputs))

    def _outputs(self, inputs: NDArray[np.float32]) -> NDArray[Any]:
        probabilities = probabilities_by_code(self[-1], inputs, len(self.encoding.schema.classes))
        if probabilities is None:
            raise TypeError(f"{type(self[-1]).__name__} gives no probabilities")
        return probabilities

    def predict_log_proba(self, X: Any) -> NDArray[Any]:
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))  # type: ignore[no-any-return]

    @property
    def decision_function(self) -> NoReturn:
        raise AttributeError("the estimator's decision_function is for its own codes: use predict_proba")

    def fit(self, *arguments: Any, **options: Any) -> NoReturn:
        raise TypeError("this model's preparation is fixed: for other rows, run compare and fit_best on them")

    def __sklearn_is_fitted__(self) -> bool:
        return True
