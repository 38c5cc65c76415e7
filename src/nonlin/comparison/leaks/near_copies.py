"""Finds small sets of rows that are far closer to each other than to any other row."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components
from sklearn.neighbors import NearestNeighbors

from nonlin.comparison.dataset import Dataset
from nonlin.comparison.images import Images
from nonlin.comparison.leaks.codes import Codes, codes_of, firsts, joint

# By chance, even on a line, under a third of the rows have a neighbour so many times as far as the last.
_GAP = 4
_LARGEST_SET = 20  # A larger cluster is a kind of row, which training must see.
_FEWEST_SETS = 20
_FEWEST_COLUMNS = 3
_FEWEST_VALUES = 20  # A column with fewer would make clusters of its own.
_SAMPLE = 200


def find_near_copies(data: Dataset) -> Codes | None:
    """Codes that only near copies share. None unless most of a table's rows have one."""
    if isinstance(data.features, Images):
        return None
    numbers = data.features[: data.rows, ~data.categorical]
    numbers = numbers[:, [len(np.unique(column)) >= _FEWEST_VALUES for column in numbers.T]]
    if numbers.shape[1] < _FEWEST_COLUMNS:
        return None
    rows = joint(numbers.T)
    points = numbers[firsts(rows)]
    if len(points) < 2 * _FEWEST_SETS:
        return None
    points /= np.nanmax(abs(points), axis=0)  # So that no square overflows.
    points = np.nan_to_num((points - np.nanmean(points, axis=0)) / np.nanstd(points, axis=0))
    radius = _radius(points)
    # The measured settings of a factorial design form clusters even when each column is shuffled alone.
    if radius is None or _radius(np.random.default_rng(0).permuted(points, axis=0)) is not None:
        return None
    nearest = NearestNeighbors(n_neighbors=_LARGEST_SET).fit(points).kneighbors_graph(mode="distance")
    nearest.data = (nearest.data < radius).astype(float)
    nearest.eliminate_zeros()
    count, sets = connected_components(nearest, directed=False)
    return codes_of(sets[rows]) if count >= _FEWEST_SETS else None


def _radius(points: NDArray[np.float64]) -> float | None:
    """A distance in the gap between a row's near copies and the other rows, if most rows have such a gap."""
    sample = np.random.default_rng(0).permutation(len(points))[:_SAMPLE]
    search = NearestNeighbors(n_neighbors=_LARGEST_SET + 1, algorithm="brute").fit(points)
    distances = search.kneighbors(points[sample])[0][:, 1:]
    inner, outer = distances[:, :-1], distances[:, 1:]
    is_gap = outer > _GAP * inner
    has_gap = is_gap.any(axis=1)
    if has_gap.mean() <= 0.5:
        return None
    widest = np.argmax(np.where(is_gap, outer - inner, 0), axis=1)
    return float(np.median(np.sqrt(inner * outer)[has_gap, widest[has_gap]]))
