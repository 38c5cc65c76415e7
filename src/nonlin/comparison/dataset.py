"""The data of an experiment: features, target and groups, with what was left out and why."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nonlin.comparison.images import Images, are_images
from nonlin.comparison.leaks import identifiers
from nonlin.comparison.leaks.codes import Codes
from nonlin.comparison.leaks.copies import find_copies
from nonlin.comparison.leaks.identifiers import Identifier
from nonlin.comparison.phrases import counted
from nonlin.comparison.schema import Feature, Label, Schema
from nonlin.comparison.tables import cells, columns, limits
from nonlin.comparison.tables.cells import quoted
from nonlin.comparison.tables.columns import CATEGORY, DROP, NUMBER, Column, ColumnReader
from nonlin.comparison.tables.layout import FEWEST_ROWS
from nonlin.comparison.tables.numbers import Cells, unusable_type
from nonlin.comparison.tables.table import Table, as_table, column_names, from_frame

CLASSIFICATION, REGRESSION = "classification", "regression"

_MOST_INFERRED_CLASSES = 20
_MOST_CLASSES = 1_000
_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,14}")


@dataclass
class Dataset:
    features: NDArray[np.float64] | Images  # A table has numbers and category codes, with NaN where missing.
    y: NDArray[Any]  # Numbers, or class codes from 0.
    groups: NDArray[np.intp] | None
    task: str
    schema: Schema
    columns: dict[str, str]
    kept_rows: NDArray[np.intp]  # Positions in the input.
    left_out: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    test_rows: int = 0  # How many rows at the end are a fixed test set.
    # What may tie rows together or order them. These leave out a fixed test set.
    copies: Codes | None = None
    identifiers: list[Identifier] = field(default_factory=list)
    dates: list[Cells] = field(default_factory=list)

    @property
    def target(self) -> str:
        return self.schema.target.name

    @property
    def classes(self) -> int:
        return len(self.schema.classes)

    @property
    def categorical(self) -> NDArray[np.bool_]:
        return np.array([feature.kind == CATEGORY for feature in self.schema.features], bool)

    @property
    def blanked(self) -> NDArray[np.bool_]:
        """Which features were left out, and only keep a place in the input of a user's own model."""
        return np.array([feature.name in self.left_out for feature in self.schema.features], bool)

    @property
    def rows(self) -> int:
        """How many there are, besides a fixed test set."""
        return len(self.y) - self.test_rows


