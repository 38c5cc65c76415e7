"""A network's weights and gradients, each in one flat buffer, so that one kernel updates them all."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from nonlin.adapters.numpy.arguments import Array, DType
from nonlin.function import Activation
from nonlin.sklearn.fusion import buffer
from nonlin.sklearn.losses import Loss


class Weights:
    """Every layer's coefficients, then every layer's intercepts, as views of `flat`."""

    def __init__(self, widths: Sequence[int], dtype: DType) -> None:
        shapes = [*itertools.pairwise(widths), *((width,) for width in widths[1:])]
        edges = [0, *itertools.accumulate(map(math.prod, shapes))]
        self.flat = buffer(1, edges[-1], dtype)[0]
        parts = [self.flat[edges[i] : edges[i + 1]].reshape(shape) for i, shape in enumerate(shapes)]
        layers = len(widths) - 1
        self.coefs, self.intercepts = parts[:layers], parts[layers:]
        self.penalised = self.flat[: edges[layers]]


class Network:
    def __init__(
        self, widths: Sequence[int], activations: Sequence[Activation], loss: Loss, dtype: DType
    ) -> None:
        self.widths, self.activations, self.loss, self.dtype = widths, activations, loss, dtype
        self.weights, self.gradients = Weights(widths, dtype), Weights(widths, dtype)

    def load(self, coefs: Sequence[Array], intercepts: Sequence[Array]) -> None:
        np.concatenate([np.ravel(part) for part in (*coefs, *intercepts)], out=self.weights.flat)

    def randomise(self, random_state: np.random.RandomState, narrow: Sequence[bool]) -> None:
        """Glorot's uniform weights, drawn in scikit-learn's order. It narrows them for the sigmoid."""
        for coef, intercept, flag in zip(self.weights.coefs, self.weights.intercepts, narrow, strict=True):
            bound = math.sqrt((2 if flag else 6) / sum(coef.shape))
            for part in (coef, intercept):
                part[...] = random_state.uniform(-bound, bound, part.shape)

    def penalty(self, alpha: float) -> float:
        coefs = self.weights.penalised
        return 0.5 * alpha * float(coefs.dot(coefs))
