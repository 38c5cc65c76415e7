"""How a table's columns were read, kept so that new rows can be read in the same way."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from nonlin.comparison import images
from nonlin.comparison.phrases import rows_have
from nonlin.comparison.tables import cells, scale
from nonlin.comparison.tables.cells import quoted
from nonlin.comparison.tables.columns import CATEGORY, ColumnReader
from nonlin.comparison.tables.labels import Matcher
from nonlin.comparison.tables.numbers import Cells, as_numbers, unusable_type
from nonlin.comparison.tables.profile import Profile
from nonlin.comparison.tables.table import Table, as_table, some_names
from nonlin.function.parameters import nearest

UNKNOWN = -1  # The code of a category that the training rows did not have.

Label = bool | int | float | str


@dataclass(frozen=True)
class Feature:
    name: str
    kind: Literal["number", "category"]
    codes: dict[str, int] = field(default_factory=dict)  # Of a category's labels.
    mark: Literal[".", ","] | None = None  # The decimal mark and the unit that its numbers were written with.
    unit: str = ""
    profile: Profile | None = None  # Early files lack it, and their Encoding fills it in.
    knows_all_labels: bool = True  # A model forgets those that are too rare to have an input.

    def read(
        self, column: Cells, reader: ColumnReader, same_format: bool, in_workbook: bool
    ) -> NDArray[np.float64]:
        """Numbers or codes, with NaN where missing. `same_format` lets the old mark settle a doubt."""
        if self.kind == CATEGORY:
            labels = map(Matcher(self.codes, column).label, range(len(column.distinct)))
            codes = (UNKNOWN if label is None else self.codes[label] for label in labels)
            return column.spread(codes, np.nan).astype(float)
        mark = reader.mark or (self.mark if same_format else None)
        found = as_numbers(column, mark, reader.separator, required=True, expected_unit=self.unit)
        assert found is not None and self.profile is not None
        if not reader.is_told:
            scale.check_thousands(column, found.mark, mark is not None, self.profile)
        if self.unit == "%":
            scale.check_percentages(column, found.values, self.profile, in_workbook)
        return found.values


@dataclass(frozen=True)
class Schema:
    features: list[Feature]  # In the order of a Dataset's features. Images have none.
    target: Feature
    classes: list[Label]  # By code, as they were in the target. Regression has none.
    header: list[str]  # All the table's columns, used or not.
    named: bool = True  # Whether those are real names. If not, columns are matched by position.
    group: str | None = None
    separator: str | None = None
    image_shape: tuple[int, ...] | None = None

    @property
    def labels(self) -> NDArray[Any]:
        """The classes as an array, in which mixed types stay as they are."""
        return np.array(self.classes, object if len(set(map(type, self.classes))) > 1 else None)

    @property
    def class_order(self) -> list[int]:
        """The codes in the order of the sorted classes, which is the one that scikit-learn's users expect."""
        keys = [(isinstance(label, str), label) for label in self.classes]
        return sorted(range(len(keys)), key=keys.__getitem__)

    def read(self, X: Any, decimal: str | None = None, role: str = "X") -> tuple[NDArray[Any], list[str]]:
        """The features of new rows, and remarks on any cells unlike those of the training rows."""
        if self.image_shape is not None:
            array = images.checked(X.frame if isinstance(X, Table) else X, role)
            if array.shape[1:] != self.image_shape:
                raise ValueError(
                    f"{role} must hold images of shape {self.image_shape}, not {array.shape[1:]}"
                )
            return array, []
        table = X if isinstance(X, Table) else as_table(X, role)
        features = dict(zip(self._matched(table), self.features, strict=True))
        values = self.read_columns(table, features, decimal)
        return values, list(_remarks(table, features, values))

    def read_columns(
        self, table: Table, features: dict[str, Feature], decimal: str | None
    ) -> NDArray[np.float64]:
        """`features` has the table's own names as keys."""
        for name in features:
            if type_name := unusable_type(table.frame[name]):
                raise ValueError(f"column {quoted(name)} has the type {type_name}, not numbers or labels")
        raw = [Cells(table.frame[name]) for name in features]
        reader = ColumnReader(raw, table.separator, decimal)
        same_format = table.separator in (self.separator, None)
        pairs = zip(features.values(), raw, strict=True)
        return np.column_stack(
            [feature.read(column, reader, same_format, table.from_workbook) for feature, column in pairs]
        )

    def _matched(self, table: Table) -> list[str]:
        """For each feature, the name of its column in this table."""
        given: list[str] = list(table.frame.columns)
        if not (self.named and table.named):
            return self._by_position(given)
        found, missing = [], []
        others = [name for name in given if name not in self.header]
        for name in (feature.name for feature in self.features):
            alike = [name] if name in given else [o for o in others if cells.folded(o) == cells.folded(name)]
            if len(alike) > 1 or (alike and f"{alike[0]} (2)" in others):
                raise ValueError(f"several columns are named {quoted(name)}: rename all but the one to use")
            found += alike
            missing += [] if alike else [name]
        if missing:
            listing = some_names(missing)
            close = nearest(missing[0], others) if len(missing) == 1 else ""
            raise ValueError(
                f"the table lacks the column{'s' * (len(missing) > 1)} {listing}, which the model needs"
                + (close.replace("did you mean", "is it") or f"; it has {table.listing()}")
                + ". If the file has no header, give --no-header" * (table.from_cells and not found)
            )
        return found

    def _by_position(self, given: list[str]) -> list[str]:
        """The columns come in the order of the training table, perhaps without its target and group."""
        for absent in ((), (self.target.name,), (self.target.name, self.group)):
            expected = [name for name in self.header if name not in absent]
            if len(expected) == len(given):
                return [given[expected.index(feature.name)] for feature in self.features]
        advice = f"name them, as in {quoted(self.features[0].name)}" if self.named else "keep their order too"
        raise ValueError(
            f"the rows have {len(given)} columns, where the model was trained on {len(expected)} besides "
            f"the target: {advice}"
        )


def _remarks(table: Table, features: dict[str, Feature], values: NDArray[Any]) -> Iterator[str]:
    """On cells of a kind that the training rows did not have."""
    gaps = {}
    for (name, feature), column in zip(features.items(), values.T, strict=True):
        assert feature.profile is not None
        if feature.kind == CATEGORY:
            odd = (column == UNKNOWN) & feature.knows_all_labels
            what = "a category that the model does not know"
        else:  # A number far from all that the model has seen is most often in another unit.
            odd = feature.profile.is_far(column)
            what = f"a number over {feature.profile.reach} standard deviations from the training rows' mean"
        if odd.any():
            cell, row = table.frame[name].iloc[odd.argmax()], table.frame.index[odd.argmax()]
            yield f"In {quoted(name)}, {rows_have(odd.sum())} {what}, such as {quoted(cell)} in row {row}."
        if not feature.profile.gaps and (empty := np.isnan(column)).any():
            gaps[name] = empty
    if gaps:
        rows = np.flatnonzero(np.any(list(gaps.values()), axis=0))
        yield (
            f"In {some_names([name for name in table.frame if name in gaps])}, {rows_have(rows.size)} empty "
            f"cells, where the training rows had none. The first is row {table.frame.index[rows[0]]}."
        )
