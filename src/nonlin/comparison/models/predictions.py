"""New rows with their predictions, as a table that is safe to open in a spreadsheet."""

import itertools
import math
import re
from typing import IO, Any

import pandas as pd

from nonlin.comparison.models.predictor import Predictor
from nonlin.comparison.phrases import printable
from nonlin.comparison.tables.table import Table, column_names

# Spreadsheets start a formula at these signs, or at their full-width forms, and also after white space.
_FORMULA = re.compile(r"[\t\r\n]|\s*[-+=@\uff0d\uff0b\uff1d\uff20]")
_NUMBER = re.compile(r"[-+]?[\d.,]*(?:\d[eE][-+]?\d+)?%?", re.ASCII)
_BREAKS = r",;\t\r\n"  # Where a spreadsheet may end a cell, whatever the file's own separator is.
_NEEDS_QUOTES = re.compile(f'["{_BREAKS}]')
_LATER_PART = re.compile(f"(?<=[{_BREAKS}])[^{_BREAKS}]+")


def annotated(model: Predictor, table: Table, decimal: str | None = None) -> tuple[pd.DataFrame, list[str]]:
    """The table with columns for the predictions, and remarks on how it was read."""
    features, notes = model.encoding.schema.read(table, decimal)
    added: dict[str, Any] = {"prediction": model.predict_features(features)}
    if (target := model.encoding.preparation.target) is None:
        by_class = model.predict_proba_features(features).T
        added |= {f"probability_{label}": one for label, one in zip(model.classes_, by_class, strict=True)}
    else:  # The network works in float32, so further digits would be noise.
        added["prediction"] = added["prediction"].round(6 - math.floor(math.log10(target.spreads[0])))
    names = column_names([*table.frame.columns, *added])
    rows = pd.concat([table.frame, pd.DataFrame(added, table.frame.index)], axis=1).set_axis(names, axis=1)
    return rows, [*table.notes, *notes]


def write(rows: pd.DataFrame, file: IO[bytes], separator: str = ",", for_terminal: bool = False) -> None:
    # The csv module cannot be told to quote a cell for a separator other than its own.
    for row in itertools.chain([rows.columns], zip(*(cells.array for _, cells in rows.items()), strict=True)):
        line = separator.join(_field(value, not place, for_terminal) for place, value in enumerate(row))
        file.write(f"{line}\r\n".encode(errors="backslashreplace"))
    file.flush()


def _field(value: Any, starts_line: bool, for_terminal: bool) -> str:
    text = "" if value is None or value is pd.NA or value is pd.NaT or value != value else str(value)
    if for_terminal:
        text = printable(text)
    if _is_formula(text):
        text = f"'{text}"
    if not _NEEDS_QUOTES.search(text):
        return text
    if not starts_line:  # To a spreadsheet that splits at another separator, quotes within a line are text.
        text = _LATER_PART.sub(lambda part: "'" * _is_formula(part[0].lstrip('"')) + part[0], text)
    return '"' + text.replace('"', '""') + '"'


def _is_formula(text: str) -> bool:
    return _FORMULA.match(text) is not None and _NUMBER.fullmatch(text.lstrip(" ")) is None