def from_table(
    table: Table,
    target: str,
    *,
    group: str | None = None,
    task: str | None = None,
    kinds: Mapping[str, str] | None = None,
    decimal: str | None = None,
    keep_order: bool = False,
    blanked: Collection[str] = (),
    images: Images | None = None,
) -> Dataset:
    """`target`, `group` and the keys of `kinds` are the table's own names for its columns.

    With `images`, those are the features, and the table has only their targets and groups.
    The `blanked` columns are left out, but keep their places among the features.
    """
    kinds = dict(kinds or {})
    if task not in (None, CLASSIFICATION, REGRESSION):
        raise ValueError(f"the task must be {CLASSIFICATION!r} or {REGRESSION!r}, not {task!r}")
    if unknown := set(kinds.values()) - {NUMBER, CATEGORY, DROP}:
        raise ValueError(f"a column's kind is {NUMBER!r}, {CATEGORY!r} or {DROP!r}, not {unknown.pop()!r}")
    if group == target or kinds.get(target) == DROP:
        raise ValueError(f"{quoted(target)} is the target, so it cannot be the group or be dropped")
    limits.check_shape(*table.frame.shape)
    left_out = {name: "as asked" for name, kind in kinds.items() if kind == DROP and name != group}
    for name in table.frame:
        if name not in left_out and (type_name := unusable_type(table.frame[name])):
            if name in (target, group, *kinds):
                raise ValueError(
                    f"column {quoted(name)} has the type {type_name}, which is not numbers or labels"
                )
            left_out[name] = "unsupported type"
    raw = {name: Cells(table.frame[name]) for name in table.frame if name not in left_out}
    reader = ColumnReader(raw.values(), table.separator, decimal)

    raw_target = raw.pop(target)
    answer = _read_target(reader, raw_target, task, kinds.get(target))
    kept = np.flatnonzero(~np.isnan(answer.values))
    notes = [*table.notes, answer.note]
    if lacking := len(answer.values) - len(kept):
        notes.append(f"Left out {counted(lacking, 'row')} with no value for {quoted(target)}.")
    if len(kept) < FEWEST_ROWS:
        raise ValueError(f"too few rows: {len(kept)} have a target, and a comparison needs {FEWEST_ROWS}")
    task, y = _task_and_target(answer._replace(values=answer.values[kept]), target, task)
    if task == CLASSIFICATION and (rare := np.sum(np.bincount(y) < 5)):
        notes.append(f"{rare} of the classes ha{'s' if rare == 1 else 've'} fewer than 5 rows.")
    groups = None if group is None else _groups(raw.pop(group), kept)

    used = {}
    for name, column in raw.items():
        found = _feature(reader, column, kinds.get(name), kept)
        if isinstance(found, str):
            left_out[name] = found
        else:
            used[name] = found
            notes.append(found.note)
    for name in identifiers.row_numbers(used, list(table.frame.columns)) if table.named else ():
        if name not in kinds:
            left_out[name] = "identifier"
            del used[name]
    left_out |= dict.fromkeys(blanked, "identifier")
    informative = {name: column for name, column in used.items() if name not in blanked}
    notes.append(identifiers.on_sorted_columns(informative, y, task == CLASSIFICATION))
    if not used and images is None:
        reasons = ", ".join(f"{quoted(name)}: {why}" for name, why in list(left_out.items())[:6])
        raise ValueError(f"no column is left to learn from{f' ({reasons})' if reasons else ''}")
    widths = (min(len(c.levels), limits.MOST_LEVELS) if c.kind == CATEGORY else 1 for c in used.values())
    limits.check_encoded(len(kept), sum(widths))
    # Ordering by content makes the result independent of the columns' order and names.
    ordered = list(used) if keep_order else sorted(used, key=lambda name: used[name].values.tobytes())
    classes = _classes(raw_target, kept, y, table.from_cells) if task == CLASSIFICATION else []
    as_read = answer._replace(kind=CATEGORY, labels=tuple(map(cells.text, classes))) if classes else answer
    schema = Schema(
        [_as_feature(name, used[name]) for name in ordered],
        _as_feature(target, as_read),
        classes,
        list(table.frame.columns),
        table.named,
        group,
        table.separator,
        None if images is None else images.shape[1:],
    )
    features = (
        np.column_stack([np.zeros(len(kept)) if n in blanked else used[n].values for n in ordered])
        if images is None
        else replace(images, positions=kept)
    )
    # A column that was given a kind is a feature by the user's choice, unless it plainly identifies.
    suspects = [one for name, one in raw.items() if name not in kinds or identifiers.identifies(one)]
    repeating = (identifiers.repeating(one, kept, one.name in used) for one in suspects)
    return Dataset(
        features,
        y,
        groups,
        task,
        schema,
        {name: column.kind for name, column in informative.items()},
        kept,
        left_out,
        [note for note in notes if note],
        copies=find_copies(features, y),
        identifiers=[one for one in repeating if one],
        dates=[column for column in raw.values() if columns.holds_dates(column)],
    )


def _as_feature(name: str, column: Column) -> Feature:
    codes = {label: code for code, label in enumerate(column.labels)}
    return Feature(name, column.kind, codes, column.mark, column.unit, column.profile)


def _classes(column: Cells, kept: NDArray[np.intp], y: NDArray[Any], from_cells: bool) -> list[Label]:
    """Each class as it is most often written. In a file, classes that are all whole numbers are integers."""
    commonest = (np.bincount(column.codes[kept[y == code]]).argmax() for code in range(y.max() + 1))
    found = [column.distinct[index] for index in commonest]
    plain = [cell.item() if isinstance(cell, np.generic) else cell for cell in found]
    if from_cells and all(_WHOLE_NUMBER.fullmatch(cells.text(cell)) for cell in plain):
        return [int(cells.text(cell)) for cell in plain]
    as_given = bool | int | float if from_cells else Label
    return [cell if isinstance(cell, as_given) else cells.text(cell) for cell in plain]


def from_arrays(
    X: Any,
    y: Any,
    groups: Any,
    task: str | None,
    kinds: Mapping[str, str] | None,
    own_model: bool,
    channel_axis: int | None = 1,
) -> Dataset:
    """A user's own model gets a plain array's columns in their order, and all of them, but a counter as 0."""
    images = Images.of(X, channel_axis) if are_images(X) else None
    if images is not None and (kinds or isinstance(y, str) or isinstance(groups, str)):
        raise TypeError("images have no columns: give y and groups as arrays, and leave kinds out")
    table = as_table(X) if images is None else without_columns(len(images))
    header = list(table.frame.columns)  # New rows are like X, without the columns that are attached next.
    for level in _telling_levels(X):
        attach(table, level, "index")
    chosen = {table.find(name, "kind"): kind for name, kind in (kinds or {}).items()}
    counters = []
    if not table.named:
        # An array's maker has chosen its columns, so only an exact counter among others is an identifier.
        numeric = table.frame.select_dtypes("number")
        varying = [name for name in table.frame if name not in numeric or numeric[name].nunique() > 1]
        counters = [name for name in numeric if name not in chosen and identifiers.is_counter(numeric[name])]
        counters = counters if len(counters) < len(varying) else []
        wanted = [name for name in numeric if own_model or (name in varying and name not in counters)]
        chosen = dict.fromkeys(wanted, NUMBER) | chosen
    target = attach(table, y, "y")
    group = None if groups is None else attach(table, groups, "groups")
    data = from_table(
        table,
        target,
        group=group,
        task=task,
        kinds=chosen,
        keep_order=own_model,
        blanked=counters if own_model else (),
        images=images,
    )
    return replace(data, schema=replace(data.schema, header=header))


