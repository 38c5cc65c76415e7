"""Scaling, imputing and encoding: fitted on some rows, applied to any, and plain enough to save."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.preprocessing import StandardScaler

from nonlin.comparison.dataset import Dataset
from nonlin.comparison.folds import Rows
from nonlin.comparison.images import Images, in_pieces
from nonlin.comparison.tables.limits import MOST_LEVELS

FARTHEST = 1e6  # Inputs are clipped to this many standard deviations, so that they fit float32.
MISSING = -2  # The code of an empty cell, which is a category of its own.


@dataclass(frozen=True)
class Scaling:
    """A mean and a standard deviation for each column, or for each channel of an image."""

    centres: list[float]
    spreads: list[float]

    @classmethod
    def of(cls, pieces: Any) -> Scaling:
        """From arrays of samples by columns, in which NaN stands for a missing value."""
        scaler = StandardScaler()
        with np.errstate(invalid="ignore", divide="ignore"):  # These rows may lack a column altogether.
            for piece in pieces:
                scaler.partial_fit(piece.astype(float))
        return cls(np.nan_to_num(scaler.mean_).tolist(), np.nan_to_num(scaler.scale_, nan=1).tolist())

    def apply(self, values: NDArray[Any], axis: int | None = -1) -> NDArray[np.float32]:
        shape = [1] * values.ndim
        shape[axis or 0] = len(self.centres)
        dtype = np.promote_types(values.dtype, np.float32)
        with np.errstate(over="ignore"):
            scaled = values - np.array(self.centres, dtype).reshape(shape)
            scaled /= np.array(self.spreads, dtype).reshape(shape)
        scaled[np.isnan(scaled)] = 0  # After centring, 0 is the mean: that imputes the missing numbers.
        return np.ascontiguousarray(np.clip(scaled, -FARTHEST, FARTHEST, out=scaled), np.float32)


@dataclass(frozen=True)
class OneHot:
    levels: list[int]  # The codes that have an input of their own.
    pooled: bool  # Whether one more input stands for all the other codes.

    @classmethod
    def of(cls, codes: NDArray[np.float64]) -> OneHot:
        levels, counts = np.unique(codes, return_counts=True)
        if pooled := len(levels) > MOST_LEVELS:
            levels = levels[np.sort(np.argsort(-counts, kind="stable")[: MOST_LEVELS - 1])]
        return cls(np.nan_to_num(levels, nan=MISSING).astype(int).tolist(), pooled)

    @property
    def may_have_gaps(self) -> bool:
        return self.pooled or MISSING in self.levels

    def apply(self, codes: NDArray[np.float64]) -> NDArray[np.bool_]:
        hot = np.nan_to_num(codes, nan=MISSING)[:, None] == self.levels
        return np.column_stack([hot, ~hot.any(axis=1)]) if self.pooled else hot


@dataclass(frozen=True)
class Preparation:
    numbers: Scaling
    categories: list[OneHot | None]  # For each column of a table: None if it holds numbers.
    target: Scaling | None  # Classes need none.
    channel_axis: int | None = None

    @classmethod
    def of(cls, data: Dataset, rows: Rows) -> Preparation:
        target = None if data.classes else Scaling.of([data.y[rows, None]])
        if isinstance(images := data.features, Images):
            axis = images.channel_axis
            by_channel = (
                piece.reshape(-1, 1)
                if axis is None
                # Each channel stays contiguous, which makes its sums several times quicker.
                else np.moveaxis(piece, axis, 0).reshape(images.shape[axis], -1).T
                for piece in images.pieces(rows)
            )
            return cls(Scaling.of(by_channel), [], target, axis)
        table, categorical = data.features[rows], data.categorical
        numbers = Scaling([], []) if categorical.all() else Scaling.of([table[:, ~categorical]])
        # An infinite spread turns any number into 0, in new rows too.
        spreads = np.where(data.blanked[~categorical], np.inf, numbers.spreads)
        numbers = Scaling(numbers.centres, spreads.tolist())
        columns = zip(table.T, categorical, strict=True)
        encoders = [OneHot.of(codes) if is_category else None for codes, is_category in columns]
        return cls(numbers, encoders, target)

    def inputs(self, features: NDArray[Any]) -> NDArray[np.float32]:
        """A table's numbers come first, and then its categories. Images keep their shape."""
        if features.ndim > 2:
            return self.numbers.apply(features, self.channel_axis)
        numbers = self.numbers.apply(features[:, [encoder is None for encoder in self.categories]])
        pairs = zip(self.categories, features.T, strict=True)
        return np.hstack([numbers, *(encoder.apply(codes) for encoder, codes in pairs if encoder)])

    def targets(self, y: NDArray[Any]) -> NDArray[Any]:
        return y if self.target is None else self.target.apply(y)

    def answers(self, predicted: Any) -> NDArray[Any]:
        """Predictions on the target's own scale."""
        flat = np.ravel(predicted)
        if self.target is None:
            return flat
        return np.asarray(flat.astype(float) * self.target.spreads[0] + self.target.centres[0])


class Prepared:
    """A Dataset's rows as a model gets them. A table is prepared once, and images as they are needed."""

    def __init__(self, data: Dataset, rows: Rows) -> None:
        self.data, self.preparation = data, Preparation.of(data, rows)
        features = data.features
        self._table = None if isinstance(features, Images) else self.preparation.inputs(features)
        self.row_shape = (features if self._table is None else self._table).shape[1:]
        self.row_size = math.prod(self.row_shape)

    def inputs(self, rows: Rows) -> NDArray[np.float32]:
        if self._table is not None:
            return self._table.take(rows, axis=0)
        scaled = np.empty((len(rows), *self.row_shape), np.float32)
        for part in in_pieces(np.arange(len(rows)), self.row_size):
            scaled[part[0] : part[-1] + 1] = self.preparation.inputs(self.data.features[rows[part]])
        return scaled

    def targets(self, rows: Rows) -> NDArray[Any]:
        return self.preparation.targets(self.data.y[rows])
