"""Splits the rows, once for all activations."""

import numbers
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn import model_selection

from nonlin.comparison.dataset import Dataset
from nonlin.comparison.leaks import dates, grouping
from nonlin.comparison.leaks.codes import Codes, firsts
from nonlin.comparison.leaks.grouping import Grouping

VALIDATION_SHARE = 0.15
_LARGE = 1_000  # From this many rows, a tenth of them is enough to score on.
_RESAMPLES = 50  # How often a fixed test set is drawn again, to see how much a score owes to its rows.

Rows = NDArray[np.intp]


class Fold(NamedTuple):
    """`fit` and `validation` are parts of `train`. No choice is made on `test`."""

    train: Rows
    test: Rows
    fit: Rows
    validation: Rows
    seed: int
    resamples: int = 0

    def bootstrap(self) -> Iterator[Rows]:
        """Positions among the test rows, drawn with replacement. They are the same for every seed."""
        random, count = np.random.default_rng(0), len(self.test)
        return (random.integers(count, size=count) for _ in range(self.resamples))


class Splitting(NamedTuple):
    """How the folds were made."""

    words: str  # Such as "10 stratified folds".
    grouping: Grouping


def over_seeds(data: Dataset, count: int, seed: int) -> tuple[list[Fold], Splitting]:
    """Repeats on a fixed test set. Each has its own validation rows, initial weights and batches."""
    train, test = np.split(np.arange(len(data.y)), [data.rows])
    found = grouping.automatic(data, round(1 / VALIDATION_SHARE)) if data.groups is None else Grouping()
    resamples = min(_RESAMPLES, len(test))
    folds = [
        Fold(train, test, *_inner_split(data, found.groups, train, test, False, own), own, resamples)
        for own in _seeds(seed, count)
    ]
    # Only the validation rows are nonlin's to choose here, and those raise no score.
    return folds, Splitting("", found._replace(cautions=()))


def _seeds(seed: int, count: int) -> list[int]:
    return [int(state) >> 1 for state in np.random.SeedSequence(seed).generate_state(count)]


def make_folds(data: Dataset, cv: Any, seed: int) -> tuple[list[Fold], Splitting]:
    """A number of folds leaves the grouping to nonlin. Any other `cv`, and the user's groups, are obeyed."""
    is_count = cv is None or isinstance(cv, numbers.Integral)
    is_automatic = is_count and data.groups is None
    found = grouping.automatic(data, cv or _usual_count(data)) if is_automatic else Grouping()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")  # The dataset's notes say so.
        warnings.filterwarnings("ignore", "The groups parameter is ignored")  # That is checked below.
        splits, description = (
            _shuffled_splits(data, found.groups, cv, seed) if is_count else _given_splits(data, cv)
        )
    if len(splits) < 2:
        raise ValueError(f"cv must give at least 2 splits, for an interval, but it gave {len(splits)}")
    for train, test in splits:
        if len(train) < 4 or not len(test):
            raise ValueError(f"too few rows: a fold has {len(train)} to train on and {len(test)} to test on")
        if np.intersect1d(train, test).size:
            raise ValueError("cv puts a row in both the training and the test part of a fold")
        if data.groups is not None and np.intersect1d(data.groups[train], data.groups[test]).size:
            raise ValueError(
                "cv splits a group between training and testing: use a splitter such as GroupKFold"
            )
    in_time_order = all(train.max() < test.min() for train, test in splits)
    folds = [
        Fold(train, test, *_inner_split(data, found.groups, train, test, in_time_order, own), own)
        for (train, test), own in zip(splits, _seeds(seed, len(splits)), strict=True)
    ]
    if not is_automatic:
        found = grouping.obeyed(data, splits)
    if in_time_order and (problem := dates.disorder(data.dates, data.kept_rows)):
        found = found._replace(cautions=(f"The test rows come after the training rows, but {problem}.",))
    return folds, Splitting(description, found)


def overlap(folds: list[Fold]) -> float:
    """Test rows per training row: the term that widens a variance for folds that share training data."""
    if folds[0].resamples:  # A fixed test set has its own term.
        return 0.0
    return float(np.mean([len(fold.test) / len(fold.train) for fold in folds]))


