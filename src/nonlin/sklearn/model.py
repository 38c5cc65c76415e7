"""A network in training. Its weights lie in one flat buffer, so that one kernel updates them all."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nonlin.adapters.numpy.arguments import Array, DType
from nonlin.catalogue.rectifiers import identity
from nonlin.function import Activation
from nonlin.function.layers import arranged
from nonlin.graph.chain import chain_of
from nonlin.sklearn.fusion import buffer, sum_of_products
from nonlin.sklearn.losses import Loss


class Weights:
    """Views of `flat`: every layer's coefficients, then their intercepts, then their learned parameters."""

    def __init__(self, widths: Sequence[int], activations: Sequence[Activation], dtype: DType) -> None:
        shapes = [*itertools.pairwise(widths), *((width,) for width in widths[1:])]
        shapes += [np.shape(f.params[name]) for f in activations for name in f.learned]
        edges = [0, *itertools.accumulate(map(math.prod, shapes))]
        self.flat = buffer(1, edges[-1], dtype)[0]
        parts = (self.flat[edges[i] : edges[i + 1]].reshape(shape) for i, shape in enumerate(shapes))
        self.coefs, self.intercepts = ([next(parts) for _ in widths[1:]] for _ in range(2))
        self.learned = [{name: next(parts) for name in f.learned} for f in activations]
        self.penalised = self.flat[: edges[len(self.coefs)]]
        self.dense_size = edges[2 * len(self.coefs)]  # Of the coefficients and intercepts together.


class Model:
    def __init__(
        self, widths: Sequence[int], activations: Sequence[Activation], loss: Loss, dtype: DType
    ) -> None:
        self.widths, self.activations, self.loss, self.dtype = widths, activations, loss, dtype
        self.weights, self.gradients = (Weights(widths, activations, dtype) for _ in range(2))
        for activation, learned in zip(activations, self.weights.learned, strict=True):
            for name, values in learned.items():
                values[...] = activation.params[name]
        self._bindings = [f._binding for f in (*activations, identity)]
        self.chain = chain_of(*(arranged(binding, ((), ()))[0] for binding in self._bindings))
        self._squares = np.empty(1, dtype)
        self._add_squares = sum_of_products(self.weights.penalised, self.weights.penalised, self._squares)

    def load(self, coefs: Sequence[Array], intercepts: Sequence[Array]) -> None:
        parts = [np.ravel(part) for part in (*coefs, *intercepts)]
        np.concatenate(parts, out=self.weights.flat[: self.weights.dense_size])

    def operands(self, x: Any, rng: np.random.Generator | None) -> list[Any]:
        """Those of the chain. They are views, and so follow the weights as those are updated."""
        operands = [x]
        for binding in self._bindings:
            operands += arranged(binding._replace(rng=rng), ((), ()))[1]
        for position, view in self.by_position(self.weights).items():
            operands[position] = view
        return operands

    def by_position(self, weights: Weights) -> dict[int, Array]:
        """Each of these arrays as the chain takes it, by its position among the operands."""
        views = {}
        for at, coef, intercept in zip(self.chain.positions, weights.coefs, weights.intercepts, strict=True):
            views[at.weights[0]], views[at.weights[0] + 1] = coef.T, intercept
        for at, binding, learned in zip(self.chain.positions, self._bindings, weights.learned, strict=False):
            position = dict(zip(binding.numbers, at.parameters, strict=False))
            for name, values in learned.items():
                # A vector has an operand for each coefficient.
                names = binding.variant.vectors.get(name, (name,))
                for operand, row in zip(names, values.reshape(len(names), -1), strict=True):
                    views[position[operand]] = row.squeeze()
        return views

    def learned_activations(self) -> list[Activation]:
        """The activations with the present values of their learned parameters."""
        return [
            f.with_params(**{name: _plain(f, name, values) for name, values in own.items()}) if own else f
            for f, own in zip(self.activations, self.weights.learned, strict=True)
        ]

    def penalty(self, alpha: float) -> float:
        self._add_squares()
        return 0.5 * alpha * self._squares.item()  # type: ignore[no-any-return]


def _plain(activation: Activation, name: str, values: Array) -> Any:
    """Python's numbers, unless each unit has its own."""
    return values.tolist() if values.ndim <= (name in activation._formula.vectors) else values
