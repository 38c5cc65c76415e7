"""Named columns of cells that nothing has interpreted yet."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from nonlin.comparison.tables import cells, limits
from nonlin.function.parameters import nearest


@dataclass
class Table:
    """The frame's index holds the row numbers that messages give."""

    frame: pd.DataFrame
    notes: list[str] = field(default_factory=list)
    separator: str | None = None  # A text file's separator, which hints at its decimal mark.
    named: bool = True  # Whether it came with names for its columns.
    from_cells: bool = False  # Whether it was found among the rows of a text file or a sheet.

    @property
    def from_workbook(self) -> bool:
        return self.from_cells and self.separator is None

    def listing(self) -> str:
        return some_names(self.frame.columns)

    def find(self, wanted: str | int, role: str) -> str:
        """The column with this name, or else at this position, counted from 1."""
        names: list[str] = list(self.frame.columns)
        wanted = str(wanted).strip()
        alike = [name for name in names if cells.folded(name) == cells.folded(wanted)]
        matches = [wanted] if wanted in names else alike
        if len(matches) > 1 or (matches and f"{matches[0]} (2)" in names):
            raise ValueError(f"several columns are named {wanted!r}: give the {role} as a position, from 1")
        if matches:
            return matches[0]
        if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
            return names[int(wanted) - 1]
        if names == column_names([None] * len(names)):
            raise ValueError(
                f"the table has no header, so give the {role} as a position from 1 to {len(names)}, "
                f"not {wanted!r}"
            )
        hint = nearest(wanted, names) or f"; the columns are {self.listing()}"
        raise ValueError(f"there is no column {wanted!r} for the {role}{hint}")


def some_names(names: Sequence[str]) -> str:
    """The first dozen, for a message."""
    return ", ".join(map(cells.quoted, names[:12])) + (", ..." if len(names) > 12 else "")


def column_names(header: Iterable[Any]) -> list[str]:
    """A different name for each column."""
    names: dict[str, None] = {}
    for position, cell in enumerate(header, 1):
        name = (
            f"column {position}" if cells.is_blank(cell) else unicodedata.normalize("NFC", str(cell)).strip()
        )
        unique, copy = name, 1
        while unique in names:
            copy += 1
            unique = f"{name} ({copy})"
        names[unique] = None
    return list(names)


def from_frame(frame: pd.DataFrame, named: bool = True) -> Table:
    names = column_names(frame.columns if named else [None] * frame.shape[1])
    return Table(frame.set_axis(names, axis=1).set_axis(pd.RangeIndex(1, len(frame) + 1)), named=named)


def as_table(X: Any, role: str = "X") -> Table:
    """From any library's data frame, a dense or sparse matrix, or a list of rows or of dictionaries."""
    if hasattr(X, "toarray"):
        limits.check_shape(*X.shape)
        X = X.toarray()
    if isinstance(X, list) and X and isinstance(X[0], dict):
        X = pd.DataFrame(X)
    if hasattr(X, "columns"):
        if not isinstance(X, pd.DataFrame):
            X = pd.DataFrame({name: np.asarray(X[name]) for name in getattr(X, "column_names", X.columns)})
        limits.check_shape(*X.shape)
        return from_frame(X)
    X = np.asarray(X, dtype=object if isinstance(X, list) else None)
    if X.ndim != 2:
        raise ValueError(f"{role} must have rows and columns, but its shape is {X.shape}")
    limits.check_shape(*X.shape)
    table = from_frame(pd.DataFrame(X).infer_objects(), named=False)
    # These types are kept, since they tell how many of a label's digits a cell can have.
    numeric = table.frame.select_dtypes(["number", "bool"]).dtypes
    others = [name for name, dtype in numeric.items() if dtype not in (np.int64, np.float32, np.float16)]
    table.frame = table.frame.astype(dict.fromkeys(others, float))
    return table
