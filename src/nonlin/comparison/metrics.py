"""The scores. Higher is always better: as in scikit-learn, a loss is negated."""

from __future__ import annotations

import inspect
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn import metrics
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from nonlin.comparison.dataset import CLASSIFICATION, REGRESSION, Dataset
from nonlin.comparison.folds import Fold, Rows
from nonlin.comparison.phrases import listed

_LEAST_PROBABILITY = 1e-7  # About float32's precision. It bounds the log-loss of one row.


class Predictions(NamedTuple):
    answers: NDArray[Any]  # Class codes, or values on the target's own scale.
    probabilities: NDArray[Any] | None = None  # A column for each class code.

    def at(self, positions: NDArray[Any]) -> Predictions:
        return Predictions(*(None if array is None else array[positions] for array in self))  # type: ignore[arg-type]


@dataclass(frozen=True)
class Metric:
    name: str
    task: str
    title: str
    function: Callable[[Dataset, Any, Predictions], float]  # It gets the true codes or values.
    is_loss: bool = False
    is_share: bool = False  # Whether it is a share of the rows, or of pairs of them.
    highest: float = 1.0  # The score of perfect predictions.

    def score(self, data: Dataset, rows: Rows, predictions: Predictions) -> float:
        with warnings.catch_warnings(action="ignore"):  # A small fold may lack a class.
            value = float(self.function(data, data.y[rows], predictions))
        return -value if self.is_loss else value

    def scores(self, data: Dataset, fold: Fold, predictions: Predictions) -> list[float]:
        """The score on the fold's test rows, and then the score on each bootstrap sample of them."""
        whole = self.score(data, fold.test, predictions)
        if not math.isfinite(whole):
            raise ValueError(
                f"{self.title} is {whole} on a test set of {len(fold.test):,} rows, which may lack a class: "
                "use fewer folds or another metric"
            )
        parts = (self.score(data, fold.test[drawn], predictions.at(drawn)) for drawn in fold.bootstrap())
        return [whole, *(part if math.isfinite(part) else whole for part in parts)]


def _probabilities(predictions: Predictions) -> NDArray[Any]:
    if predictions.probabilities is None:
        raise TypeError("this metric needs probabilities, but the model has no predict_proba")
    return predictions.probabilities


def _accuracy(data: Dataset, truth: Any, predictions: Predictions) -> float:
    return float(np.mean(predictions.answers == truth))


def _balanced_accuracy(data: Dataset, truth: Any, predictions: Predictions) -> float:
    return float(metrics.balanced_accuracy_score(truth, predictions.answers))


def cross_entropy(truth: Any, probabilities: NDArray[Any]) -> float:
    of_truth = probabilities[np.arange(len(truth)), truth].astype(float)
    return float(-np.log(np.maximum(of_truth, _LEAST_PROBABILITY)).mean())


def _log_loss(data: Dataset, truth: Any, predictions: Predictions) -> float:
    return cross_entropy(truth, _probabilities(predictions))


def _roc_auc(data: Dataset, truth: Any, predictions: Predictions) -> float:
    """Each class that these rows have against the rest, averaged."""
    present, probabilities = np.unique(truth), _probabilities(predictions)
    if len(present) < 2:
        return math.nan
    judged = present[-1:] if data.classes == 2 else present
    return float(np.mean([metrics.roc_auc_score(truth == code, probabilities[:, code]) for code in judged]))


def _r2(data: Dataset, truth: Any, predictions: Predictions) -> float:
    # Rows that all have one value have no variance of their own to explain.
    variance = np.var(truth if np.ptp(truth) else data.y)
    return float(1 - np.mean(np.square(predictions.answers - truth)) / variance)


def _rmse(data: Dataset, truth: Any, predictions: Predictions) -> float:
    return float(np.sqrt(np.mean(np.square(predictions.answers - truth))))


def _mae(data: Dataset, truth: Any, predictions: Predictions) -> float:
    return float(np.mean(np.abs(predictions.answers - truth)))


