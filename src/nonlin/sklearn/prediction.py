"""A fitted estimator's attributes as a Network, and its predictions."""

import functools
import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nonlin.adapters.numpy.arguments import Array
from nonlin.function import Activation
from nonlin.network import Network
from nonlin.sklearn.activations import is_random
from nonlin.sklearn.data import dtype_of
from nonlin.sklearn.divergence import require_finite

_BLOCK_VALUES = 1 << 19  # The widest layer has so many for one block of rows.
_FEWEST_ROWS = 1024

# Each estimator's latest network, with what it was made from. It is kept here because predicting must not
# change an estimator, nor add to its pickle.
_latest: dict[int, tuple[list[Any], Network, object]] = {}  # By id, since a subclass may not be hashable.


def network_of(
    coefs: Sequence[Any], intercepts: Sequence[Any], hidden: Sequence[Activation], last: Activation | None
) -> Network:
    """A random activation acts as its mean. Weights that were typed as lists or integers are copied."""
    dtype = dtype_of(coefs)
    steady = [f.with_params(training=False) if is_random(f) else f for f in hidden]
    layers = []
    for coef, intercept, activation in zip(coefs, intercepts, [*steady, last], strict=True):
        weight, bias = np.asarray(coef, dtype).T, np.asarray(intercept, dtype).reshape(-1)
        # As in scikit-learn, one number serves all the units.
        layers.append(
            (weight, np.broadcast_to(bias, len(weight)) if bias.size == 1 < len(weight) else bias, activation)
        )
    return Network(layers)


def sums_network(
    estimator: Any, coefs: Sequence[Any], intercepts: Sequence[Any], hidden: Sequence[Activation]
) -> Network:
    """Without the output activation. Making it anew would take longer than predicting a few rows does."""
    parts = [*coefs, *intercepts, *hidden]
    earlier, network, _ = _latest.get(key := id(estimator), ((), None, None))
    if network and len(earlier) == len(parts) and all(map(operator.is_, earlier, parts)):
        return network
    network, dtype = network_of(coefs, intercepts, hidden, None), dtype_of(coefs)
    # It is kept only if it holds the estimator's own arrays, since a copy could go stale.
    if all(type(a) is np.ndarray and a.dtype == dtype for a in (*coefs, *intercepts)):
        forget = functools.partial(_latest.pop, key)
        _latest[key] = parts, network, weakref.ref(estimator, forget)
    return network


def predict(network: Network, X: Any, finish: Callable[[Array], Array]) -> Array:
    """`finish` turns the output layer's sums for a block of rows into their results, while they are in
    cache."""
    count, rows = X.shape[0], _FEWEST_ROWS
    if count > rows:  # Working out the block size would be a good part of a small call's time.
        rows = max(_BLOCK_VALUES // max(len(layer.weight) for layer in network.layers), rows)
    if count <= rows:
        return finish(require_finite(network(X)))
    for start in range(0, count, rows):
        results = finish(require_finite(network(X[start : start + rows])))
        if not start:
            everything = np.empty((count, *results.shape[1:]), results.dtype)
        everything[start : start + rows] = results
    return everything
