"""Decides whether a column holds numbers, and which."""

from collections import Counter
from collections.abc import Hashable, Iterable
from typing import Any, Literal, NamedTuple, NoReturn

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nonlin.comparison.tables import cells
from nonlin.comparison.tables.cells import Quantity

_LARGEST = 1e150  # Scaling squares the values.
_FEW = 10  # More different numbers than this are measurements, whatever else is in the column.


def unusable_type(column: pd.Series) -> str | None:
    """The name of the column's type, if it holds lists, complex numbers or the like."""
    if column.dtype.kind not in "Oc" or isinstance(column.dtype, pd.CategoricalDtype | pd.StringDtype):
        return None
    for cell in {type(cell): cell for cell in column.to_numpy()}.values():
        if isinstance(cell, cells.Unreadable):
            return cell.type_name
        if isinstance(cell, complex | np.complexfloating) or not isinstance(cell, Hashable):
            return type(cell).__name__
    return None


class Cells:
    """A column as its distinct cells, so that each is parsed once, and a code for each row (-1: missing)."""

    def __init__(self, column: pd.Series) -> None:
        self.name, self.rows = str(column.name), column.index
        if column.dtype.kind == "m":
            column = column.dt.total_seconds()
        self.declared_category = isinstance(column.dtype, pd.CategoricalDtype)
        dtype = getattr(column.dtype, "numpy_dtype", column.dtype)  # Nullable types wrap one of NumPy's.
        self.precision = dtype if dtype.kind == "f" else np.dtype(float)
        if column.dtype == np.float16:  # pandas cannot factorize it.
            column = column.astype(np.float32)
        self.codes, distinct = pd.factorize(column)
        self.distinct: list[Any] = distinct.tolist()
        self.typed = column.dtype.kind in "iuf"
        if not self.typed:
            self.codes = self.spread(
                [-1 if cells.is_missing(c) else i for i, c in enumerate(self.distinct)], -1
            )
        self.counts = np.bincount(self.codes[self.codes >= 0], minlength=len(self.distinct))
        self.present: list[int] = np.flatnonzero(self.counts).tolist()
        self.quantities = {} if self.typed else {i: cells.quantity(self.distinct[i]) for i in self.present}

    def spread(self, values: Iterable[Any], missing: Any) -> NDArray[Any]:
        """Turn a value for each distinct cell into a value for each row."""
        return np.array([*values, missing])[self.codes]  # type: ignore[no-any-return]

    def refuse(self, index: int, problem: str) -> NoReturn:
        row = self.rows[np.argmax(self.codes == index)]
        cell = cells.quoted(self.distinct[index])
        raise ValueError(f"row {row}, column {cells.quoted(self.name)}: {cell} {problem}")

    def refuse_as_doubtful(self, index: int) -> NoReturn:
        quantity = self.quantities[index]
        assert quantity is not None
        readings = f"{quantity.with_point:g} or {quantity.with_comma:g}"
        self.refuse(index, f"could be {readings}: give the decimal mark with --decimal")

    def decimal_marks(self) -> set[str]:
        """The decimal marks that this column proves, by a number that cannot be read with the other mark."""
        readings = [q for q in self.quantities.values() if q]
        if 2 * len(readings) <= len(self.quantities):
            return set()
        return {"," if q.with_point is None else "." for q in readings if None in q}


class Numbers(NamedTuple):
    values: NDArray[np.float64]  # NaN where missing.
    mark: Literal[".", ","] | None  # The decimal mark, if anything showed it or depended on it.
    unit: str


