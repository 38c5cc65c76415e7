"""Decides when two cells are the same label."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy as np

from nonlin.comparison.tables import cells
from nonlin.comparison.tables.numbers import Cells

_NUMERAL = re.compile(r"[-+]?[\d.,' ]+(?:[eE][-+]\d+)?", re.ASCII)
_LEADING_ZERO = re.compile(r"[-+]?0\d")
_PADDED_FRACTION = re.compile(r"[^eE]*0")
_SPACE = f"[{''.join(filter(str.isspace, map(chr, range(0x3001))))}]"  # Regex engines disagree about \s.
GAP_PATTERN = f"(?i){_SPACE}*(?:{'|'.join(map(re.escape, sorted(cells.GAPS)))}){_SPACE}*"


def without_slips(label: str) -> str:
    return label.casefold().removesuffix(".")


def usual_form(label: str) -> str:
    """One spelling for the ways in which programs write a number, as 3 and 3.0, or 1.5 and 1,5.

    Other zeros may be the whole meaning of a code, so 1.10 is not 1.1, and 007 is not 7.
    """
    value = _number(label) if _NUMERAL.fullmatch(label) else None
    if value is None or abs(value) >= 1e15 or _LEADING_ZERO.match(label):
        return label
    if value % 1 and _PADDED_FRACTION.fullmatch(label):
        return label.replace(",", ".")
    return cells.text(value)


def _number(cell: Any) -> float | None:
    if (truth := cells.truth(cell)) is not None:
        return truth
    quantity = cells.quantity(cell)
    if quantity is None or quantity.unit:
        return None
    return quantity.with_comma if quantity.with_point is None else quantity.with_point


def as_plain_numbers(labels: Collection[str]) -> dict[str, float] | None:
    """Each label's value, if they are numbers or booleans whose spelling, unlike 007's, means nothing."""
    values = {label: value for label in labels if (value := _number(label)) is not None}
    are_plain = all(_loosely(label) == cells.text(value) for label, value in values.items())
    return values if are_plain and 0 < len(labels) == len(set(values.values())) else None


def sharing_a_number(column: Cells) -> list[dict[str, int]]:
    """Each set of different labels that reading them as numbers would merge, with their counts of rows."""
    counts: dict[float, dict[str, int]] = defaultdict(lambda: defaultdict(int))
    for index in column.present:
        if (value := _number(label := cells.text(column.distinct[index]))) is not None:
            counts[value][usual_form(label)] += column.counts[index]
    return [labels for labels in counts.values() if len(labels) > 1]


class Matcher:
    """Finds the training label that each of a column's new cells stands for."""

    def __init__(self, labels: Collection[str], column: Cells) -> None:
        self._labels, self._column = labels, column
        self._numbers = {label: value for label in labels if (value := _number(label)) is not None}
        self._by_spelling = _grouped(labels, _loosely)
        self._by_value = _grouped(self._numbers, lambda one: _rounded(self._numbers[one], column.precision))
        self._by_float32 = _grouped(self._numbers, lambda one: _rounded(self._numbers[one], np.float32))

    def label(self, index: int) -> str | None:
        """For one of the column's distinct cells. None if it is no label, or could be several."""
        cell = self._column.distinct[index]
        written = cells.text(cell)
        # A cell that is not text has lost its spelling, so 7 stands for 007 too, and 1.1 for 1.10.
        equal = [] if isinstance(cell, str) or _is_long(cell) else self._by_value.get(_number(cell), [])
        if self._column.typed and _are_several(equal):
            readings = " or ".join(map(cells.quoted, equal[:2]))
            self._column.refuse(index, f"could be the label {readings}: give this column as text")
        if written in self._labels:
            return written
        if len(self._labels) == 1 and (quantity := cells.quantity(cell)):
            # A column of one number and gaps is a tick box, whose label has lost the number's spelling.
            found = [label for label, value in self._numbers.items() if value in quantity[:2]]
            if found:
                return found[0]
        found = self._by_spelling.get(_loosely(written)) or equal or self._float32_twins(_number(cell))
        return found[0] if found and not _are_several(found) else None

    def _float32_twins(self, value: float | None) -> list[str]:
        """The labels that are this number's float32 copy, or of which it is one."""
        if value is None or not value % 1:  # Neighbouring whole codes can have the same copy.
            return []
        copy = _rounded(value, np.float32)
        others = (label for label in self._by_float32.get(copy, ()) if self._numbers[label] != value)
        return [label for label in others if copy in (value, self._numbers[label])]


def patterns_of(labels: Collection[str]) -> dict[str, str]:
    """For each label, a regular expression for the texts that `Matcher` takes for it. It needs no locale."""
    patterns: dict[str, str] = {}
    for key, alike in _grouped(labels, _loosely).items():
        if alike[1:]:  # Codes such as AA and Aa stay apart.
            patterns |= {label: _pattern([label]) for label in alike}
            continue
        forms = [key + end for end in ("", ".", ".0", ",0", ".00", ",00")] + [key.replace(".", ",")]
        forms += [*alike, f"+{key}", "true", "false"]
        same = {form.casefold() for form in forms if _loosely(form) == key and not cells.is_missing(form)}
        same |= {form.replace("ss", "ß") for form in same} | {alike[0]}
        patterns[alike[0]] = f"(?i){_pattern(sorted(same))}"
    return patterns


def _pattern(texts: list[str]) -> str:
    """Any of the texts, with any spacing, and with accents as part of their letters or after them."""
    forms = dict.fromkeys(unicodedata.normalize(form, text) for text in texts for form in ("NFC", "NFD"))
    spaced = (f"{_SPACE}+".join(map(re.escape, form.split(" "))) for form in forms)
    return f"{_SPACE}*(?:{'|'.join(spaced)}){_SPACE}*"


def _is_long(cell: Any) -> bool:
    """Whether it is an integer that a float cannot tell from its neighbours."""
    return isinstance(cell, int) and abs(cell) >= 2**53


def _are_several(labels: list[str]) -> bool:
    return len(set(map(usual_form, labels))) > 1


def _rounded(value: float, precision: Any) -> float:
    with np.errstate(over="ignore"):
        return float(np.asarray(value, precision))


def _grouped(labels: Iterable[str], key: Callable[[str], Any]) -> dict[Any, list[str]]:
    groups = defaultdict(list)
    for label in labels:
        groups[key(label)].append(label)
    return groups


def _loosely(label: str) -> str:
    truth = cells.truth(label)
    return without_slips(usual_form(label)) if truth is None else cells.text(truth)
