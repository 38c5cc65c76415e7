"""From a file to a Table. Libraries get an open local file, never a name that they might fetch."""

import contextlib
import csv
import io
import itertools
import os
import pickle
import re
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from nonlin.comparison.tables import cells, layout, limits
from nonlin.comparison.tables.decoding import decoded
from nonlin.comparison.tables.layout import Request, Row
from nonlin.comparison.tables.table import Table, from_frame

BUNDLED = {"digits": "digit"}  # Each bundled table, and its column to predict.

_SEPARATORS = "\t;|,"  # A tie goes to the earlier, since commas also occur within numbers.
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_OTHER_FORMATS = (".numbers", ".json", ".jsonl", ".gz", ".zip", ".pdf", ".npy")


def is_bundled(source: str) -> bool:
    return source in BUNDLED and not Path(source).is_file()


def read(source: str, request: Request, sheet: str | None = None) -> Table:
    if is_bundled(source):
        return _digits()
    if re.match(r"[a-z][a-z0-9+.-]+://", source, re.IGNORECASE):
        raise ValueError("nonlin reads local files only: download the table, then give its path")
    path = Path(os.path.expanduser(source))
    if not path.is_file():
        raise ValueError(f"{source!r} is not a file" if path.exists() else f"there is no file {source!r}")
    suffix = path.suffix.lower()
    if suffix in _OTHER_FORMATS:
        raise ValueError(f"nonlin cannot read {suffix} files: save the table as CSV, TSV, Parquet or xlsx")
    if not path.stat().st_size:
        raise ValueError("the file is empty")
    limits.check_bytes(path.stat().st_size)
    if suffix in _WORKBOOKS:
        return _workbook(path, request, sheet)
    if sheet is not None:
        raise ValueError("--sheet applies to workbooks only")
    return _parquet(path) if suffix in (".parquet", ".pq") else _delimited(path, request)


def _digits() -> Table:
    from sklearn.datasets import load_digits

    return from_frame(load_digits(as_frame=True).frame.rename(columns={"target": BUNDLED["digits"]}))


def _collected(rows: Iterable[Row], keep_empty: bool = False) -> list[Row]:
    """By default, the rows that are not empty. Reading stops with an error as soon as they pass a limit."""
    kept: list[Row] = []
    widest = 0
    for row in rows:
        if keep_empty or not all(map(cells.is_blank, row.cells)):
            kept.append(row)
            if len(row.cells) > widest or len(kept) % 1024 == 0:
                widest = max(widest, len(row.cells))
                limits.check_shape(len(kept) - layout.MOST_ROWS_ABOVE, widest)
    return kept


def _delimited(path: Path, request: Request) -> Table:
    import charset_normalizer

    readings = charset_normalizer.from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1)
    # Other text is almost never valid UTF-8 by chance, yet the library may rank a garbled reading first.
    text = min(readings, key=lambda reading: "utf_8" not in reading.could_be_from_charset, default=None)
    if text is None:
        raise ValueError("the file is not text in UTF-8, UTF-16 or Windows-1252: save it as CSV in UTF-8")
    csv.field_size_limit(limits.MOST_BYTES)  # By default, a long text in one cell is an error.
    content = str(text).removeprefix("\N{BYTE ORDER MARK}")
    separator = max(_SEPARATORS, key=lambda candidate: _regular_rows(content[:500_000], candidate))
    table = layout.arrange(_collected(_records(content, separator), request.new_rows), request, padded=False)
    table.separator = separator
    return table


def _regular_rows(start: str, separator: str) -> int:
    """How many of the first rows this separator splits into one number of fields."""
    lines = itertools.islice(io.StringIO(start, newline=None), 200)
    widths: Counter[int] = Counter()
    with contextlib.suppress(csv.Error):  # If this separator wins, reading with it reports the row.
        widths.update(len(row) for row in csv.reader(lines, delimiter=separator, skipinitialspace=True))
    return max((count for width, count in widths.items() if width > 1), default=0)


def _records(content: str, separator: str) -> Iterator[Row]:
    lines = io.StringIO(content, newline=None)
    reader = csv.reader(map(_without_padding, lines), delimiter=separator, skipinitialspace=True, strict=True)
    number = 1
    try:
        for fields in reader:
            yield Row(number, fields)
            number = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"row {number} is not valid CSV, probably for a stray quote mark ({error})"
        ) from None


