"""The activation of capsule networks, which takes a row as one vector."""

from typing import Any

import numpy as np

from nonlin.catalogue.pieces import (
    derived_as,
    largest_float,
    smallest_normal,
    stop_gradient,
)
from nonlin.catalogue.registry import rowwise
from nonlin.catalogue.row_pieces import (
    row_max,
    row_sum,
    scaled_sum,
)


def _direction(x: Any, where: Any) -> tuple[Any, Any, Any]:
    """The row, scaled so that no square overflows or vanishes; the length of that; and the row's own."""
    x = np.where(where, derived_as(np.clip(x, -largest_float(), largest_float()), x), 0)
    scale = stop_gradient(np.clip(row_max(abs(x)), smallest_normal(), largest_float() / 8))
    scaled = x * (1 / scale)
    length = np.sqrt(row_sum(scaled * scaled))
    return scaled, np.where(length == 0, 1, length), length * scale


def _squash_backward(grad: Any, x: Any, where: Any) -> Any:
    """The automatic pass underflows for a short row."""
    scaled, length, norm = _direction(x, where)
    factor = np.where(norm > 1, 1 / (norm + 1 / norm), norm / (1 + norm * norm))
    total, scale = scaled_sum(np.where(where, grad, 0) * scaled / 8)
    along = total / (length * length) * (factor * (2 / (1 + norm * norm) - 1)) * (8 * scale)
    return np.where(where, factor * grad + along * scaled, 0)


@rowwise(pullback=_squash_backward)
def squash(x: Any, where: Any) -> Any:
    """x * n / (1 + n^2), n being the Euclidean length of x along an axis.

    Sabour, Frosst and Hinton, 2017 (capsules). A row keeps its direction and gets a length below 1. A row of
    zeros gives zeros, with no gradient. An infinite entry counts as the largest float, and a masked one as 0.
    """
    scaled, length, norm = _direction(x, where)
    square = norm * norm
    return np.where(
        where, scaled * (np.where(norm > 1, 1 / (1 + 1 / square), square / (1 + square)) / length), 0
    )
