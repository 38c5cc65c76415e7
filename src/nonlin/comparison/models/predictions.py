"""New rows with their predictions, as a table that is safe to open in a spreadsheet."""

import csv
import io
import math
import re
from typing import IO, Any

import numpy as np
import pandas as pd

from nonlin.comparison.models.predictor import Predictor
from nonlin.comparison.schema import counted_rows
from nonlin.comparison.tables.cells import quoted
from nonlin.comparison.tables.columns import NUMBER
from nonlin.comparison.tables.table import Table, column_names

_FAR = 10  # Standard deviations from the training rows' mean, past which a number gets a remark.
# Spreadsheets start a formula at these signs, or at their full-width forms, and also after white space.
_FORMULA = re.compile(r"[\t\r\n]|\s*[-+=@\uff0d\uff0b\uff1d\uff20]")
_NUMBER = re.compile(r"[-+]?[\d.,]*(?:\d[eE][-+]?\d+)?%?", re.ASCII)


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
    return rows, [*table.notes, *notes, *_far_out(model, table, features)]


def _far_out(model: Predictor, table: Table, features: Any) -> list[str]:
    """A number far from all that the model has seen is most often in another unit."""
    columns, scaling = model.encoding.schema.features, model.encoding.preparation.numbers
    numeric = [index for index, column in enumerate(columns) if column.kind == NUMBER]
    far = np.abs(features[:, numeric] - scaling.centres) > _FAR * np.array(scaling.spreads)
    return [
        f"In {quoted(columns[index].name)}, {counted_rows(flags.sum())} a number over {_FAR} standard "
        f"deviations from the training rows' mean. The first is row {table.frame.index[flags.argmax()]}."
        for index, flags in zip(numeric, far.T, strict=True)
        if flags.any()
    ]


def write(rows: pd.DataFrame, file: IO[bytes], separator: str = ",", for_terminal: bool = False) -> None:
    def cell(value: Any) -> str:
        text = "" if value is None or value is pd.NA or value is pd.NaT or value != value else str(value)
        if for_terminal:
            text = "".join(c if c.isprintable() else " " for c in text)
        return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text

    text = io.TextIOWrapper(file, "utf-8", errors="backslashreplace", newline="")
    try:
        # With both characters in the line's end, the writer quotes a cell that holds either.
        writer = csv.writer(text, delimiter=separator, lineterminator="\r\n")
        writer.writerow(map(cell, rows.columns))
        writer.writerows(zip(*(map(cell, column.array) for _, column in rows.items()), strict=True))
    finally:
        text.detach()  # It flushes, and leaves the file open.
