"""Finds the header and the data among a file's rows."""

import itertools
import re
import statistics
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd

from nonlin.comparison.tables import cells, limits
from nonlin.comparison.tables.table import Table, column_names

MOST_ROWS_ABOVE = 50
FEWEST_ROWS = 20

_SUMMARY = re.compile(r"(grand )?(totals?|sum|mean|average|summe|gesamt) ?(\(.*\))?:?", re.IGNORECASE)


class Row(NamedTuple):
    number: int
    cells: Sequence[Any]

    @property
    def filled(self) -> list[Any]:
        return [cell for cell in self.cells if not cells.is_blank(cell)]

    def at(self, position: int) -> Any:
        return self.cells[position] if position < len(self.cells) else None

    def has(self, name: str) -> bool:
        return cells.folded(name) in map(cells.folded, self.cells)


def mentions(rows: list[Row], name: str) -> bool:
    return any(row.has(name) for row in rows[:MOST_ROWS_ABOVE])


class Request(NamedTuple):
    """What is known of a table before it is read."""

    column: str  # One that it has, by name or position, which helps to find the header and the sheet.
    header: bool | None = None
    # Rows for a trained model. There may be just one, and any of them may be nearly or wholly empty.
    new_rows: bool = False
    names: tuple[str, ...] = ()  # The columns that the model needs, if it knows them by name.


def arrange(rows: list[Row], request: Request, padded: bool) -> Table:
    """`padded` says that a short row just ends in empty cells, as in a spreadsheet."""
    filled = [row for row in rows if row.filled] if request.new_rows else rows
    if not filled:
        raise ValueError("the file is empty")
    if not request.new_rows and max(len(row.filled) for row in rows[: 2 * MOST_ROWS_ABOVE]) < 2:
        raise ValueError("the table has one column: separate columns by commas, semicolons or tabs")
    if request.new_rows:
        start, is_header = _top_of_new(filled, request)
    else:
        start, is_header = _top(rows, request.column, request.header)
    top = filled[start]
    notes = [f"Skipped what is above row {top.number}."] if start else []
    names = top.cells if is_header else ()
    first = top.number + is_header if start or is_header else 0
    body = _without_clutter([row for row in rows if row.number >= first], top, is_header, padded, notes)
    if is_header and not padded and _has_row_names(body, len(names)):
        body = [Row(row.number, row.cells[1:]) for row in body]
        notes.append("Skipped the first cell of each row, which is a row name with no heading.")
    if is_header and len(body) > 1 and _holds_units(body):
        notes.append(f"Skipped row {body.pop(0).number}, which looks like units.")
    while (
        len(body) > 1 and (end := _last_filled(body)) and _is_footer(body[: end + 1], request, Row(0, names))
    ):
        last, body = body[end], body[:end]
        notes.append(f"Skipped row {last.number}, below the data: {cells.quoted(last.filled[0])}.")
    if not body:
        raise ValueError("the table has a header but no rows")
    if not padded:
        _check_widths(body, Row(0, names))
    limits.check_shape(len(body), 0)
    lines = [names, *(row.cells for row in body)]
    by_position = dict(enumerate(itertools.zip_longest(*lines)))
    frame = pd.DataFrame(by_position, [0, *(row.number for row in body)], dtype=object)
    used = [position for position in frame if not all(map(cells.is_blank, frame[position]))]
    if not is_header:
        notes.append("The table has no header, so its columns are numbered from 1.")
    # Empty columns at the sides are margins. Those within count as positions.
    if is_header or not request.new_rows:  # In a few new rows, a real column may well be empty.
        frame = frame.loc[:, used[0] : used[-1]]
    frame = frame.iloc[1:].set_axis(column_names(frame.iloc[0]), axis=1)
    return Table(frame, notes, named=is_header, from_cells=True)


def _without_clutter(rows: list[Row], top: Row, is_header: bool, padded: bool, notes: list[str]) -> list[Row]:
    """Leaves out comments, repeats of the header and empty lines, and adds a note on the first two."""
    if len(top.cells) == 1:  # In a single column, an empty line is an empty cell, except at the end.
        rows = [Row(row.number, row.cells or [""]) for row in rows[: _last_filled(rows) + 1]]
    kept, skipped = [], []
    for row in rows:
        if (is_header and row.cells == top.cells) or (len(top.cells) > 1 and _is_comment(row)):
            skipped.append(row.number)
        elif padded or row.filled or len(row.cells) >= len(top.cells):
            kept.append(row)
    if skipped:
        listing = ", ".join(map(str, skipped[:5])) + (", ..." if len(skipped) > 5 else "")
        notes.append(
            f"Skipped comments or repeats of the header, in row{'s' * (len(skipped) > 1)} {listing}."
        )
    return kept


def _last_filled(rows: list[Row]) -> int:
    return next((index for index in reversed(range(len(rows))) if rows[index].filled), 0)


def _top_of_new(rows: list[Row], request: Request) -> tuple[int, bool]:
    """A few rows say little about their layout, but the model's names show where the header is."""
    wanted, top = set(map(cells.folded, request.names)), rows[:MOST_ROWS_ABOVE]
    found = [len(wanted.intersection(map(cells.folded, row.cells))) for row in top]
    if max(found) and request.header is not False:
        return found.index(max(found)), True
    # Without the names, a model that knows some takes its columns by position only if it is told to.
    header = True if wanted and request.header is None else request.header
    start, is_header = _top(rows, "1", header) if len(rows) > 1 else (0, bool(header))
    if is_header:
        return start, True
    return next((i for i, row in enumerate(top) if len(row.cells) > 1), 0), False