# The first for each task is its default.
METRICS = {
    metric.name: metric
    for metric in (
        Metric("accuracy", CLASSIFICATION, "accuracy", _accuracy, is_share=True),
        Metric("balanced_accuracy", CLASSIFICATION, "balanced accuracy", _balanced_accuracy, is_share=True),
        Metric("log_loss", CLASSIFICATION, "log-loss", _log_loss, is_loss=True, highest=0.0),
        Metric("roc_auc", CLASSIFICATION, "ROC AUC", _roc_auc, is_share=True),
        Metric("r2", REGRESSION, "R\N{SUPERSCRIPT TWO}", _r2),
        Metric("rmse", REGRESSION, "RMSE", _rmse, is_loss=True, highest=0.0),
        Metric("mae", REGRESSION, "MAE", _mae, is_loss=True, highest=0.0),
    )
}
LOG_LOSS = METRICS["log_loss"]


def title(name: str) -> str:
    return METRICS[name].title if name in METRICS else name


def is_at_most_one(name: str) -> bool:
    """Whether perfect predictions score 1. That is not known of a user's own metric."""
    return name in METRICS and METRICS[name].highest == 1


def choose(wanted: str | Callable[..., float] | None, data: Dataset) -> Metric:
    # These two would otherwise be given classes, where they expect probabilities.
    wanted = "log_loss" if wanted is metrics.log_loss else wanted
    wanted = "roc_auc" if wanted is metrics.roc_auc_score else wanted
    if callable(wanted):
        return _users_metric(wanted, data)
    fitting = [name for name, metric in METRICS.items() if metric.task == data.task]
    if wanted is not None and wanted not in fitting:
        raise ValueError(f"the metric for {data.task} is {listed(fitting, 'or')}, not {wanted!r}")
    return METRICS[wanted or fitting[0]]


def no_skill(metric: Metric, data: Dataset, train: Rows, count: int) -> Predictions:
    """The best answer that ignores the inputs, `count` times: the classes' shares, the mean or the median."""
    seen = data.y[train]
    if not data.classes:
        return Predictions(np.full(count, np.median(seen) if metric.name == "mae" else seen.mean()))
    shares = np.bincount(seen, minlength=data.classes) / len(seen)
    return Predictions(np.full(count, shares.argmax()), np.broadcast_to(shares, (count, data.classes)))


def _users_metric(function: Callable[..., float], data: Dataset) -> Metric:
    """It is a loss if it gives perfect predictions a lower value than a constant guess."""
    named = getattr(function, "func", function)
    name = getattr(named, "__name__", None) or repr(named).partition(" at 0x")[0].strip("<")
    name = "custom_metric" if name == "<lambda>" else name
    arguments = inspect.signature(function).parameters.values()
    required = [a for a in arguments if a.default is a.empty and a.kind <= a.POSITIONAL_OR_KEYWORD]
    metric = Metric(name, data.task, name, _UsersFunction(function, len(required) == 3), highest=math.inf)
    rows = np.arange(len(data.y))
    certain = (data.y[:, None] == np.arange(data.classes)).astype(np.float32) if data.classes else None
    perfect = metric.score(data, rows, Predictions(data.y, certain))
    return replace(
        metric, is_loss=perfect < metric.score(data, rows, no_skill(metric, data, rows, len(rows)))
    )


@dataclass(frozen=True)
class _UsersFunction:
    """It gets the classes as they were in y. A scikit-learn scorer takes an estimator, X and y."""

    function: Callable[..., float]
    is_scorer: bool

    def __call__(self, data: Dataset, truth: Any, predictions: Predictions) -> float:
        answers, estimator = predictions.answers, _Regressor()
        if data.classes:
            labels, order, estimator = data.schema.labels, data.schema.class_order, _Classifier()
            truth, answers = labels[truth], labels[answers.astype(int)]
            estimator.classes_ = labels[order]
            estimator.probabilities = lambda: _probabilities(predictions)[:, order]
        estimator.answers = answers
        if self.is_scorer:
            return self.function(estimator, np.zeros((len(truth), 1)), truth)
        return self.function(truth, answers)


class _Recorded(BaseEstimator):  # type: ignore[misc]
    """Shows predictions that are already made to a scorer, as an estimator's."""

    def predict(self, X: Any) -> Any:
        return self.answers


class _Regressor(RegressorMixin, _Recorded):  # type: ignore[misc]
    pass


class _Classifier(ClassifierMixin, _Recorded):  # type: ignore[misc]
    def predict_proba(self, X: Any) -> Any:
        return self.probabilities()