def _without_padding(line: str) -> str:
    return line.rstrip(" \n") + "\n"


def _parquet(path: Path) -> Table:
    import pyarrow.ipc
    import pyarrow.parquet

    try:
        with path.open("rb") as file:
            metadata = pyarrow.parquet.read_metadata(file)
    except (pyarrow.ArrowException, OSError) as error:
        raise ValueError(f"the file is not readable as Parquet: {error}") from None
    limits.check_shape(metadata.num_rows, len(metadata.schema.to_arrow_schema()))
    with decoded("parquet", path) as stream:
        stored = pyarrow.ipc.open_stream(stream).read_all()
    # Converting the columns one by one keeps a type that pandas lacks from stopping the others.
    columns = [_series(column).rename(name) for name, column in _index_first(stored)]
    return from_frame(pd.concat(columns, axis=1) if columns else pd.DataFrame())


def _index_first(stored: Any) -> list[tuple[str, Any]]:
    """An Arrow table's named columns. If pandas saved it, a named index comes first and any other goes."""
    import pyarrow

    columns = list(zip(stored.column_names, stored.columns, strict=True))
    index = (stored.schema.pandas_metadata or {}).get("index_columns", [])
    first = [
        (level["name"], pyarrow.array(range(level["start"], level["stop"], level["step"])[: len(stored)]))
        if isinstance(level, dict)
        else (level, stored[level])
        for level in index
        if (level["name"] if isinstance(level, dict) else level in stored.column_names)
    ]
    named = [(name, column) for name, column in first if not str(name).startswith("__index_level_")]
    return named + [(name, column) for name, column in columns if name not in index]


def _series(column: Any) -> pd.Series:
    import pyarrow

    try:
        column.validate(full=True)
        if not pyarrow.types.is_nested(column.type):
            return column.to_pandas()
    except (pyarrow.ArrowException, ValueError, OverflowError, KeyError):  # KeyError: an unknown time zone.
        pass
    return pd.Series([cells.Unreadable(str(column.type))] * len(column))


def _workbook(path: Path, request: Request, wanted: str | None) -> Table:
    sheets = _sheets(path, wanted)
    # A sheet of notes may mention the target too, but is not the length of a table.
    fewest = 0 if request.new_rows else layout.FEWEST_ROWS
    tables = {name: rows for name, rows in sheets.items() if len(rows) > fewest} or sheets
    fitting = [name for name, rows in tables.items() if layout.mentions(rows, request.column)] or list(tables)
    if len(fitting) > 1:
        raise ValueError(f"the sheets {', '.join(map(cells.quoted, fitting))} all fit: choose with --sheet")
    rows = sheets[fitting[0]] if fitting else []
    if request.new_rows and rows:  # The empty rows among them were never decoded.
        by_number = {row.number: row for row in rows}
        rows = _collected(
            (by_number.get(n, Row(n, ())) for n in range(rows[0].number, rows[-1].number + 1)), True
        )
    table = layout.arrange(rows, request, padded=True)
    if len(sheets) > 1:
        table.notes.insert(0, f"Read the sheet {cells.quoted(fitting[0])}.")
    return table


def _sheets(path: Path, wanted: str | None) -> dict[str, list[Row]]:
    """The rows of the wanted sheet, or of each visible sheet that has any."""
    with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:  # An xls file is no zip.
        limits.check_bytes(sum(part.file_size for part in archive.infolist()), "the unpacked file")
    most_cells = limits.MOST_CELLS + layout.MOST_ROWS_ABOVE * limits.MOST_COLUMNS
    with decoded("workbook", path, str(most_cells), *([wanted] if wanted else [])) as stream:
        found = pickle.load(stream)
    if found is None:
        raise ValueError(f"the sheets are over the limit of {limits.MOST_CELLS:,} cells: use a sample")
    names, sheets = found
    if wanted and wanted not in names:
        raise ValueError(f"there is no sheet {wanted!r}, only {', '.join(map(cells.quoted, names))}")
    return {name: rows for name in sheets if (rows := _collected(itertools.starmap(Row, sheets[name])))}
