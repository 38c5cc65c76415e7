"""Whether the rows are in time order."""

import datetime
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nonlin.comparison.leaks.codes import Codes
from nonlin.comparison.phrases import listed
from nonlin.comparison.tables import cells
from nonlin.comparison.tables.numbers import Cells

_TIME_OF_DAY = re.compile(r"\d\d?:")
_SPREADSHEET_EPOCH = datetime.datetime(1899, 12, 30)
_PIECE = 2_000  # Reading dates is slow, so a reading is given up at the first piece that is out of order.
_READINGS: tuple[dict[str, bool], ...] = ({}, {"dayfirst": True}, {"yearfirst": True})  # Of 03/04/05.
_ORDERLY = (
    0.9  # The share of steps that go one way, which allows for strays and for one series after another.
)


def timelines(dates: Sequence[Cells], kept: NDArray[np.intp]) -> Iterator[tuple[str, Codes]]:
    """Each column whose dates mostly rise or fall: its name, and for each row how many rows are earlier."""
    for column in dates:
        codes = pd.Series(column.codes[kept]).replace(-1, np.nan).ffill().bfill().dropna().to_numpy(np.intp)
        changes = codes[np.diff(codes, prepend=-1) != 0]
        if len(changes) < 2:
            continue
        shares = [_share_in_order(_times(column, changes[:_PIECE], reading)) for reading in _READINGS]
        if max(shares) >= (1 if _holds_times_of_day(column) else _ORDERLY):
            times = _times(column, codes, _READINGS[np.argmax(shares)]).ffill().bfill()
            yield column.name, times.rank(method="min").to_numpy(np.intp) - 1


def _times(column: Cells, codes: NDArray[np.intp], reading: dict[str, bool]) -> pd.Series:
    distinct, positions = np.unique(codes, return_inverse=True)
    return _read([column.distinct[code] for code in distinct], reading).reindex(positions)


def _share_in_order(times: pd.Series) -> float:
    """Of the steps from one date to another, the share that go the commoner way."""
    steps = np.sign(np.diff(times.dropna().rank()))
    return float(max(np.sum(steps > 0), np.sum(steps < 0)) / max(np.count_nonzero(steps), 1))


def _holds_times_of_day(column: Cells) -> bool:
    return bool(_TIME_OF_DAY.match(cells.text(column.distinct[column.present[0]])))


def disorder(dates: Sequence[Cells], kept: NDArray[np.intp]) -> str:
    """What is wrong, if there are date columns and the rows are in the order of none."""
    # Times of day start again each day, so they can show an order but not the lack of one.
    days = [one for one in dates if not _holds_times_of_day(one)]
    if not days or any(_rises(column, kept) for column in dates):
        return ""
    names = listed([cells.quoted(column.name) for column in days])
    problem = f"the rows are not in the order of the dates in {'any of ' * (len(days) > 1)}{names}"
    return problem + " (the newest come first)" * any(_rises(column, kept[::-1]) for column in days)


def _rises(column: Cells, rows: NDArray[np.intp]) -> bool:
    """Whether no date is before the last, in some reading."""
    codes = column.codes[rows]
    codes = codes[codes >= 0]
    changes = [column.distinct[code] for code in codes[np.diff(codes, prepend=-1) != 0]]
    pieces = [changes[max(start - 1, 0) : start + _PIECE] for start in range(0, len(changes), _PIECE)]
    return any(
        all(_read(piece, reading).is_monotonic_increasing for piece in pieces) for reading in _READINGS
    )


def _read(written: list[Any], reading: dict[str, bool]) -> pd.Series:
    """The times, by position. Cells that are no dates are passed over."""
    texts = pd.Series([_as_text(cell) for cell in written])
    with warnings.catch_warnings(action="ignore"):
        # Read apart, since `dayfirst` would turn 2021-03-04 into April.
        standard = pd.to_datetime(texts, format="ISO8601", errors="coerce", utc=True)
        others = pd.to_datetime(texts[standard.isna()], format="mixed", errors="coerce", utc=True, **reading)
    return pd.concat([standard.dropna(), others.dropna()]).sort_index()


def _as_text(cell: Any) -> str:
    if cells.is_date(cell):
        return cells.text(cell)
    days = (quantity.with_point or 0) if (quantity := cells.quantity(cell)) else 0
    return str(_SPREADSHEET_EPOCH + datetime.timedelta(days)) if 0 < days < 100_000 else ""
