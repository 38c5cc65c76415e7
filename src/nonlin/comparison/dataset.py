"""The data of an experiment: features, target and groups, with what was left out and why."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nonlin.comparison.tables import columns, limits
from nonlin.comparison.tables.cells import quoted
from nonlin.comparison.tables.columns import CATEGORY, DROP, NUMBER, Column, Interpreter
from nonlin.comparison.tables.layout import FEWEST_ROWS
from nonlin.comparison.tables.numbers import Cells, unusable_type
from nonlin.comparison.tables.table import Table, column_names, from_frame

CLASSIFICATION, REGRESSION = "classification", "regression"

_MOST_INFERRED_CLASSES = 20
_MOST_CLASSES = 1_000


@dataclass
class Dataset:
    features: NDArray[np.float64]  # Numbers and category codes, with NaN where missing.
    categorical: NDArray[np.bool_]
    y: NDArray[Any]  # Numbers, or class codes from 0.
    groups: NDArray[np.intp] | None
    task: str
    target: str
    columns: dict[str, str]
    kept_rows: NDArray[np.intp]  # Positions in the input.
    left_out: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    row_shape: tuple[int, ...] = (-1,)  # How a model gets one row.

    @property
    def classes(self) -> int:
        return int(self.y.max()) + 1 if self.task == CLASSIFICATION else 0


def from_table(
    table: Table,
    target: str,
    *,
    group: str | None = None,
    task: str | None = None,
    kinds: Mapping[str, str] | None = None,
    decimal: str | None = None,
    keep_order: bool = False,
) -> Dataset:
    """`target`, `group` and the keys of `kinds` are the table's own names for its columns."""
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
    interpreter = Interpreter(raw.values(), table.separator, decimal)

    answer = _read_target(interpreter, raw.pop(target), task, kinds.get(target))
    kept = np.flatnonzero(~np.isnan(answer.values))
    notes = [*table.notes, answer.note]
    if lacking := len(answer.values) - len(kept):
        notes.append(f"Left out {lacking:,} row{'s' * (lacking > 1)} with no value for {quoted(target)}.")
    if len(kept) < FEWEST_ROWS:
        raise ValueError(f"too few rows: {len(kept)} have a target, and a comparison needs {FEWEST_ROWS}")
    task, y = _task_and_target(answer._replace(values=answer.values[kept]), target, task)
    if task == CLASSIFICATION and (rare := np.sum(np.bincount(y) < 5)):
        notes.append(f"{rare} of the classes ha{'s' if rare == 1 else 've'} fewer than 5 rows.")
    groups = None if group is None else _groups(raw.pop(group), kept)

    used = {}
    for name, column in raw.items():
        found = _feature(interpreter, column, kinds.get(name), kept)
        if isinstance(found, str):
            left_out[name] = found
        else:
            used[name] = found
            notes.append(found.note)
    if not used:
        reasons = ", ".join(f"{quoted(name)}: {why}" for name, why in list(left_out.items())[:6])
        raise ValueError(f"no column is left to learn from{f' ({reasons})' if reasons else ''}")
    widths = (min(len(c.levels), limits.MOST_LEVELS) if c.kind == CATEGORY else 1 for c in used.values())
    limits.check_encoded(len(kept), sum(widths))
    # Ordering by content makes the result independent of the columns' order and names.
    ordered = list(used.values()) if keep_order else sorted(used.values(), key=lambda c: c.values.tobytes())
    return Dataset(
        np.column_stack([column.values for column in ordered]),
        np.array([column.kind == CATEGORY for column in ordered]),
        y,
        groups,
        task,
        target,
        {name: column.kind for name, column in used.items()},
        kept,
        left_out,
        [note for note in notes if note],
    )


def from_arrays(
    X: Any, y: Any, groups: Any, task: str | None, kinds: Mapping[str, str] | None, own_model: bool
) -> Dataset:
    """A user's own model gets a plain array's columns as they are: all of them, in order and shape."""
    if hasattr(X, "toarray"):
        limits.check_shape(*X.shape)
        X = X.toarray()
    named = hasattr(X, "columns")
    if named and not isinstance(X, pd.DataFrame):
        X = pd.DataFrame({name: np.asarray(X[name]) for name in getattr(X, "column_names", X.columns)})
    if not named:
        X = np.asarray(X, dtype=object if isinstance(X, list) else None)
        if X.ndim < 2:
            raise ValueError(f"X must have rows and columns, but its shape is {X.shape}")
    shape = X.shape
    limits.check_shape(shape[0], int(np.prod(shape[1:])))
    frame = X if named else pd.DataFrame(X.reshape(len(X), int(np.prod(shape[1:])))).infer_objects()
    table = from_frame(frame, named)
    chosen = {table.find(name, "kind"): kind for name, kind in (kinds or {}).items()}
    if not named:
        # An array's maker has chosen its columns, so one that counts upwards is not an identifier.
        numeric = table.frame.select_dtypes(["number", "bool"])
        chosen = {name: NUMBER for name in numeric if own_model or numeric[name].nunique() > 1} | chosen
        table.frame = table.frame.astype(dict.fromkeys(numeric, float))
    target = _attach(table, y, "y")
    group = None if groups is None else _attach(table, groups, "groups")
    data = from_table(table, target, group=group, task=task, kinds=chosen, keep_order=own_model)
    if own_model and len(shape) > 2:
        data.row_shape = tuple(shape[1:])
    return data


def _attach(table: Table, values: Any, role: str) -> str:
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


def _read_target(interpreter: Interpreter, column: Cells, task: str | None, kind: str | None) -> Column:
    if task is None and columns.holds_dates(column):
        raise ValueError(f"the target {quoted(column.name)} holds dates, not classes or numbers")
    return interpreter.read(column, NUMBER if task == REGRESSION else kind)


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


def _feature(interpreter: Interpreter, raw: Cells, kind: str | None, kept: NDArray[np.intp]) -> Column | str:
    """The column, or the reason to leave it out."""
    if kind is None and columns.holds_dates(raw):
        return "dates"
    if kind is None and columns.is_named_identifier(raw):
        return "identifier"
    column = interpreter.read(raw, kind)
    column = column._replace(values=column.values[kept])
    if kind is not None:
        return column
    if len(column.levels) == 1:
        column = column._replace(kind=CATEGORY, labels=column.labels or ("",))
    return columns.why_unvarying(column) or columns.why_unlearnable(raw.name, column) or column