def _given_splits(data: Dataset, cv: Any) -> tuple[list[tuple[Rows, Rows]], str]:
    if isinstance(cv, model_selection.PredefinedSplit):
        cv = cv.split()
    if hasattr(cv, "split") and not isinstance(cv, str):
        splits = list(cv.split(data.features, data.y, data.groups))
        return splits, f"{len(splits)} splits by {type(cv).__name__}"
    if isinstance(cv, str) or not hasattr(cv, "__iter__"):
        raise TypeError(f"cv must be a number of folds, a scikit-learn splitter or index pairs, not {cv!r}")
    # A user's indices refer to the original rows, including those left out for having no target.
    splits = [
        tuple(np.flatnonzero(np.isin(data.kept_rows, _positions(part))) for part in pair) for pair in cv
    ]
    return splits, f"{len(splits)} given splits"


def _positions(part: Any) -> Any:
    return np.flatnonzero(part) if np.asarray(part).dtype == bool else part


def _usual_count(data: Dataset) -> int:
    return 10 if len(data.y) >= _LARGE else 5


def _shuffled_splits(
    data: Dataset, automatic: Codes | None, count: int | None, seed: int
) -> tuple[list[tuple[Rows, Rows]], str]:
    groups = data.groups if automatic is None else automatic
    units, unit = (len(data.y), "rows") if groups is None else (len(np.unique(groups)), "groups")
    if units < 3 and automatic is None:
        raise ValueError(
            f"too few groups: there are {units}, and training, validation and test need one each"
        )
    repeats = 2 if count is None and len(data.y) < _LARGE and units > 5 else 1
    wanted = _usual_count(data) if count is None else int(count)
    count = wanted if automatic is None and count is not None else min(wanted, units)
    if not 2 <= count <= units:
        raise ValueError(f"the number of folds must be from 2 to the number of {unit}, {units}, not {count}")
    stratified = data.groups is None and bool(data.classes) and np.bincount(data.y).max() >= count
    kind = model_selection.StratifiedKFold if stratified else model_selection.KFold
    kind = kind if data.groups is None else model_selection.GroupKFold
    random = np.random.RandomState(seed)

    def splitter() -> Any:
        if automatic is None:
            return kind(count, shuffle=True, random_state=random)
        classes = data.y if stratified else np.zeros_like(automatic)
        return model_selection.PredefinedSplit(grouping.dealt(automatic, classes, count, random))

    splits = [split for _ in range(repeats) for split in splitter().split(data.features, data.y, data.groups)]
    manner = "stratified " * bool(stratified) + "grouped " * (groups is not None)
    if automatic is not None and count == units:
        return splits, f"{count} folds, one for each group"
    return splits, f"{count} {manner}folds" + (", drawn twice" if repeats == 2 else "")


def _inner_split(
    data: Dataset, automatic: Codes | None, train: Rows, test: Rows, in_time_order: bool, seed: int
) -> tuple[Rows, Rows]:
    """Split off validation rows as the test rows were split off: by group, by time or at random."""
    random = np.random.default_rng(seed)
    size = max(2, round(VALIDATION_SHARE * len(train)))
    if in_time_order:
        train = np.sort(train)
        gap = min(test.min() - train[-1] - 1, (len(train) - size) // 2)
        return train[: -size - gap], train[-size:]
    if data.groups is not None and len(groups := np.unique(data.groups[train])) > 1:
        chosen = random.permutation(groups)[: max(1, round(VALIDATION_SHARE * len(groups)))]
        held = np.isin(data.groups[train], chosen)
        return train[~held], train[held]
    if automatic is not None and len(leaders := train[firsts(automatic[train])]) > 1:
        _, chosen = _drawn(data, leaders, max(1, round(VALIDATION_SHARE * len(leaders))), random)
        held = np.isin(automatic[train], automatic[chosen])
        return train[~held], train[held]
    return _drawn(data, train, size, random)


def _drawn(data: Dataset, rows: Rows, size: int, random: np.random.Generator) -> tuple[Rows, Rows]:
    """The rows that remain, and a sample of this size."""
    order = random.permutation(rows)
    if data.classes:  # Even steps through rows sorted by class keep the classes' shares.
        order = order[np.argsort(data.y[order], kind="stable")]
    held = np.isin(np.arange(len(order)), ((np.arange(size) + 0.5) * len(order) / size).astype(int))
    return order[~held], order[held]
