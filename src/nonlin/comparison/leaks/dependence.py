"""How closely the target follows a row's group, or its neighbours in time."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nonlin.comparison.dataset import Dataset
from nonlin.comparison.leaks.codes import Codes

_MOST_CLASSES = 10
_WEAKEST_CORRELATION = 0.2  # In a large table, a drift too slight to raise a score is still beyond chance.
_STANDARD_ERRORS = 3


def explained(data: Dataset, groups: Codes) -> float:
    """The share of the target's variance that lies between the groups, beyond what their number explains."""
    target = pd.DataFrame(_centred_target(data))
    within = target - target.groupby(groups).transform("mean")
    freedom = max(data.rows - len(np.unique(groups)), 1)
    return float(1 - np.sum(within.to_numpy() ** 2) / freedom / target.var().sum())


def follows_neighbours(data: Dataset, times: Codes, groups: Codes) -> bool:
    """Whether the target's mean is like the last one's, from date to date or from group to group."""
    target = pd.DataFrame(_centred_target(data))
    for keys in ([times], [times, groups]):
        # Dividing a sum by the root of its count gives busy and quiet dates the same spread.
        sets = target.groupby(keys)
        series = sets.sum().to_numpy() / np.sqrt(sets.size().to_numpy())[:, None]
        products = np.sum(series[1:] * series[:-1], axis=1)
        # The error is estimated from the products, so that two neighbours of a rare class prove nothing.
        chance = _STANDARD_ERRORS * np.linalg.norm(products)
        if products.sum() > max(chance, _WEAKEST_CORRELATION * np.sum(series**2)):
            return True
    return False


def _centred_target(data: Dataset) -> NDArray[np.float64]:
    """A flag for each of the commonest classes, or the values' ranks, which no outlier can sway."""
    y = data.y[: data.rows]
    if data.classes:
        columns = y[:, None] == np.argsort(-np.bincount(y), kind="stable")[:_MOST_CLASSES]
    else:
        columns = pd.DataFrame(y).rank().to_numpy()
    return np.asarray(columns - columns.mean(axis=0))
