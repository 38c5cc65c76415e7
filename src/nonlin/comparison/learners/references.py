"""What a user would try in place of a network: a linear model and boosted trees, with their defaults."""

import math
import time
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge
from threadpoolctl import threadpool_limits

from nonlin.comparison.dataset import Dataset
from nonlin.comparison.findings import LINEAR, TREES
from nonlin.comparison.folds import Fold, Rows
from nonlin.comparison.images import Images, in_pieces
from nonlin.comparison.learners.own_model import predictions_of
from nonlin.comparison.metrics import Metric, no_skill
from nonlin.comparison.preparation import Prepared
from nonlin.comparison.trial import Outcome

_MOST_PIXELS = 256  # Larger images are shrunk, or the trees would take far longer than the networks.
_MOST_CLASSES_FOR_TREES = 30  # Boosting grows 100 trees for each class.


@dataclass(frozen=True)
class ReferenceModel:
    name: str

    def run(self, data: Dataset, fold: Fold, metric: Metric) -> Outcome:
        if np.ptp(data.y[fold.train]) == 0:  # A classifier would refuse a single class.
            return Outcome(1).score(metric, data, fold, no_skill(metric, data, fold.train, len(fold.test)))
        prepared = Prepared(data, fold.train)
        inputs = _inputs(prepared, fold.train)
        model = self._estimator(inputs, bool(data.classes), fold.seed)
        started = time.perf_counter()
        with (
            threadpool_limits(1, "openmp"),
            warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        ):
            model.fit(inputs, prepared.targets(fold.train))
            predictions = predictions_of(model, prepared, _inputs(prepared, fold.test))
        return Outcome(1, seconds=time.perf_counter() - started).score(metric, data, fold, predictions)

    def _estimator(self, inputs: NDArray[Any], classifies: bool, seed: int) -> Any:
        if self.name == LINEAR:
            return LogisticRegression(max_iter=300) if classifies else Ridge()
        # Early stopping would split the rows without regard to groups, time or rare classes.
        kind = HistGradientBoostingClassifier if classifies else HistGradientBoostingRegressor
        # Bins that no column fills change nothing, but cost a quarter of the time on data such as digits.
        distinct = max(len(np.unique(column)) for column in inputs.T)
        return kind(early_stopping=False, max_bins=min(max(distinct, 2), 255), random_state=seed)


def references_for(data: Dataset) -> list[ReferenceModel]:
    return [ReferenceModel(LINEAR), *[ReferenceModel(TREES)] * (data.classes <= _MOST_CLASSES_FOR_TREES)]


def describe(data: Dataset) -> str:
    words = f"The references are scikit-learn's {'logistic' if data.classes else 'ridge'} regression"
    if data.classes <= _MOST_CLASSES_FOR_TREES:
        words += " and histogram-based boosted trees, untuned, trained on the same rows."
    else:
        words += f", untuned, on the same rows. Boosted trees would be too slow for {data.classes} classes."
    if isinstance(data.features, Images) and (factor := _shrinking(data.features)) > 1:
        words += f" They got the images shrunk {factor} times along each side."
    return words


def _sides(images: Images) -> list[int]:
    return [axis for axis in range(1, len(images.shape)) if axis != images.channel_axis]


def _shrinking(images: Images) -> int:
    """The least factor that leaves few enough values, or else one pixel."""
    sides = [images.shape[axis] for axis in _sides(images)]
    channels = math.prod(images.shape[1:]) // math.prod(sides)
    factors = range(1, max(sides))
    fitting = (
        f for f in factors if channels * math.prod(math.ceil(side / f) for side in sides) <= _MOST_PIXELS
    )
    return next(fitting, max(sides))


def _inputs(prepared: Prepared, rows: Rows) -> NDArray[Any]:
    if not isinstance(images := prepared.data.features, Images):
        return prepared.inputs(rows)
    factor, shrunk = _shrinking(images), []
    piece: NDArray[Any]
    for piece in map(prepared.inputs, in_pieces(rows, prepared.row_size)):
        for axis in _sides(images):
            piece = np.add.reduceat(piece, np.arange(0, piece.shape[axis], factor), axis) / np.float32(factor)
        shrunk.append(piece.reshape(len(piece), -1))
    return np.concatenate(shrunk)
