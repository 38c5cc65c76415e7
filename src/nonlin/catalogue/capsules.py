"""The activation of capsule networks, which takes a row as one vector."""

from typing import Any

import numpy as np

from nonlin.catalogue.pieces import derived_as, largest_float, rarely, stop_gradient
from nonlin.catalogue.registry import rowwise
from nonlin.catalogue.row_pieces import row_sum, scaled_sum


def _direction(x: Any, where: Any) -> tuple[Any, Any, Any]:
    """The row, scaled if its squares would overflow or vanish; the length of that; and the row's own."""
    x, most = np.where(where, x, 0), largest_float()
    far = most / np.sqrt(np.sqrt(most))  # Scaling by this brings any such row well within range.
    square = row_sum(x * x)
    short = square < 1 / far
    extreme = rarely(short | ~(square < far))  # A sum that overflowed may be NaN.
    scale = stop_gradient(np.where(extreme, np.where(short, far, 1 / far), 1))
    scaled = np.where(extreme, derived_as(np.clip(x, -most, most), x), x) * scale
    length = np.sqrt(row_sum(scaled * scaled))
    return scaled, np.where(length == 0, 1, length), length / scale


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
