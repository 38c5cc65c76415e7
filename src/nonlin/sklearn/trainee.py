"""A network in training. Its weights lie in one flat buffer, so that one kernel updates them all."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nonlin.adapters.numpy.arguments import Array, DType
from nonlin.adapters.numpy.launch import aligned_empty
from nonlin.catalogue.rectifiers import identity
from nonlin.function import Activation
from nonlin.function.layers import arranged
from nonlin.graph.network.graph import chain, operands_of
from nonlin.graph.nodes import Node
from nonlin.sklearn.fusion import sum_of_products
from nonlin.sklearn.losses import Loss


class Weights:
    """Views of `flat`: every layer's coefficients, then their intercepts, then their learned parameters."""

    def __init__(self, widths: Sequence[int], activations: Sequence[Activation], dtype: DType) -> None:
        shapes = [*itertools.pairwise(widths), *((width,) for width in widths[1:])]
        shapes += [np.shape(f.params[name]) for f in activations for name in f.learned]
        edges = [0, *itertools.accumulate(map(math.prod, shapes))]
        self.flat = aligned_empty((edges[-1],), dtype)
        parts = (self.flat[edges[i] : edges[i + 1]].reshape(shape) for i, shape in enumerate(shapes))
        self.coefs, self.intercepts = ([next(parts) for _ in widths[1:]] for _ in range(2))
        self.learned = [{name: next(parts) for name in f.learned} for f in activations]
        self.penalised = self.flat[: edges[len(self.coefs)]]
        self.dense_size = edges[2 * len(self.coefs)]  # Of the coefficients and intercepts together.


class Trainee:
    def __init__(
        self, widths: Sequence[int], activations: Sequence[Activation], loss: Loss, dtype: DType
    ) -> None:
        self.widths, self.activations, self.loss, self.dtype = widths, activations, loss, dtype
        self.weights, self.gradients = (Weights(widths, activations, dtype) for _ in range(2))
        for activation, learned in zip(activations, self.weights.learned, strict=True):
            for name, values in learned.items():
                values[...] = activation.params[name]
        self._bindings = [f._binding for f in (*activations, identity)]
        # Every layer has a bias. Only the graph is wanted here, so an empty tuple stands for each array.
        self._layers = [arranged(binding, (), ())[0] for binding in self._bindings]
        self.graph = chain(*self._layers)
        self._squares = np.empty(1, dtype)
        self._add_squares = sum_of_products(self.weights.penalised, self.weights.penalised, self._squares)

    def load(self, coefs: Sequence[Array], intercepts: Sequence[Array]) -> None:
        parts = [np.ravel(part) for part in (*coefs, *intercepts)]
        np.concatenate(parts, out=self.weights.flat[: self.weights.dense_size])

    def operands(self) -> dict[Node, Any]:
        """The graph's weights, biases and parameters. They are views, and so follow each update."""
        numbers: dict[Node, Any] = {}
        for number, (layer, binding) in enumerate(zip(self._layers, self._bindings, strict=True)):
            numbers.update(zip(operands_of(layer, number).parameters, binding.values, strict=False))
        return numbers | self.by_operand(self.weights)

    def by_operand(self, weights: Weights) -> dict[Node, Array]:
        """Each of these arrays as the graph takes it."""
        views: dict[Any, Array] = {}
        for number, (layer, binding) in enumerate(zip(self._layers, self._bindings, strict=True)):
            weight, bias, parameters = operands_of(layer, number)
            views[weight], views[bias] = weights.coefs[number].T, weights.intercepts[number]
            by_name = dict(zip(binding.numbers, parameters, strict=False))
            for name, values in (*weights.learned, {})[number].items():
                # A vector has an operand for each coefficient.
                names = binding.variant.vectors.get(name, (name,))
                for operand, row in zip(names, values.reshape(len(names), -1), strict=True):
                    views[by_name[operand]] = row.squeeze()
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
