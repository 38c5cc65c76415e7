"""Decides what each column is: numbers, categories, or nothing to learn from."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Final, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nonlin.comparison.tables import cells, scale
from nonlin.comparison.tables.labels import sharing_a_number, usual_form, without_slips
from nonlin.comparison.tables.numbers import Cells, as_numbers
from nonlin.comparison.tables.profile import Profile

NUMBER: Final = "number"
CATEGORY: Final = "category"
DROP: Final = "drop"

FEW_LEVELS = 10  # A column with no more different values than this identifies nothing.
_SERIAL_HEADING = re.compile(r"(^|[\W_])(no\.?|nr\.?|number)$|^(index|row|#)$", re.IGNORECASE)
_DATE_HEADING = re.compile(r"(^|[\W_])date($|[\W_])", re.IGNORECASE)
_REMARKS_HEADING = re.compile(r"(comment|note|remark)s?", re.IGNORECASE)
_MOST_NUMBERED_LABELS = 30  # More different numbers than this are taken for measurements.


class Column(NamedTuple):
    """Numbers, or the codes of categories, with NaN where missing."""

    kind: Literal["number", "category"]
    values: NDArray[np.float64]
    labels: tuple[str, ...] = ()
    note: str = ""
    mark: Literal[".", ","] | None = None
    unit: str = ""

    @property
    def levels(self) -> NDArray[np.float64]:
        return np.unique(self.values[~np.isnan(self.values)])

    @property
    def profile(self) -> Profile:
        if self.kind == NUMBER:
            return Profile.of_numbers(self.values)
        return Profile(gaps=bool(np.isnan(self.values).any()))


class ColumnReader:
    """Reads the columns of one table, which share a decimal mark."""

    def __init__(self, columns: Iterable[Cells], separator: str | None, decimal: str | None) -> None:
        if decimal not in (None, ".", ","):
            raise ValueError(f"the decimal mark must be '.' or ',', not {decimal!r}")
        marks = {mark for column in columns for mark in column.decimal_marks()}
        self.separator, self.mark = separator, decimal or (marks.pop() if len(marks) == 1 else None)
        self.is_told = decimal is not None

    def read(self, column: Cells, kind: str | None = None) -> Column:
        if kind == NUMBER or (kind is None and not column.declared_category):
            found = as_numbers(column, self.mark, self.separator, required=kind == NUMBER)
            if found is not None:
                if not self.is_told:
                    scale.check_thousands(column, found.mark, proven=self.mark is not None)
                note = self._note_on_mark(column) or ("" if kind else _note_on_merging(column))
                return Column(NUMBER, found.values, note=note, mark=found.mark, unit=found.unit)
        return categories(column)

    def _note_on_mark(self, column: Cells) -> str:
        """For numbers typed as text in a sheet or data frame, where nothing shows the decimal mark."""
        readings = {index: quantity for index, quantity in column.quantities.items() if quantity}
        if self.mark or self.separator or not readings:
            return ""
        if any(
            None in quantity or quantity.with_point == quantity.with_comma for quantity in readings.values()
        ):
            return ""
        index, first = next(iter(readings.items()))
        cell = cells.quoted(column.distinct[index])
        return (
            f"In {cells.quoted(column.name)}, read {cell} as {first.with_point:g}, not {first.with_comma:g}."
        )


def _note_on_merging(column: Cells) -> str:
    if len(column.present) > _MOST_NUMBERED_LABELS or not (merged := sharing_a_number(column)):
        return ""
    spellings = " and ".join(map(cells.quoted, merged[0]))
    return f"In {cells.quoted(column.name)}, read {spellings} as one number: --category keeps them apart."


def holds_numbered_classes(column: Cells, classifies: bool) -> bool:
    """Whether a target's numbers are labels, as 1.1 and 1.10 are. `classifies` says that it has classes."""
    if not classifies and len(column.present) > _MOST_NUMBERED_LABELS:
        return False
    merged = sharing_a_number(column)
    if classifies or len(column.present) - sum(len(counts) - 1 for counts in merged) <= 2:
        return bool(merged)
    # A rare second spelling of a measurement is a slip.
    return any(10 * sorted(counts.values())[-2] >= max(counts.values()) for counts in merged)


def categories(column: Cells) -> Column:
    """Codes count up in order of appearance, so that a label's spelling changes no result."""
    spellings: dict[str, int] = defaultdict(int)
    written = {index: cells.text(column.distinct[index]) for index in column.present}
    first_form: dict[str, str] = {}
    for index, spelling in written.items():
        written[index] = spelling = first_form.setdefault(usual_form(spelling), spelling)
        spellings[spelling] += column.counts[index]
    commonest: dict[str, str] = {}
    meant = {}
    for spelling in sorted(spellings, key=spellings.__getitem__, reverse=True):
        usual = commonest.setdefault(without_slips(spelling), spelling)
        # Case can be the whole meaning of a short code, as in the genotypes AA, Aa and aa.
        is_slip = len(usual) > 2 or usual.lower() == "no" or 10 * spellings[spelling] < spellings[usual]
        meant[spelling] = usual if is_slip else spelling
    labels = tuple(dict.fromkeys(meant[spelling] for spelling in written.values()))
    code = {label: number for number, label in enumerate(labels)}
    codes = (code[meant[written[i]]] if i in written else np.nan for i in range(len(column.distinct)))
    slips = [
        f"{cells.quoted(slip)} as {cells.quoted(usual)}" for slip, usual in meant.items() if slip != usual
    ]
    note = f"In {cells.quoted(column.name)}, read {', '.join(slips[:3])}." if slips else ""
    return Column(CATEGORY, column.spread(codes, np.nan).astype(float), labels, note)


def holds_dates(column: Cells) -> bool:
    sample = [column.distinct[index] for index in column.present[:200]]
    is_date = _is_day_number if _DATE_HEADING.search(column.name) else cells.is_date
    return 2 * sum(map(is_date, sample)) > len(sample)


def _is_day_number(cell: object) -> bool:
    """Whether the cell is a date, or a spreadsheet's count of days (20,000 is in 1954)."""
    quantity = cells.quantity(cell)
    return 20_000 < (quantity.with_point or 0) < 60_000 if quantity else cells.is_date(cell)


def why_unvarying(column: Column) -> str | None:
    levels = len(column.levels)
    if not levels:
        return "empty"
    # A single value with many gaps is a tick box, and that does vary.
    return "constant" if levels == 1 and np.isnan(column.values).mean() < 0.05 else None


def why_unlearnable(name: str, column: Column) -> str | None:
    """Says "identifier" or "free text" if the column is one."""
    present = column.values[~np.isnan(column.values)]
    levels = len(column.levels)
    mostly_distinct = levels > FEW_LEVELS and 2 * levels > len(present)
    if column.kind == CATEGORY:
        words = np.mean([len(label.split()) for label in column.labels])
        sparse = 2 * len(present) < len(column.values)
        if words >= 4 and (sparse or levels > 50):
            return "free text"
        if words >= 2 and (mostly_distinct or _REMARKS_HEADING.fullmatch(name)):
            return "free text"
    elif np.any(present % 1):
        return None
    elif levels > 2 * FEW_LEVELS or levels == len(present) > FEW_LEVELS:
        counts_rows = np.mean(np.diff(present) == 1) > 0.9
        shuffled_count = levels == len(present) == np.ptp(present) + 1
        if counts_rows or shuffled_count or (_SERIAL_HEADING.search(name) and mostly_distinct):
            return "identifier"
    return "identifier" if column.kind == CATEGORY and mostly_distinct else None
