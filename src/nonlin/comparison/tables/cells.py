"""What one cell holds: nothing, a number, a date or other text."""

import datetime
import decimal
import numbers
import re
import unicodedata
from dataclasses import dataclass
from typing import Any, NamedTuple

GAPS = frozenset({"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "?", "\\n"})
# Among labels these may be labels, so they mean "missing" only among numbers.
PLACEHOLDERS = frozenset({"None", ".", "-", "--", "\N{EM DASH}"})

_CURRENCY = "[$\N{EURO SIGN}\N{POUND SIGN}\N{YEN SIGN}\N{INDIAN RUPEE SIGN}]"
_QUANTITY = re.compile(
    rf"(?P<sign>[-+]?) ?(?P<currency>{_CURRENCY}?) ?(?P<late_sign>-?)"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?\.?)(?P<exponent>[eE][-+]?\d+)?"
    rf" ?(?P<unit>(?:[^\W\d_]|[%°]|{_CURRENCY})[^\s\d]{{0,7}}[23]?)?"
)
_WITH_POINT = re.compile(r"(?:\d*|[1-9]\d{0,2}(?:[,' ]\d{3})+)(?:\.\d*)?")
_WITH_COMMA = re.compile(r"(?:\d*|[1-9]\d{0,2}(?:[.' ]\d{3})+)(?:,\d+)?")
_NO_GROUPING = str.maketrans("", "", ",' ")
_COMMA_TO_POINT = str.maketrans(",", ".", ".' ")

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?:[ap]m)? ?(?:z|utc|[-+]\d\d:?\d\d)?"
_DAY = (
    r"(?:\d{4}([-/.])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2\d\d(?:\d\d)?"
    rf"|\d\d?\.?[- ]{_MONTH}[- ,]+\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}})"
)
_DATE = re.compile(rf"{_DAY}(?:[t ,]+{_TIME})?|{_TIME}", re.IGNORECASE)


class Quantity(NamedTuple):
    """A number, as read with a decimal point and with a decimal comma: None where it cannot be."""

    with_point: float | None
    with_comma: float | None
    unit: str = ""


@dataclass(frozen=True)
class Unreadable:
    """Stands for each cell of a column whose type holds neither numbers nor labels."""

    type_name: str


def text(cell: Any) -> str:
    """The cell as text, with Unicode forms and white space normalised."""
    if cell is None:
        return ""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return " ".join(unicodedata.normalize("NFKC", str(cell)).replace("\0", "").split())


def folded(name: Any) -> str:
    """A column's name without the differences that people overlook."""
    return re.sub(r"[\s_]+", "", text(name).casefold())


def is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def is_missing(cell: Any) -> bool:
    return text(cell).lower() in GAPS


def is_date(cell: Any) -> bool:
    if isinstance(cell, datetime.date | datetime.time):
        return True
    return isinstance(cell, str) and _DATE.fullmatch(text(cell)) is not None


def truth(cell: Any) -> float | None:
    """1 for true and 0 for false, which is what they become in an array."""
    return {"true": 1.0, "false": 0.0}.get(text(cell).lower())


def quantity(cell: Any) -> Quantity | None:
    if isinstance(cell, numbers.Real | decimal.Decimal) and not isinstance(cell, bool):
        return Quantity(float(cell), float(cell))
    written = text(cell).replace("\N{MINUS SIGN}", "-").replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    if written.lower().lstrip("+-") in ("inf", "infinity"):
        return Quantity(float("inf"), float("inf"))
    if written[:1] == "(" and written[-1:] == ")":  # Two ways in which accounts mark a negative.
        written = "-" + written[1:-1]
    elif written[-1:] == "-":
        written = "-" + written[:-1]
    match = _QUANTITY.fullmatch(written)
    if match is None or (match["sign"] and match["late_sign"]):
        return None
    sign, digits, exponent = match["sign"] + match["late_sign"], match["digits"], match["exponent"] or ""
    with_point, with_comma = (
        float(sign + digits.translate(to_plain) + exponent) if form.fullmatch(digits) else None
        for form, to_plain in ((_WITH_POINT, _NO_GROUPING), (_WITH_COMMA, _COMMA_TO_POINT))
    )
    if with_point is None and with_comma is None:
        return None
    return Quantity(with_point, with_comma, match["currency"] + (match["unit"] or ""))


def is_fraction(cell: Any) -> bool:
    """Whether it is a number that is not whole."""
    found = quantity(cell)
    return found is not None and bool((found.with_point or found.with_comma or 0) % 1)


def quoted(cell: Any) -> str:
    """The cell for a one-line message."""
    written = str(cell).strip()
    return repr(written if len(written) <= 60 else written[:57] + "...")
