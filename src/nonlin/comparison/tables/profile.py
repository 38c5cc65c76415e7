"""What a column held in training, by which its new cells are judged."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

_LEAST_REACH = 10


@dataclass(frozen=True)
class Profile:
    """It is saved with a model, so it holds no row's value, not even the largest."""

    gaps: bool  # Whether any cell was empty.
    centre: float = 0.0
    spread: float = 1.0
    reach: int = _LEAST_REACH  # Every number was within this many spreads of the centre.
    whole: bool | None = None  # Whether all the numbers were whole, if that is known.

    @classmethod
    def of_numbers(cls, values: NDArray[np.float64]) -> Profile:
        present = values[~np.isnan(values)]
        if not present.size:
            return cls(gaps=True)
        centre, spread = float(present.mean()), float(np.ptp(present) and present.std()) or 1.0
        reach = _reach(np.abs(present - centre).max() / spread)
        return cls(len(present) < len(values), centre, spread, reach, not np.any(present % 1))

    @classmethod
    def from_scaling(cls, centre: float, spread: float) -> Profile:
        """For a model that was stored with nothing more. A column of 0 and 1 is known by its variance."""
        is_flag = spread > 0 and math.isclose(spread * spread, centre * (1 - centre))
        return cls(True, centre, spread, _reach(max(centre, 1 - centre) / spread if is_flag else 0))

    @property
    def size(self) -> float:
        """The numbers' root mean square."""
        return math.hypot(self.centre, self.spread)

    def is_far(self, values: NDArray[np.float64]) -> NDArray[np.bool_]:
        return np.abs(values - self.centre) > self.reach * self.spread


def _reach(farthest: float) -> int:
    # The margin lets a rounded copy of the farthest number through.
    return max(_LEAST_REACH, math.ceil(1.001 * farthest))
