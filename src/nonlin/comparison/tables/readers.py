"""From a file to a Table. Libraries get an open local file, never a name that they might fetch."""

import contextlib
import csv
import io
import itertools
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import pandas as pd

from nonlin.comparison.tables import cells, layout, limits
from nonlin.comparison.tables.layout import Row
from nonlin.comparison.tables.table import Table, from_frame

BUNDLED = {"digits": "digit"}  # With the column to predict.

_SEPARATORS = "\t;|,"  # A tie goes to the earlier, since commas also occur within numbers.
_OTHER_FORMATS = (".xls", ".xlsb", ".ods", ".numbers", ".json", ".jsonl", ".gz", ".zip", ".pdf", ".npy")


def is_bundled(source: str) -> bool:
    return source in BUNDLED and not Path(source).is_file()


def read(source: str, target: str, *, header: bool | None = None, sheet: str | None = None) -> Table:
    """`target` helps to find the header and the sheet. `header` settles whether there is one."""
    if is_bundled(source):
        return _digits()
    if re.match(r"[a-z][a-z0-9+.-]+://", source, re.IGNORECASE):
        raise ValueError("nonlin reads local files only: download the table, then give its path")
    path = Path(source).expanduser()
    if not path.is_file():
        raise ValueError(f"{source!r} is not a file" if path.exists() else f"there is no file {source!r}")
    suffix = path.suffix.lower()
    if suffix in _OTHER_FORMATS:
        raise ValueError(f"nonlin cannot read {suffix} files: save the table as CSV, TSV, Parquet or xlsx")
    if not path.stat().st_size:
        raise ValueError("the file is empty")
    limits.check_bytes(path.stat().st_size)
    with path.open("rb") as file:
        if suffix in (".xlsx", ".xlsm"):
            return _workbook(file, target, header, sheet)
        if sheet is not None:
            raise ValueError("--sheet applies to xlsx files only")
        return _parquet(file) if suffix in (".parquet", ".pq") else _delimited(file, target, header)


def _digits() -> Table:
    from sklearn.datasets import load_digits

    return from_frame(load_digits(as_frame=True).frame.rename(columns={"target": BUNDLED["digits"]}))


def _collected(rows: Iterable[Row]) -> list[Row]:
    """The rows that hold anything, given up on as soon as they are too many."""
    kept: list[Row] = []
    widest = 0
    for row in rows:
        if not all(map(cells.is_blank, row.cells)):
            kept.append(row)
            if len(row.cells) > widest or len(kept) % 1024 == 0:
                widest = max(widest, len(row.cells))
                limits.check_shape(len(kept) - layout.MOST_ROWS_ABOVE, widest)
    return kept


def _delimited(file: BinaryIO, target: str, header: bool | None) -> Table:
    import charset_normalizer

    decoded = charset_normalizer.from_fp(file, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best()
    if decoded is None:
        raise ValueError("the file is not text in UTF-8, UTF-16 or Windows-1252: save it as CSV in UTF-8")
    content = str(decoded).removeprefix("\N{BYTE ORDER MARK}")
    separator = max(_SEPARATORS, key=lambda candidate: _regular_rows(content[:500_000], candidate))
    table = layout.arrange(_collected(_records(content, separator)), target, header, padded=False)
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


def _parquet(file: BinaryIO) -> Table:
    import pyarrow
    import pyarrow.parquet

    try:
        stored = pyarrow.parquet.ParquetFile(file)
        limits.check_shape(stored.metadata.num_rows, stored.metadata.num_columns)
        frame: pd.DataFrame = stored.read().to_pandas()
    except (pyarrow.ArrowException, OSError) as error:
        raise ValueError(f"the file is not readable as Parquet: {error}") from None
    return from_frame(frame.reset_index(allow_duplicates=True) if any(frame.index.names) else frame)


def _workbook(file: BinaryIO, target: str, header: bool | None, wanted: str | None) -> Table:
    try:
        limits.check_bytes(
            sum(part.file_size for part in zipfile.ZipFile(file).infolist()), "the unpacked file"
        )
        with warnings.catch_warnings(action="ignore"):  # They are about styles and extensions.
            sheets = _sheets(file, wanted)
    except (zipfile.BadZipFile, KeyError, SyntaxError, OSError) as error:
        raise ValueError(f"the file is not readable as xlsx, or has a password: {error}") from None
    # A sheet of notes may mention the target too, but is not the length of a table.
    tables = {name: rows for name, rows in sheets.items() if len(rows) > layout.FEWEST_ROWS} or sheets
    fitting = [name for name, rows in tables.items() if layout.mentions(rows, target)] or list(tables)
    if len(fitting) > 1:
        raise ValueError(f"the sheets {', '.join(map(cells.quoted, fitting))} all fit: choose with --sheet")
    table = layout.arrange(sheets[fitting[0]] if fitting else [], target, header, padded=True)
    if len(sheets) > 1:
        table.notes.insert(0, f"Read the sheet {cells.quoted(fitting[0])}.")
    return table


def _sheets(file: BinaryIO, wanted: str | None) -> dict[str, list[Row]]:
    import openpyxl

    book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
    if wanted is not None and wanted not in book.sheetnames:
        raise ValueError(
            f"there is no sheet {wanted!r}, only {', '.join(map(cells.quoted, book.sheetnames))}"
        )
    sheets = {}
    for sheet in book.worksheets:
        if sheet.title == wanted or (wanted is None and sheet.sheet_state == "visible"):
            sheet.reset_dimensions()  # Some programs record them wrongly.
            rows = _collected(itertools.starmap(Row, enumerate(sheet.iter_rows(values_only=True), 1)))
            if rows:
                sheets[sheet.title] = rows
    return sheets
