"""Scaling, imputing and encoding, fitted on some rows and applied to any."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.compose import ColumnTransformer
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from nonlin.comparison.dataset import Dataset
from nonlin.comparison.folds import Rows
from nonlin.comparison.tables.limits import MOST_LEVELS

_FARTHEST = 1e6  # Inputs are clipped to this many standard deviations, so that they fit float32.


class Preparation:
    def __init__(self, data: Dataset, rows: Rows) -> None:
        self._data = data
        encoder = OneHotEncoder(handle_unknown="ignore", max_categories=MOST_LEVELS, sparse_output=False)
        steps = [("numbers", StandardScaler(), ~data.categorical), ("categories", encoder, data.categorical)]
        with np.errstate(invalid="ignore", divide="ignore"):  # These rows may lack a column altogether.
            self._transformer = ColumnTransformer(steps).fit(data.features[rows])
        self._centre, self._spread = np.mean(data.y[rows]), np.std(data.y[rows]) or 1.0

    def inputs(self, rows: Rows) -> NDArray[np.float32]:
        scaled = self._transformer.transform(self._data.features[rows])
        # After centring, 0 is the mean: that imputes the missing numbers.
        filled = np.clip(np.nan_to_num(scaled), -_FARTHEST, _FARTHEST)
        return np.ascontiguousarray(filled, np.float32).reshape(len(rows), *self._data.row_shape)

    def targets(self, rows: Rows) -> NDArray[Any]:
        y = self._data.y[rows]
        if self._data.classes:
            return y
        return np.clip((y - self._centre) / self._spread, -_FARTHEST, _FARTHEST).astype(np.float32)  # type: ignore[no-any-return]

    def answers(self, predicted: Any) -> NDArray[Any]:
        """Predictions on the target's own scale."""
        flat = np.ravel(predicted)
        return flat if self._data.classes else flat.astype(float) * self._spread + self._centre
