"""Columns that say which row or whose row it is, and not what it is like."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nonlin.comparison.leaks.codes import Codes, apart, firsts, joint
from nonlin.comparison.phrases import listed
from nonlin.comparison.schema import Feature
from nonlin.comparison.tables import cells, columns
from nonlin.comparison.tables.columns import CATEGORY, FEW_LEVELS, NUMBER, Column
from nonlin.comparison.tables.numbers import Cells

# These match a name's words, as `_words` gives them.
_PERSON = "patient|subject|subj|participant|respondent|speaker|customer|user"
_INDIVIDUAL = (
    f"{_PERSON}|usubj|cust|client|person|individual|member|student|employee|donor|animal|"
    "account|household|session|order|invoice"
)
_RECORD = "row|rec|record|line|case|obs|sample|entry|item|ticket|serial|seq"
_NUMBER = "id|no|nr|num|nbr|number|key"
_IDENTIFIER = re.compile(r"(.* )?(id|uuid|guid)|id .*")
_OF_AN_INDIVIDUAL = re.compile(rf"(.* )?(({_INDIVIDUAL}) ?id|({_PERSON}) ?({_NUMBER}))|id ({_INDIVIDUAL})")
# With a few values, these are features: a school subject, a session's number or a party.
_IDENTIFIER_IF_MANY = re.compile(rf"({_PERSON})( code| name)?|(.* )?({_INDIVIDUAL}) ?({_NUMBER})|pid|uid|mrn")
_ROW_NUMBER = re.compile(
    rf"(.* )?({_NUMBER}|idx|seq|serial)|({_RECORD}|s|sl|sr) ?({_NUMBER})|{_RECORD}|[cefgpstu]id|"
    r"(row |sort |run )?(order|index|sequence)|row ?names?|unnamed( \d+)*|level 0|index level 0"
)


class Identifier(NamedTuple):
    """A column that is named like an identifier, and whose values repeat."""

    feature: Feature  # How to find its values in a test set.
    codes: Codes  # A row with no value has a code of its own.
    is_used: bool  # Whether it is a feature all the same.

    @property
    def name(self) -> str:
        return self.feature.name


def _words(name: str) -> str:
    """In lower case and with spaces between, so that CustomerNo. becomes customer no."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def is_named_identifier(column: Cells) -> bool:
    """Whether the column is named like an identifier, and none of its values is a fraction."""
    name = _words(column.name)
    is_many = len(column.present) > FEW_LEVELS and _IDENTIFIER_IF_MANY.fullmatch(name)
    if not (is_many or _IDENTIFIER.fullmatch(name) or _OF_AN_INDIVIDUAL.fullmatch(name)):
        return False
    return not any(cells.is_fraction(column.distinct[index]) for index in column.present[:200])


def identifies(column: Cells) -> bool:
    """With few values, a `patient_id` still says whose row it is, but a `colour_id` is a category."""
    fewest = 1 if _OF_AN_INDIVIDUAL.fullmatch(_words(column.name)) else FEW_LEVELS
    return len(column.present) > fewest and is_named_identifier(column)


def repeating(column: Cells, kept: NDArray[np.intp], is_used: bool) -> Identifier | None:
    if not is_named_identifier(column) or column.counts.max(initial=0) < 2:
        return None
    read = columns.categories(column)
    values = read.values[kept]
    codes = apart(values, np.isnan(values))
    feature = Feature(column.name, CATEGORY, {label: code for code, label in enumerate(read.labels)})
    return Identifier(feature, codes, is_used) if 0 < codes.max() < len(codes) - 1 else None


def row_numbers(used: Mapping[str, Column], header: list[str]) -> list[str]:
    """The columns of whole and distinct numbers whose heading is blank, or like that of a row's number.

    They need not rise: shuffling rows that were numbered class by class leaves the leak as it is. But a blank
    heading past the first may be a lost one, so there they must.
    """
    blank = [name for position, name in enumerate(header, 1) if name == f"column {position}" and name in used]
    blank = [name for name in blank if name == header[0] or _is_sorted(used[name].values)]
    named = [name for name in used if name in blank or _ROW_NUMBER.fullmatch(_words(name))]
    if not named:
        return []
    originals = firsts(joint(column.values for column in used.values()))  # A copy has its row's number.

    def numbers_rows(column: Column) -> bool:
        values = pd.Series(column.values[originals]).dropna()
        is_whole = column.kind == NUMBER and not column.unit and not np.any(values % 1)
        return is_whole and len(values) > max(FEW_LEVELS, len(originals) / 2) and values.is_unique

    return [name for name in named if numbers_rows(used[name])]


def is_counter(values: pd.Series) -> bool:
    """Whether they are consecutive whole numbers, in any order: a shuffle leaves the leak as it is."""
    ordered = np.sort(values.to_numpy(float))
    return bool(
        len(ordered) > FEW_LEVELS and ordered[0].is_integer() and np.all(ordered[1:] == ordered[:-1] + 1)
    )


def on_sorted_columns(used: Mapping[str, Column], y: NDArray[Any], has_classes: bool) -> str:
    """A note on the numbers that follow the rows' order, if the target does too."""
    if has_classes:
        by_chance = 1 - np.sum(np.square(np.bincount(y) / len(y)))
        is_sorted = np.count_nonzero(np.diff(y)) <= max(y.max(), by_chance * len(y) / 5)
    else:
        is_sorted = abs(_trend(y)) > 0.95
    names = [
        name for name, one in used.items() if is_sorted and one.kind == NUMBER and _is_sorted(one.values)
    ]
    if not names:
        return ""
    subject = listed([*map(cells.quoted, names[:6]), *[f"{len(names) - 6} more"] * (len(names) > 6)])
    return (
        f"Kept {subject}, which follow{'' if names[1:] else 's'} the order of the rows, as the target does. "
        "A column that only numbers the rows gives the answer away: leave it out with --drop, or kinds in "
        "Python."
    )


def _trend(values: NDArray[Any]) -> float:
    """The rank correlation of the values with their positions."""
    return float(np.corrcoef(pd.Series(values).rank(), np.arange(len(values)))[0, 1])


def _is_sorted(values: NDArray[np.float64]) -> bool:
    """Whether the values rise or fall throughout, but for a few that are out of place."""
    values = values[~np.isnan(values)]
    distinct = pd.unique(values)
    if len(distinct) <= FEW_LEVELS:
        return False
    return bool(abs(np.mean(np.sign(np.diff(distinct)))) > 0.8 and abs(_trend(values)) > 0.8)
