"""The forward and backward pass over one batch, as a fixed list of steps on fixed buffers.

Buffers have a row for each unit and a column for each sample. So vectors run along the batch,
and are full even in a layer of one or ten units.
"""

from functools import partial
from typing import Any

import numpy as np

from nonlin.adapters.numpy.arguments import Array
from nonlin.graph import primitives as p
from nonlin.sklearn.data import Data
from nonlin.sklearn.fusion import Step, buffer, fuse, leaf
from nonlin.sklearn.layers import BIAS, PRODUCT, activate
from nonlin.sklearn.losses import TARGET, UNIT
from nonlin.sklearn.network import Network

_TERM, _FACTOR = leaf("term"), leaf("factor")
_SCALED = _TERM * _FACTOR
_TOTAL = p.row_sum(_SCALED)


def _scale_and_sum(terms: Array, factors: Array, totals: Array) -> Step:
    return fuse({_TERM: terms, _FACTOR: factors}, [(_SCALED, terms), (_TOTAL, totals[:, None])], axis=1)


class Backprop:
    """Computes the loss and gradients for batches of exactly `size` samples."""

    def __init__(
        self, network: Network, data: Data, size: int, rng: np.random.Generator | None = None
    ) -> None:
        self.network, self.data, self.size = network, data, size
        self.dense = isinstance(data.X, np.ndarray)
        self.samples: Any = buffer(size, network.widths[0], network.dtype) if self.dense else None
        self.targets = self._buffer(len(data.targets))
        self.sample_weight = np.ones((1, size), network.dtype)
        self.losses = np.empty(1 if network.loss.across_units else network.widths[-1], network.dtype)
        self.divisor = network.widths[-1] if network.loss.averaged else 1
        self.values = [self._buffer(width) for width in network.widths[1:]]
        self.slopes = [self._buffer(width) for width in network.widths[1:-1]]
        delta = self._buffer(network.widths[-1])
        self.steps = [*self._forward(rng), *self._loss(delta), *self._backward(delta)]

    def __call__(self, rows: Array) -> tuple[float, float]:
        """Fill the network's gradients, and return the loss and the weight. All are sums over `rows`."""
        X, targets, sample_weight = self.data
        # With the mode "clip", `take` writes straight into the buffer, where the default makes a copy.
        if self.dense:
            X.take(rows, 0, self.samples, "clip")
        else:
            self.samples = X[rows]
        targets.take(rows, 1, self.targets, "clip")
        weight: float = self.size
        if sample_weight is not None:
            weight = float(sample_weight.take(rows, 0, self.sample_weight[0], "clip").sum())
        for step in self.steps:
            step()
        return sum(self.losses.tolist()) / self.divisor, weight

    def _buffer(self, units: int) -> Array:
        return buffer(units, self.size, self.network.dtype)

    def _forward(self, rng: np.random.Generator | None) -> list[Step]:
        weights, values = self.network.weights, self.values
        first = weights.coefs[0]
        steps: list[Step] = [
            partial(np.matmul, first.T, self.samples.T, values[0])
            if self.dense
            else lambda: np.copyto(values[0].T, self.samples @ first)
        ]
        for i, activation in enumerate(self.network.activations):
            steps += activate(activation, values[i], weights.intercepts[i][:, None], self.slopes[i], rng)
            steps.append(partial(np.matmul, weights.coefs[i + 1].T, values[i], values[i + 1]))
        return steps

    def _loss(self, delta: Array) -> list[Step]:
        network, loss = self.network, self.network.loss
        inputs = {
            PRODUCT: self.values[-1],
            BIAS: network.weights.intercepts[-1][:, None],
            TARGET: self.targets,
        }
        if loss.across_units:
            inputs[UNIT] = np.arange(len(delta), dtype=network.dtype)[:, None]
        losses = self._buffer(len(self.losses))
        return [
            fuse(inputs, [(loss.gradient, delta), (loss.value, losses)], 0 if loss.across_units else None),
            _scale_and_sum(losses, self.sample_weight, self.losses),
            _scale_and_sum(delta, self.sample_weight, network.gradients.intercepts[-1]),
        ]

    def _backward(self, delta: Array) -> list[Step]:
        weights, gradients = self.network.weights, self.network.gradients
        steps: list[Step] = []
        for i in reversed(range(len(self.slopes))):
            below, coefs = self.values[i], weights.coefs[i + 1]
            # Once a layer's values have given this gradient, their memory takes the layer's delta.
            steps += [
                partial(np.matmul, below, delta.T, gradients.coefs[i + 1]),
                partial(np.matmul, coefs, delta, below)
                if len(delta) > 1
                # NumPy does not hand an outer product to BLAS, and is slow at it.
                else fuse({PRODUCT: below, _TERM: delta, _FACTOR: coefs}, [(_SCALED, below)]),
                _scale_and_sum(below, self.slopes[i], gradients.intercepts[i]),
            ]
            delta = below
        first = gradients.coefs[0]
        if self.dense:
            return [*steps, partial(np.matmul, self.samples.T, delta.T, first)]
        return [*steps, lambda: np.copyto(first, self.samples.T @ delta.T)]