def as_numbers(
    column: Cells,
    file_mark: str | None,
    separator: str | None,
    required: bool = False,
    expected_unit: str | None = None,
) -> Numbers | None:
    """The column's numbers, or None if it holds something else.

    `expected_unit` is given for new rows, whose numbers must be on the scale that a model was trained on.
    """
    values, unit = column.distinct, ""
    used_mark: Literal[".", ","] | None = None
    if expected_unit == "" and all(cells.truth(values[index]) is not None for index in column.present):
        values = list(map(cells.truth, values))  # A flag that was 0 and 1 in training.
    elif not column.typed:
        read = {
            index: quantity
            for index, quantity in column.quantities.items()
            if quantity or cells.text(column.distinct[index]) not in cells.PLACEHOLDERS
        }
        if not required and not _is_numeric(column, read):
            return None
        found = _in_one_unit(column, read) if expected_unit is None else _in_unit(column, read, expected_unit)
        unit = next((quantity.unit for quantity in found.values()), "")
        by_comma = _decimal_mark(column, found, file_mark, separator, expected_unit is None) == ","
        if file_mark or any(q.with_point != q.with_comma for q in found.values()):
            used_mark = "," if by_comma else "."
        values = [found[index][by_comma] if index in found else np.nan for index in range(len(values))]
        if None in values:
            mark = "comma" if by_comma else "point"
            column.refuse(
                values.index(None), f"does not fit the column's other numbers, with a decimal {mark}"
            )
    if (huge := np.flatnonzero(np.abs(np.array(values, float)) > _LARGEST)).size:
        column.refuse(huge[0], "is infinite or too large to train on: correct it, or leave the cell empty")
    # Adding 0 turns -0 into 0.
    return Numbers(column.spread(values, np.nan).astype(float) + 0.0, used_mark, unit)


def _is_numeric(column: Cells, read: dict[int, Quantity | None]) -> bool:
    numbers = {index: quantity for index, quantity in read.items() if quantity}
    plain = [index for index, quantity in numbers.items() if not quantity.unit]
    if not numbers:
        return False
    if 2 * column.counts[plain].sum() >= column.counts[list(read)].sum():
        return True
    # Labels such as 1st and 2nd, or seats such as 12A and 3F, only look like numbers with units.
    commonest = Counter(quantity.unit for quantity in numbers.values()).most_common(1)[0][1]
    return (commonest > _FEW and 2 * commonest > len(read)) or commonest == len(read) > 2


def _in_one_unit(column: Cells, read: dict[int, Quantity | None]) -> dict[int, Quantity]:
    units: Counter[str] = Counter()
    for index, quantity in read.items():
        if quantity:
            units[quantity.unit] += column.counts[index]
    unit = max(units, key=units.__getitem__, default="")
    for index, quantity in read.items():
        if quantity is None or quantity.unit != unit:
            column.refuse(
                index,
                f"is not a number{f' in {unit!r}' if unit else ''} like the rest: correct it, write NA, "
                "or mark the column with --category or --drop",
            )
    return {index: quantity for index, quantity in read.items() if quantity}


def _in_unit(column: Cells, read: dict[int, Quantity | None], unit: str) -> dict[int, Quantity]:
    for index, quantity in read.items():
        if quantity is None or quantity.unit not in (unit, ""):
            column.refuse(
                index,
                f"is not a {f'number in {unit!r}' if unit else 'plain number'}, as in the training rows: "
                "correct it, or leave the cell empty",
            )
    return {index: quantity for index, quantity in read.items() if quantity}


def _decimal_mark(
    column: Cells, found: dict[int, Quantity], file_mark: str | None, separator: str | None, any_scale: bool
) -> str:
    only_point = sum(column.counts[index] for index, q in found.items() if q.with_comma is None)
    only_comma = sum(column.counts[index] for index, q in found.items() if q.with_point is None)
    if only_point or only_comma:
        return "," if only_comma > only_point else "."
    if file_mark:
        return file_mark
    doubtful = [index for index, q in found.items() if q.with_point != q.with_comma]
    # If every number is in doubt, the readings differ by a factor that scaling removes. A data frame has no
    # way to give the mark, so there that is enough.
    if doubtful and (len(doubtful) < len(found) or not any_scale or separator) and separator != ",":
        for index in doubtful:
            if separator == ";" or "," in cells.text(column.distinct[index]):
                column.refuse_as_doubtful(index)
    return "."
