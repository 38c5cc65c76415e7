"""What every trained model does: read rows as they were in X, and answer as y was."""

from __future__ import annotations

import math
import os
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import column_or_1d

from nonlin.comparison.images import in_pieces
from nonlin.comparison.preparation import Preparation
from nonlin.comparison.schema import Schema
from nonlin.comparison.tables.profile import Profile
from nonlin.comparison.tables.table import from_frame


@dataclass(frozen=True, repr=False)
class Encoding:
    """The way from a user's rows to a network's inputs. It holds no training rows."""

    schema: Schema
    preparation: Preparation

    def __post_init__(self) -> None:
        if any(feature.profile is None for feature in self.schema.features):
            object.__setattr__(self, "schema", _with_profiles(self.schema, self.preparation))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()

    @classmethod
    def of(cls, schema: Schema, preparation: Preparation) -> Encoding:
        """It forgets the rare labels that have no input of their own, since they could identify a row."""
        features = [
            replace(
                feature,
                codes={label: code for label, code in feature.codes.items() if code in one_hot.levels},
                knows_all_labels=not one_hot.pooled,
            )
            if one_hot
            else feature
            for feature, one_hot in zip(schema.features, preparation.categories, strict=True)
        ]
        return cls(replace(schema, features=features), preparation)

    def transform(self, X: Any) -> NDArray[np.float32]:
        """The rows as the network gets them: scaled, imputed and one-hot encoded."""
        return self.preparation.inputs(self.read(X))

    def read(self, X: Any) -> NDArray[Any]:
        """The rows' features. Each remark on them is a warning, which points past the method that asked."""
        features, remarks = self.schema.read(X)
        for remark in remarks:
            warnings.warn(remark, stacklevel=3)
        return features

    def __repr__(self) -> str:
        shape = self.schema.image_shape
        return f"Encoding({f'images of shape {shape}' if shape else f'{len(self.schema.features)} columns'})"


def _with_profiles(schema: Schema, preparation: Preparation) -> Schema:
    """Early files and pickles have no profiles, but their preparation tells part of what one would."""
    scalings = zip(preparation.numbers.centres, preparation.numbers.spreads, strict=True)
    features = [
        replace(feature, profile=Profile(one_hot.may_have_gaps), knows_all_labels=not one_hot.pooled)
        if one_hot
        else replace(feature, profile=Profile.from_scaling(*next(scalings)))
        for feature, one_hot in zip(schema.features, preparation.categories, strict=True)
    ]
    return replace(schema, features=features)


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
        return self.predict_features(self.encoding.read(X))

    def predict_proba(self, X: Any) -> NDArray[Any]:
        """For each row, the probability of each of `classes_`."""
        if not self.encoding.schema.classes:
            raise TypeError(
                f"the model predicts a number for {self.encoding.schema.target.name!r}: use predict"
            )
        return self.predict_proba_features(self.encoding.read(X))

    def score(self, X: Any, y: Any) -> float:
        """The accuracy, or for regression R², as a scikit-learn estimator gives."""
        schema, predicted = self.encoding.schema, self.predict_features(self.encoding.read(X))
        if not schema.classes:
            return float(r2_score(y, predicted))
        return float(accuracy_score(self._class_codes(y), self._class_codes(predicted)))

    def _class_codes(self, classes: Any) -> NDArray[Any]:
        """y's classes are matched as categories are, so True is the class that a file spelt "TRUE"."""
        schema = self.encoding.schema
        table = from_frame(pd.DataFrame({"y": column_or_1d(classes)}))
        codes = schema.read_columns(table, {"y": schema.target}, None)[:, 0]
        if (empty := np.isnan(codes)).any():
            raise ValueError(f"y has no class in row {empty.argmax() + 1}")
        return codes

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

    def to_onnx(self) -> Any:
        raise TypeError(
            "only nonlin's own MLP can be exported with its preparation: compare without model= or network="
        )
