"""PolyNorm along the last axis, as its authors define it, in long double."""

import numpy as np

from . import measure
from .formats import FLOAT64, cast, compute_type


def _wide(array):
    return cast(cast(array, FLOAT64), np.longdouble)


@measure.quietly
def expect(x, grad, mask=True, weight=(1 / 3, 1 / 3, 1 / 3), bias=0.0, eps=1e-6):
    """What the contract expects of the value, of the gradient for x, and of that for the weights."""
    weight, bias, eps = (_wide(np.asarray(p, compute_type(x.dtype))) for p in (weight, bias, eps))
    mask = np.broadcast_to(mask, x.shape)
    u, grad = (np.where(mask, _wide(array), 0) for array in (x, grad))

    def mean(values):
        return values.sum(-1, keepdims=True) / np.maximum(mask.sum(-1, keepdims=True), 1)

    terms, slopes, slope_sizes, by_weight = [bias + 0 * u], [], [], []
    for w, k in zip(weight, range(len(weight), 0, -1), strict=True):
        root = np.sqrt(mean(u ** (2 * k)) + eps)
        normed, factor = u**k / root, w * k * u ** (k - 1) / root
        terms.append(w * normed)
        slopes.append(factor * (grad - normed * mean(grad * normed)))
        slope_sizes.append(abs(factor) * (abs(grad) + abs(normed) * mean(abs(grad * normed))))
        by_weight.append((grad * normed).ravel())
    terms, by_weight = np.where(mask, terms, 0), np.array(by_weight)
    return (
        measure.summed(x, terms.sum(0), abs(terms).sum(0)),
        measure.summed(x, sum(slopes), sum(slope_sizes)),
        measure.summed(cast(weight, compute_type(x.dtype)), by_weight.sum(1), abs(by_weight).sum(1)),
    )


POLY_NORM = {"poly_norm": expect}
