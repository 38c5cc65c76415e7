"""Prediction, in blocks of rows. It keeps no state, so threads can share an estimator."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nonlin.function import Activation
from nonlin.ndarrays.arguments import Array
from nonlin.sklearn.errors import DivergenceError
from nonlin.sklearn.layers import for_prediction

_BLOCK_BYTES = 256 * 1024  # Of the widest layer: it stays in the second-level cache.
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
    dtype = np.promote_types(X.dtype, coefs[0].dtype)
    coefs = [coef.astype(dtype, copy=False) for coef in coefs]
    activations = [for_prediction(activation) for activation in activations]

    def results(block: Any) -> Array:
        values = block.astype(dtype, copy=False) @ coefs[0]
        for i, activation in enumerate(activations):
            values += intercepts[i]
            values = activation(values, out=values) @ coefs[i + 1]
        values += intercepts[-1]
        return finish(require_finite(values))

    count = X.shape[0]
    rows = max(_BLOCK_BYTES // (max(map(len, intercepts)) * dtype.itemsize), _FEWEST_ROWS)
    if count <= rows:
        return results(X)
    first = results(X[:rows])
    everything = np.empty((count, *first.shape[1:]), first.dtype)
    everything[:rows] = first
    for start in range(rows, count, rows):
        everything[start : start + rows] = results(X[start : start + rows])
    return everything


def require_finite(outputs: Array) -> Array:
    if not np.isfinite(outputs).all():
        raise DivergenceError(
            f"the network's output is not finite in {outputs.dtype}: these samples overflow it, or leave "
            "an activation's domain. Scale them as the training data was scaled."
        )
    return outputs
