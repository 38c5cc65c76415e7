"""The scores. Higher is better, and 1 is perfect."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn import metrics

from nonlin.comparison.dataset import CLASSIFICATION, REGRESSION, Dataset
from nonlin.comparison.folds import Fold, Rows


class Metric(NamedTuple):
    task: str
    title: str
    function: Callable[[Any, Any], float]


METRICS = {
    "accuracy": Metric(CLASSIFICATION, "accuracy", metrics.accuracy_score),
    "balanced_accuracy": Metric(CLASSIFICATION, "balanced accuracy", metrics.balanced_accuracy_score),
    "r2": Metric(REGRESSION, "R\N{SUPERSCRIPT TWO}", metrics.r2_score),
}


def choose(name: str | None, task: str) -> str:
    fitting = [known for known, metric in METRICS.items() if metric.task == task]
    if name is not None and name not in fitting:
        raise ValueError(f"the metric for {task} is {' or '.join(fitting)}, not {name!r}")
    return name or fitting[0]


def score(name: str, data: Dataset, rows: Rows, predicted: Any) -> float:
    truth = data.y[rows]
    if not data.classes and np.ptp(truth) == 0:  # These rows have no variance of their own to explain.
        return float(1 - np.mean(np.square(predicted - truth)) / np.var(data.y))
    with warnings.catch_warnings(action="ignore"):  # A small fold may lack a class.
        return float(METRICS[name].function(truth, predicted))


def no_skill(name: str, data: Dataset, fold: Fold) -> float:
    """The score for always answering the training rows' commonest class, or their mean."""
    seen = data.y[fold.train]
    guess = np.bincount(seen).argmax() if data.classes else seen.mean()
    return score(name, data, fold.test, np.full(len(fold.test), guess))
