"""Checks that rows which are said to be in time order are so."""

import datetime
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nonlin.comparison.phrases import listed
from nonlin.comparison.tables import cells
from nonlin.comparison.tables.numbers import Cells

_TIME_OF_DAY = re.compile(r"\d\d?:")
_SPREADSHEET_EPOCH = datetime.datetime(1899, 12, 30)
_PIECE = 2_000  # Reading dates is slow, so a reading is given up at the first piece that is out of order.


def disorder(dates: Sequence[Cells], kept: NDArray[np.intp]) -> str:
    """What is wrong, if there are date columns and the rows are in the order of none."""
    # Times of day start again each day, so they can show an order but not the lack of one.
    days = [one for one in dates if not _TIME_OF_DAY.match(cells.text(one.distinct[one.present[0]]))]
    if not days or any(_rises(column, kept) for column in dates):
        return ""
    names = listed([cells.quoted(column.name) for column in days])
    problem = f"the rows are not in the order of the dates in {'any of ' * (len(days) > 1)}{names}"
    return problem + " (the newest come first)" * any(_rises(column, kept[::-1]) for column in days)


def _rises(column: Cells, rows: NDArray[np.intp]) -> bool:
    """Whether no date is before the last, in some reading of dates such as 03/04/05."""
    codes = column.codes[rows]
    codes = codes[codes >= 0]
    changes = [column.distinct[code] for code in codes[np.diff(codes, prepend=-1) != 0]]
    return any(
        all(times.is_monotonic_increasing for times in _read(changes, reading))
        for reading in ({}, {"dayfirst": True}, {"yearfirst": True})
    )


def _read(written: list[Any], reading: dict[str, bool]) -> Iterator[pd.Series]:
    """The times, in pieces that each start where the last ended. Cells that are no dates are passed over."""
    for start in range(0, len(written), _PIECE):
        texts = pd.Series([_as_text(cell) for cell in written[max(start - 1, 0) : start + _PIECE]])
        with warnings.catch_warnings(action="ignore"):
            # Read apart, since `dayfirst` would turn 2021-03-04 into April.
            standard = pd.to_datetime(texts, format="ISO8601", errors="coerce", utc=True)
            others = pd.to_datetime(
                texts[standard.isna()], format="mixed", errors="coerce", utc=True, **reading
            )
        yield pd.concat([standard.dropna(), others.dropna()]).sort_index()


def _as_text(cell: Any) -> str:
    if cells.is_date(cell):
        return cells.text(cell)
    days = (quantity.with_point or 0) if (quantity := cells.quantity(cell)) else 0
    return str(_SPREADSHEET_EPOCH + datetime.timedelta(days)) if 0 < days < 100_000 else ""
