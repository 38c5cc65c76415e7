"""Numbers that stand for sets of rows."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components

Codes = NDArray[np.intp]  # For each row a number from 0, which equal rows share.


def codes_of(values: Any) -> Codes:
    """Codes count up in order of appearance. Missing values are equal to each other."""
    return np.asarray(pd.factorize(values, use_na_sentinel=False)[0], np.intp)


def joint(columns: Iterable[NDArray[Any]]) -> Codes:
    """Codes for the rows that these columns make."""
    first, *others = columns
    rows = codes_of(first)
    for column in others:
        if rows[-1] == len(rows) - 1:  # They all differ already.
            break
        rows = codes_of(rows * len(rows) + codes_of(column))
    return rows


def linked(first: Codes, second: Codes) -> Codes:
    """Codes for the smallest sets of rows that keep both kinds whole."""
    size = 2 * len(first)
    links = sparse.coo_array((np.ones(len(first)), (first, len(first) + second)), (size, size))
    return codes_of(connected_components(links, directed=False)[1][first])


def firsts(codes: Codes) -> Codes:
    """The position at which each code first occurs."""
    return np.unique(codes, return_index=True)[1]


def apart(values: NDArray[Any], is_alone: NDArray[np.bool_]) -> Codes:
    """Codes for values that are not negative, but with a code of its own for each of the marked rows."""
    return codes_of(np.where(is_alone, -1 - np.arange(len(values)), values))
