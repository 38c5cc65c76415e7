"""Prediction, in blocks of rows. It keeps no state, so threads can share an estimator."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nonlin.adapters.numpy.arguments import Array
from nonlin.catalogue.rectifiers import identity
from nonlin.function import Activation
from nonlin.sklearn.data import dtype_of
from nonlin.sklearn.divergence import require_finite
from nonlin.sklearn.layers import predicting

_BLOCK_BYTES = 256 * 1024  # A block of the widest layer this large stays in the second-level cache.
_SPARSE_BLOCK_BYTES = 8 * _BLOCK_BYTES  # SciPy is slow to slice a matrix.
_FEWEST_ROWS = 256  # With fewer, BLAS spends its time repacking the weights.


@np.errstate(all="ignore")
def predict(
    X: Any,
    coefs: Sequence[Array],
    intercepts: Sequence[Array],
    activations: Sequence[Activation],
    finish: Callable[[Array], Array],
) -> Array:
    """`finish` turns the output layer's sums for a block of rows into their results."""
    dtype = np.promote_types(X.dtype, dtype_of(coefs))
    layers = [
        (np.asarray(coef, dtype), predicting(activation, np.asarray(bias, dtype)))
        for coef, bias, activation in zip(coefs, intercepts, [*activations, identity], strict=True)
    ]

    def results(block: Any) -> Array:
        values = block.astype(dtype, copy=False)
        for coef, activate in layers:
            values = activate(values @ coef)
        return finish(require_finite(values))

    count = X.shape[0]
    if count <= _FEWEST_ROWS:  # Working out the block size would be a good part of a small call's time.
        return results(X)
    block_bytes = _BLOCK_BYTES if isinstance(X, np.ndarray) else _SPARSE_BLOCK_BYTES
    rows = max(block_bytes // (max([coef.shape[1] for coef, _ in layers]) * dtype.itemsize), _FEWEST_ROWS)
    if count <= rows:
        return results(X)
    first = results(X[:rows])
    everything = np.empty((count, *first.shape[1:]), first.dtype)
    everything[:rows] = first
    for start in range(rows, count, rows):
        everything[start : start + rows] = results(X[start : start + rows])
    return everything
