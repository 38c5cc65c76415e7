"""The loss and the gradients for one batch, as a fixed list of steps on fixed buffers."""

from typing import Any

import numpy as np

from nonlin.adapters.numpy.arguments import Array
from nonlin.adapters.numpy.passes import SparseBatch, bound_passes
from nonlin.sklearn.data import Data
from nonlin.sklearn.fusion import buffer, fuse, sum_of_products
from nonlin.sklearn.losses import SAMPLE_WEIGHT, SUM, TARGET
from nonlin.sklearn.model import Model


class Batch:
    """It serves any `size` samples."""

    def __init__(self, model: Model, data: Data, size: int, rng: np.random.Generator | None = None) -> None:
        self.data, self.size, self.dense = data, size, isinstance(data.X, np.ndarray)
        loss, dtype, outputs = model.loss, model.dtype, model.widths[-1]
        shape = size, model.widths[0]
        self.samples: Any = buffer(*shape, dtype) if self.dense else SparseBatch(shape, dtype)
        self.targets = buffer(size, data.targets.shape[1], dtype)
        self.sample_weight, self.loss = np.ones(size, dtype), np.empty(1, dtype)
        self.divisor = outputs if loss.averaged else 1
        sums, delta = buffer(size, outputs, dtype), buffer(size, outputs, dtype)
        losses = buffer(size, 1 if loss.across_units else outputs, dtype)
        operands = model.operands(self.samples, rng)
        passes = bound_passes(model.chain, operands, sums, delta, model.by_position(model.gradients))
        inputs = {SUM: sums, TARGET: self.targets, SAMPLE_WEIGHT: self.sample_weight[:, None]}
        self.steps = [
            *passes.forward,
            fuse(inputs, [(loss.gradient, delta), (loss.value, losses)], 1 if loss.across_units else None),
            sum_of_products(losses.ravel(), np.ones(losses.size, dtype), self.loss),
            *passes.backward,
        ]

    def __call__(self, rows: Array) -> tuple[float, float]:
        """Fill the model's gradients, and return the loss and the weight. All are sums over `rows`."""
        X, targets, sample_weight = self.data
        # With the mode "clip", `take` writes straight into the buffer, where the default makes a copy.
        if self.dense:
            X.take(rows, 0, self.samples, "clip")
        else:
            self.samples.matrix = X[rows]
        targets.take(rows, 0, self.targets, "clip")
        weight: float = self.size
        if sample_weight is not None:
            weight = float(sample_weight.take(rows, 0, self.sample_weight, "clip").sum())
        for step in self.steps:
            step()
        return self.loss.item() / self.divisor, weight