def _top(rows: list[Row], target: str, header: bool | None) -> tuple[int, bool]:
    """The position of the table's first row, and whether that row is a header."""
    top, sample = rows[:MOST_ROWS_ABOVE], rows[min(len(rows) // 2, MOST_ROWS_ABOVE) :][:60]
    usual = statistics.median_low(len(row.filled) for row in sample)
    numeric = _numeric_positions(sample)
    wide = [index for index, row in enumerate(top) if len(row.filled) > max(1, usual / 2)] or [0]
    balance = {
        index: _numbers_over_words([top[index].at(position) for position in numeric]) for index in wide
    }
    fullest = max(wide, key=lambda index: min(len(top[index].filled), usual))
    # Lines of export details can look like data, so data starts at three numeric rows in a row.
    data = next((i for i in wide if all(balance.get(j, -1) > 0 for j in (i, i + 1, i + 2))), len(top))
    wordy = [index for index in wide if index < data and balance[index] < 0]
    if header is False or len(rows) == 1:
        return wide[0], header is not False
    if not target.isdecimal() or int(target) > len(top[fullest].cells):
        named = [index for index in wide if index <= data and _names_a_column(top[index], target, sample)]
        if named:
            return max(named, key=lambda index: len(top[index].filled)), True
    if wordy:
        return max(wordy, key=lambda index: len(top[index].filled)), True
    first = [cells.text(cell) for cell in top[fullest].filled]
    counts_up = first == [str(position) for position in range(max(3, len(first)))]  # pandas's header.
    all_new = not numeric and all(_names_a_column(top[fullest], name, sample) for name in first)
    return (fullest, True) if header or counts_up or all_new else (wide[0], False)


def _numeric_positions(sample: list[Row]) -> list[int]:
    width = max(len(row.cells) for row in sample)
    return [i for i in range(width) if _numbers_over_words([row.at(i) for row in sample]) > 0]


def _has_row_names(body: list[Row], headings: int) -> bool:
    """Whether each row starts with a name of its own that the header has no cell for, as R writes tables."""
    if any(len(row.cells) != headings + 1 for row in body):
        return False
    names = {row.cells[0] for row in body}
    # Rows may instead end in a spare separator, or the header may have lost the name of a measurement.
    return (
        len(names) == len(body)
        and not all(cells.is_blank(row.cells[-1]) for row in body)
        and not any(map(cells.is_fraction, names))
    )


def _holds_units(body: list[Row]) -> bool:
    """Whether the first row has words above several columns of numbers, and no number itself."""
    above_numbers = [body[0].at(position) for position in _numeric_positions(body[1:60])]
    return not any(map(cells.quantity, body[0].cells)) and _numbers_over_words(above_numbers) <= -2


def _numbers_over_words(values: list[Any]) -> int:
    """How many more of the values are numbers than are words."""
    present = [value for value in values if not cells.is_missing(value)]
    return sum(1 if cells.quantity(value) else -1 for value in present)


def _names_a_column(row: Row, name: str, sample: list[Row]) -> bool:
    """Whether the row has this name above a column in which it is not a value."""
    wanted = cells.folded(name)
    return any(
        cells.folded(cell) == wanted
        and all(cells.folded(other.at(position)) != wanted for other in sample if other.cells != row.cells)
        for position, cell in enumerate(row.cells)
    )


def _is_comment(row: Row) -> bool:
    return len(row.cells) == 1 and str(row.cells[0]).startswith("#")


def _is_footer(body: list[Row], request: Request, header: Row) -> bool:
    """Whether the last row is a remark or a summary, under a label that is not one of the data's."""
    *data, last = body
    position, label = next((i, cell) for i, cell in enumerate(last.cells) if not cells.is_blank(cell))
    remark = len(last.filled) == 1 and len(data[len(data) // 2].filled) > 2 and not cells.quantity(label)
    if request.new_rows:
        # A row with a single cell may be one to predict for, so a remark must look like one.
        is_needed = cells.folded(header.at(position)) in map(cells.folded, request.names)
        is_sentence = len(cells.text(label).split()) > 2 or ":" in cells.text(label)
        remark = len(last.filled) == 1 < len(data[0].cells) and is_sentence and not cells.is_date(label)
        remark = remark and (not is_needed or all(cells.quantity(row.at(position)) for row in data[:1]))
    summary = _SUMMARY.fullmatch(cells.text(label)) is not None
    return (remark or summary) and all(row.at(position) != label for row in data)


def _check_widths(body: list[Row], header: Row) -> None:
    """Refuse a row with a separator too many or too few, which moves cells into other columns."""
    usual = Counter(len(row.cells) for row in body).most_common(1)[0][0]
    named = max((i + 1 for i, cell in enumerate(header.cells) if not cells.is_blank(cell)), default=usual)
    most = len(header.cells) or usual
    for row in body:
        if len(row.cells) < min(usual, named) or not all(map(cells.is_blank, row.cells[most:])):
            raise ValueError(
                f"row {row.number} has {len(row.cells)} cells where the table has {named} columns: "
                "look for a lost separator, or for one in a cell that has no quotes"
            )
