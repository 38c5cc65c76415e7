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


def arrange(rows: list[Row], target: str, header: bool | None, padded: bool) -> Table:
    """`padded` says that a short row just ends in empty cells, as in a spreadsheet."""
    if not rows:
        raise ValueError("the file is empty")
    if max(len(row.filled) for row in rows[: 2 * MOST_ROWS_ABOVE]) < 2:
        raise ValueError("the table has one column: separate columns by commas, semicolons or tabs")
    start, is_header = _top(rows, target, header)
    notes = [f"Skipped what is above row {rows[start].number}."] if start else []
    names = rows[start].cells if is_header else ()
    body = [row for row in rows[start + is_header :] if row.cells != names and not _is_comment(row)]
    if is_header and not padded and _has_row_names(body, len(names)):
        body = [Row(row.number, row.cells[1:]) for row in body]
        notes.append("Skipped the first cell of each row, which is a row name with no heading.")
    if is_header and len(body) > 1 and _holds_units(body):
        notes.append(f"Skipped row {body.pop(0).number}, which looks like units.")
    while len(body) > 1 and _is_footer(body):
        last = body.pop()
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
    frame = frame.loc[:, used[0] : used[-1]]
    return Table(frame.iloc[1:].set_axis(column_names(frame.iloc[0]), axis=1), notes)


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
        and not any((q.with_point or q.with_comma or 0) % 1 for q in map(cells.quantity, names) if q)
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


def _is_footer(body: list[Row]) -> bool:
    """Whether the last row is a remark or a summary, under a label that is not one of the data's."""
    *data, last = body
    position, label = next((i, cell) for i, cell in enumerate(last.cells) if not cells.is_blank(cell))
    remark = len(last.filled) == 1 and len(data[len(data) // 2].filled) > 2 and not cells.quantity(label)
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
