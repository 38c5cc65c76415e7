"""What every trained model does: read rows as they were in X, and answer as y was."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import accuracy_score, r2_score

from nonlin.comparison.images import in_pieces
from nonlin.comparison.preparation import Preparation
from nonlin.comparison.schema import Schema


@dataclass(frozen=True, repr=False)
class Encoding:
    """The way from a user's rows to a network's inputs. It holds no training rows."""

    schema: Schema
    preparation: Preparation

    @classmethod
    def of(cls, schema: Schema, preparation: Preparation) -> Encoding:
        """It forgets the rare labels that have no input of their own, since they could identify a row."""
        features = [
            replace(feature, codes={k: code for k, code in feature.codes.items() if code in one_hot.levels})
            if one_hot
            else feature
            for feature, one_hot in zip(schema.features, preparation.categories, strict=True)
        ]
        return cls(replace(schema, features=features), preparation)

    def transform(self, X: Any) -> NDArray[np.float32]:
        """The rows as the network gets them: scaled, imputed and one-hot encoded."""
        return self.preparation.inputs(self.schema.read(X)[0])

    def __repr__(self) -> str:
        shape = self.schema.image_shape
        return f"Encoding({f'images of shape {shape}' if shape else f'{len(self.schema.features)} columns'})"


class Predictor:
    encoding: Encoding

    def _outputs(self, inputs: NDArray[np.float32]) -> NDArray[Any]:
        """For prepared rows: the probability of each class code, or a standardised value."""
        raise NotImplementedError

    def _answers(self, inputs: NDArray[np.float32]) -> NDArray[Any]:
        outputs = self._outputs(inputs)
        return outputs.argmax(axis=1) if self.encoding.schema.classes else outputs

    @property
    def classes_(self) -> NDArray[Any]:
        """The classes in sorted order, which is that of `predict_proba`'s columns."""
        schema = self.encoding.schema
        if not schema.classes:
            raise AttributeError("a regression model has no classes")
        return schema.labels[schema.class_order]

    def predict(self, X: Any) -> NDArray[Any]:
        """A class or a value for each row. A data frame's columns are matched by name."""
        return self.predict_features(self.encoding.schema.read(X)[0])

    def predict_proba(self, X: Any) -> NDArray[Any]:
        """For each row, the probability of each of `classes_`."""
        if not self.encoding.schema.classes:
            raise TypeError(
                f"the model predicts a number for {self.encoding.schema.target.name!r}: use predict"
            )
        return self.predict_proba_features(self.encoding.schema.read(X)[0])

    def score(self, X: Any, y: Any) -> float:
        """The accuracy, or for regression R², as a scikit-learn estimator gives."""
        return float((accuracy_score if self.encoding.schema.classes else r2_score)(y, self.predict(X)))

    def predict_features(self, features: NDArray[Any]) -> NDArray[Any]:
        """`predict`, for rows that the schema has read."""
        schema = self.encoding.schema
        answers = self.encoding.preparation.answers(self._in_pieces(self._answers, features))
        return schema.labels[answers.astype(int)] if schema.classes else answers

    def predict_proba_features(self, features: NDArray[Any]) -> NDArray[Any]:
        order = self.encoding.schema.class_order
        return self._in_pieces(self._outputs, features).reshape(-1, len(order))[:, order]

    def _in_pieces(self, function: Any, features: NDArray[Any]) -> NDArray[Any]:
        pieces = in_pieces(features, 10 * math.prod(features.shape[1:]))  # Encoding makes a table wider.
        results = [function(self.encoding.preparation.inputs(piece)) for piece in pieces]
        return np.concatenate(results) if results else np.empty(0)

    def save(self, path: str | os.PathLike[str]) -> None:
        raise TypeError(
            "only nonlin's own MLP can be saved without code: "
            "store this model as you would your own, with joblib.dump or torch.save"
        )