def _telling_levels(X: Any) -> list[pd.Series]:
    """The levels of a data frame's index that hold dates or a repeating id, as after `set_index`."""
    if not isinstance(X, pd.DataFrame):
        return []
    others = [level for level, name in enumerate(X.index.names) if name is None or name not in X.columns]
    indexes = (X.index.get_level_values(level) for level in others)
    levels = [(one.to_timestamp() if isinstance(one, pd.PeriodIndex) else one).to_series() for one in indexes]
    return [
        level
        for level in levels
        if columns.holds_dates(Cells(level.iloc[:200]))
        or (level.name and not level.is_unique and identifiers.identifies(Cells(level)))
    ]


def without_columns(rows: int) -> Table:
    return from_frame(pd.DataFrame(index=range(rows)), named=False)


def attach(table: Table, values: Any, role: str) -> str:
    """Add an argument of `compare` as a column, or find the column that it names."""
    if isinstance(values, str):
        return table.find(values, "target" if role == "y" else "group")
    shape, rows = tuple(np.shape(values)), len(table.frame)
    if shape not in ((rows,), (rows, 1)):
        raise ValueError(f"{role} must have one value for each of X's {rows} rows, but its shape is {shape}")
    given = values if isinstance(values, pd.Series | pd.DataFrame | list) else np.asarray(values)
    series = pd.DataFrame(given).iloc[:, 0].set_axis(table.frame.index)
    title = str(series.name or role)
    if title in table.frame and table.frame[title].equals(series):
        return title  # Left in X, it would give the answer away.
    name = column_names([*table.frame.columns, title])[-1]
    table.frame = pd.concat([table.frame, series.rename(name)], axis=1)
    return name


def _read_target(reader: ColumnReader, column: Cells, task: str | None, kind: str | None) -> Column:
    if task is None and columns.holds_dates(column):
        raise ValueError(f"the target {quoted(column.name)} holds dates, not classes or numbers")
    if kind is None and task != REGRESSION and columns.holds_numbered_classes(column, task is not None):
        kind = CATEGORY
    return reader.read(column, NUMBER if task == REGRESSION else kind)


def _task_and_target(answer: Column, name: str, task: str | None) -> tuple[str, NDArray[Any]]:
    levels, codes = np.unique(answer.values, return_inverse=True)
    if len(levels) == 1:
        only = answer.labels[int(levels[0])] if answer.labels else f"{levels[0]:g}"
        raise ValueError(
            f"the target {quoted(name)} has a single class or value, {quoted(only)}: nothing to learn"
        )
    few_whole = len(levels) <= min(_MOST_INFERRED_CLASSES, len(codes) / 5) and not np.any(levels % 1)
    if task is None:
        task = CLASSIFICATION if answer.kind == CATEGORY or few_whole or len(levels) == 2 else REGRESSION
    if task == REGRESSION:
        return task, answer.values
    if len(levels) > min(_MOST_CLASSES, len(codes) / 2):
        raise ValueError(
            f"the target {quoted(name)} has {len(levels):,} classes in {len(codes):,} rows: too many to learn"
        )
    return task, codes


def _groups(column: Cells, kept: NDArray[np.intp]) -> NDArray[np.intp]:
    codes = columns.categories(column).values[kept]
    if (gaps := kept[np.isnan(codes)]).size:
        raise ValueError(f"row {column.rows[gaps[0]]} has no value for the group {quoted(column.name)}")
    return codes.astype(np.intp)


def _feature(reader: ColumnReader, raw: Cells, kind: str | None, kept: NDArray[np.intp]) -> Column | str:
    """The column, or the reason to leave it out."""
    if kind is None and columns.holds_dates(raw):
        return "dates"
    if kind is None and identifiers.identifies(raw):
        return "identifier"
    column = reader.read(raw, kind)
    column = column._replace(values=column.values[kept])
    if kind is not None:
        return column
    if len(column.levels) == 1 and column.kind == NUMBER:
        # One number and gaps make a tick box, which is a category with a single code.
        codes = np.where(np.isnan(column.values), np.nan, 0.0)
        column = Column(CATEGORY, codes, (cells.text(float(column.levels[0])),))
    return columns.why_unvarying(column) or columns.why_unlearnable(raw.name, column) or column
