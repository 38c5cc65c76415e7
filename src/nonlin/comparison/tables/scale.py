"""Refuses numbers that can be read, but may well mean a hundred or a thousand times as much."""

import math
import re

import numpy as np
from numpy.typing import NDArray

from nonlin.comparison.tables import cells
from nonlin.comparison.tables.numbers import Cells
from nonlin.comparison.tables.profile import Profile

_HALFWAY = math.sqrt(1000)  # A number this many times too small fits no better than its thousandfold.


def check_thousands(column: Cells, mark: str | None, proven: bool, profile: Profile | None = None) -> None:
    """Among large whole numbers, 25.000 is not 25.

    The column was read with the decimal `mark`, which other columns may have `proven`. New rows are held
    against their `profile`, and training rows against the rest of the column.
    """
    if mark is None or (profile and profile.whole is False):
        return
    three_places = re.compile(rf"\{mark}\d{{3}}(?!\d|[eE][-+]?\d)")
    doubtful, whole = {}, {}
    for index, quantity in column.quantities.items():
        if quantity is None:
            continue
        size = abs(quantity[mark == ","] or 0)  # type: ignore[arg-type]
        has_three_places = three_places.search(cells.text(column.distinct[index]))
        if has_three_places and None not in quantity:
            doubtful[index] = size
        elif has_three_places or size % 1:  # As in 0.125 or 2.5, the mark can only be a decimal one.
            return
        elif size:
            whole[index] = size
    if profile:
        suspect = [index for index, size in doubtful.items() if _is_too_small(size, profile)]
    else:
        suspect = list(doubtful) if _clashes(column, doubtful, whole, proven) else []
    if suspect:
        column.refuse_as_doubtful(suspect[0])


def _is_too_small(size: float, profile: Profile) -> bool:
    signs = profile.size >= 1000, size * _HALFWAY < profile.size
    return any(signs) if profile.whole else all(signs)


def _clashes(column: Cells, doubtful: dict[int, float], whole: dict[int, float], proven: bool) -> bool:
    """Whether the doubtful numbers, taken as fractions, are out of place beside the whole ones."""
    if not (doubtful and whole):
        return False
    if proven and column.counts[list(whole)].sum() < column.counts[list(doubtful)].sum():
        return False  # A few whole numbers among measurements may be codes, such as -999.
    usual = float(np.median(list(whole.values())))
    # A program that writes 2 for 2.000 would write 1.25 for 1.250.
    padded = not proven and any(round(1000 * size) % 10 == 0 for size in doubtful.values())
    return padded or usual >= min(1000, _HALFWAY * float(np.median(list(doubtful.values()))))


def check_percentages(
    column: Cells, values: NDArray[np.float64], profile: Profile, in_workbook: bool
) -> None:
    """For a column that had % signs in training. A spreadsheet stores 14.07% as 0.1407."""
    signed = (bool((q := column.quantities.get(index)) and q.unit) for index in range(len(column.distinct)))
    rows = np.flatnonzero(~column.spread(signed, True) & (np.nan_to_num(values) != 0))
    if not rows.size:
        return
    bare = values[rows]
    if in_workbook:  # The cells' formats are not decoded, so only their size can rule fractions out.
        may_be_fractions = np.median(np.abs(bare)) <= max(1, profile.size / 10)
    else:  # Fractions are about a hundredth of the usual size. A few numbers may be small by chance.
        may_be_fractions = np.sqrt(np.mean(bare**2)) <= profile.size * min(len(bare) + 1, 5) / 50
    if may_be_fractions:
        advice = "save the sheet as CSV, with % signs" if in_workbook else "write it with its % sign"
        problem = f"could be {bare[0]:g}% or {100 * bare[0]:g}%: {advice}, as in the training rows"
        column.refuse(column.codes[rows[0]], problem)
