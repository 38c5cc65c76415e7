"""Adds a fixed test set to a Dataset, and says what it shares with the training rows."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nonlin.comparison.dataset import Dataset, attach, without_columns
from nonlin.comparison.images import Images
from nonlin.comparison.leaks.codes import joint
from nonlin.comparison.leaks.copies import equal_rows, find_copies
from nonlin.comparison.phrases import counted, rows_have
from nonlin.comparison.schema import UNKNOWN
from nonlin.comparison.tables.cells import quoted
from nonlin.comparison.tables.table import Table, as_table

_FEWEST_TEST_ROWS = 10


def with_test_set(data: Dataset, X: Any, y: Any, decimal: str | None = None) -> Dataset:
    """The data and then a test set, which is read as a model's new rows are. `y` may name a column of X."""
    if isinstance(data.features, Images):
        features, notes = data.schema.read(X, role="the test set")
        table = without_columns(len(features))
    else:
        table = replace(X) if isinstance(X, Table) else as_table(X, "the test set")
        features, notes = data.schema.read(table, decimal)
    name = attach(table, y, "y")
    answers = data.schema.read_columns(table, {name: data.schema.target}, decimal)[:, 0]
    if data.classes and (new := np.flatnonzero(answers == UNKNOWN)).size:
        raise ValueError(
            f"the test set has the class {quoted(table.frame[name].iloc[new[0]])}, "
            "which the training rows lack"
        )
    kept = np.flatnonzero(~np.isnan(answers))
    if len(kept) < _FEWEST_TEST_ROWS:
        raise ValueError(f"too few test rows: {len(kept)} have a target, and {_FEWEST_TEST_ROWS} are needed")
    if lacking := len(answers) - len(kept):
        notes.append(f"Left out {counted(lacking, 'row')} with no target.")
    notes += _on_shared_identifiers(data, table, kept)
    both = replace(
        data,
        features=data.features.followed_by(features, kept)
        if isinstance(data.features, Images)
        else np.concatenate([data.features, features[kept]]),
        y=np.concatenate([data.y, answers[kept].astype(data.y.dtype)]),
        test_rows=len(kept),
    )
    notes = [*table.notes, *_on_shared_rows(both), *notes]
    return replace(both, notes=[*data.notes, *(f"Test set: {note}" for note in notes)])


def _on_shared_rows(data: Dataset) -> list[str]:
    training, test = np.split(joint([equal_rows(data.features), data.y]), [data.rows])
    if not (count := np.isin(test, training).sum()):
        return []
    found = f"{count:,} of its {len(test):,} rows "
    found += "are also training rows" if count > 1 else "is also a training row"
    if find_copies(data.features, data.y) is None:
        return [f"{found}, which chance can explain."]
    return [f"{found}, so the scores may be too high."]


def _on_shared_identifiers(data: Dataset, table: Table, kept: NDArray[np.intp]) -> list[str]:
    features = {one.name: one.feature for one in data.identifiers if not one.is_used}
    counts = {
        name: int(np.sum(data.schema.read_columns(table, {name: feature}, None)[kept] > UNKNOWN))
        for name, feature in features.items()
        if name in table.frame
    }
    return [
        f"{rows_have(count)} the same {quoted(name)} as a training row, so the scores may be too high."
        for name, count in counts.items()
        if count
    ]
