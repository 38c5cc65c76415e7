"""Whether a table has more equal rows than its few distinct values explain."""

import numpy as np
from numpy.typing import NDArray
from scipy import special

from nonlin.comparison.leaks.codes import Codes, codes_of, firsts, joint

_EXCESS = 3  # The estimates are rough, so twins must be this many times as common as they say.
_LEVEL = 1e-4
_TELLING = 8  # If so many pairs of rows should be equal and none is, that is no accident.


def beyond_chance(table: NDArray[np.float64], rows: Codes) -> bool:
    """Whether far more rows have a twin than chance would give one."""
    counts = np.bincount(rows)
    chance = -np.expm1(-_twins_by_chance(table[firsts(rows)], counts))
    is_rare = chance < 1 / _EXCESS  # The others could not be too common, and would only dilute the test.
    sets, expected = counts[is_rare & (counts > 1)], np.dot(counts[is_rare], chance[is_rare])
    if sets.sum() <= _EXCESS * expected:
        return False
    # Poisson's chance of at least so many sets of twins.
    return bool(special.gammainc(len(sets), expected / sets.mean()) < _LEVEL)


def _twins_by_chance(distinct: NDArray[np.float64], counts: Codes) -> NDArray[np.float64]:
    """For each distinct row, how many others chance would make equal to it: the larger of two estimates.

    One takes the columns to be independent. The other allows for related columns, by counting near misses:
    where chance makes rows equal, it also makes rows that differ in one cell, at odds that are known.
    """
    columns, total = _without_derived(_variables(distinct)), counts.sum()
    random = np.random.default_rng(0)
    # A row's key is the sum of a random number for each cell, so a subtraction leaves a column out.
    keys = [random.integers(2**64, size=column.max() + 1, dtype=np.uint64) for column in columns]
    whole = sum(key[column] for key, column in zip(keys, columns, strict=True))
    independent, misses, odds = np.full(len(counts), total - 1.0), *np.zeros((2, len(counts)))
    for key, column in zip(keys, columns, strict=True):
        share = np.bincount(column, counts)[column] / total
        rest = codes_of(whole - key[column])
        independent *= share
        misses += np.bincount(rest, counts)[rest] - counts
        odds += (1 - share) / share
    related = misses / np.maximum(odds, 1e-9)
    # Columns that are related enough to make near misses common make the last cell agree more often too.
    related *= np.clip(related.sum() / max(independent.sum(), 1e-9), 1, _EXCESS)
    return np.asarray(np.maximum(independent, related))


def _without_derived(columns: list[Codes]) -> list[Codes]:
    """The coarsest columns of distinct rows, if the others plainly follow from them, as a total does."""
    columns = sorted(columns, key=np.max)
    rows, size = np.zeros_like(columns[0]), len(columns[0])
    pairs = expected = size * (size - 1) / 2
    for count, column in enumerate(columns, 1):
        rows, sizes = joint([rows, column]), np.bincount(column)
        expected *= np.dot(sizes, sizes - 1) / max(2 * pairs, 1)
        if rows.max() == size - 1:
            # Many others are measurements, as where each row is one shop in one week.
            return columns[:count] if expected > _TELLING and len(columns) <= 2 * count else columns
    return columns


def _variables(distinct: NDArray[np.float64]) -> list[Codes]:
    """The columns as ranks, so that an age and its square count once. One-hot flags become one column too."""
    ranks = (np.unique(column, return_inverse=True)[1] for column in distinct.T)
    columns = list({column.tobytes(): column for column in ranks}.values())
    flags = np.array([column for column in columns if column.max() == 1], np.float32)
    variables = [column for column in columns if column.max() != 1]
    together, waiting = flags @ flags.T > 0, list(range(len(flags)))
    while waiting:
        chosen, clashes = [], np.zeros(len(flags), bool)
        for flag in waiting:
            if not clashes[flag]:
                chosen.append(flag)
                clashes |= together[flag]
        variables.append((np.arange(1, len(chosen) + 1) @ flags[chosen]).astype(np.intp))
        waiting = [flag for flag in waiting if flag not in chosen]
    return variables
