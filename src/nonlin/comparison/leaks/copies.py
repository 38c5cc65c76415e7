"""Finds the rows that are copies of each other, and tells them from rows that are equal by chance."""

import hashlib
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nonlin.comparison.images import Images
from nonlin.comparison.leaks.chance import beyond_chance
from nonlin.comparison.leaks.codes import Codes, apart, codes_of, joint

_FEW_ROWS = 10  # So few different rows are the settings of an experiment, however often each occurs.
_MANY_ROWS = 30
_SMALL_IMAGE = 64  # Images with more values than this are not equal by chance.


def equal_rows(features: NDArray[np.float64] | Images) -> Codes:
    if not isinstance(features, Images):
        return joint(features.T)
    # Adding 0 turns -0 into 0.
    digests = [hashlib.sha256(image.tobytes()).digest() for piece in features.pieces() for image in piece + 0]
    return codes_of(np.array(digests, object))


def find_copies(features: NDArray[np.float64] | Images, y: NDArray[Any]) -> Codes | None:
    """Codes that only copies share. None if there are none, or chance explains them.

    Rows count as copies by their features. If only those with equal targets stayed together, a test row's
    twins in training would all have other targets, and the score would be too low.
    """
    rows = equal_rows(features)
    if rows[-1] == len(rows) - 1:
        return None
    if isinstance(features, Images):
        if math.prod(features.shape[1:]) > _SMALL_IMAGE:
            return _without_commonplace(rows)
        features = features[np.arange(len(rows))].reshape(len(rows), -1).astype(float)
    if beyond_chance(features, rows):
        return _without_commonplace(rows)
    whole = joint([rows, y])
    is_multiplied = np.gcd.reduce(np.bincount(whole)) > 1  # Every row occurs twice, say, or four times.
    # A finely measured target tells apart the rows that a few coarse features do not.
    if len(np.unique(y)) > whole.max() * (0.5 if is_multiplied else 0.9) and whole.max() > 2 * rows.max():
        is_copied = is_multiplied or beyond_chance(np.column_stack([features, y]), whole)
        return _without_commonplace(whole) if is_copied else None
    return _without_commonplace(rows) if is_multiplied and rows.max() >= _MANY_ROWS else None


def _without_commonplace(rows: Codes) -> Codes | None:
    """A row that would fill a fold, such as an empty one, is a common case that training must see."""
    counts = np.bincount(rows)
    is_common = counts > max(len(rows) / 10, 10 * np.median(counts))
    rows = apart(rows, is_common[rows])
    return rows if _FEW_ROWS <= rows.max() < len(rows) - 1 else None
