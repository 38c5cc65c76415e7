"""The definition of cross-entropy, along the last axis, in long double."""

import numpy as np

from . import measure
from .formats import FLOAT64, cast, largest
from .rowwise import Rows


def _total(values):
    return values.sum(-1, keepdims=True)


@measure.quietly
def expect(x, labels, grad, smoothing=0.0, mask=True, ignored=-100):
    """What the contract expects of each row's loss (with the axis kept) and of the gradient for x."""
    rows, mask = Rows(x, mask), np.broadcast_to(mask, x.shape)
    counted = (labels != ignored)[..., None] if labels.ndim < x.ndim else True
    given = labels[..., None] == np.arange(x.shape[-1]) if labels.ndim < x.ndim else cast(labels, FLOAT64)
    smoothing = np.longdouble(smoothing)
    target = np.where(mask, (1 - smoothing) * given + smoothing / np.maximum(_total(mask), 1), 0)
    terms = np.where(target == 0, 0, -target * rows.log_softmax)
    loss = np.where(counted, np.where(np.isnan(rows.top), np.nan, _total(terms)), 0)

    grad = cast(cast(grad, FLOAT64), np.longdouble)[..., None]
    slope, size = rows.softmax * _total(target) - target, rows.softmax * _total(target) + target
    if labels.ndim < x.ndim and not smoothing:  # The label's own entry is held to the others' sum.
        others = _total(np.where(given, 0, rows.softmax))
        slope, size = np.where(given, -others, slope), np.where(given, others, size)
    gradient = np.where(counted & mask, np.where(np.isnan(rows.top), np.nan, grad * slope), 0)
    # A product cannot recover a finite answer from a log-probability that has itself overflowed.
    overflowed = ((terms > largest(x.dtype) * target) & np.isfinite(terms)).any(-1, keepdims=True)
    return (
        measure.summed(x[..., :1], loss, loss, rows.lead).only(~overflowed),
        measure.summed(x, gradient, abs(grad) * size, rows.distance).only(np.isfinite(rows.top)),
    )
