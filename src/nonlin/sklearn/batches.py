"""The loss and the gradients for one batch, as one network graph that is bound to fixed buffers."""

import functools
from typing import Any

import numpy as np

from nonlin.adapters.numpy.arguments import Array
from nonlin.adapters.numpy.binding import bound_graph
from nonlin.adapters.numpy.launch import aligned_empty
from nonlin.graph.network.adjoint import pullback
from nonlin.graph.network.graph import NetworkGraph
from nonlin.graph.network.nodes import Kind, X, applied, operand, over_rows
from nonlin.graph.nodes import Node
from nonlin.sklearn.data import Data
from nonlin.sklearn.losses import Loss
from nonlin.sklearn.trainee import Trainee

_TARGETS, _SAMPLE_WEIGHT = operand(Kind.BATCH, "targets"), operand(Kind.BATCH, "sample weight")
_LOSS = operand(Kind.PARAMETER, "the loss")  # It only gives the loss its shape, that of one number.


@functools.lru_cache(maxsize=256)  # partial_fit asks for the same one on every call.
def _training_step(network: NetworkGraph, loss: Loss, trained: tuple[Node, ...]) -> NetworkGraph:
    """Its results are the gradients, and then the loss."""
    (sums,) = network.results
    gradient, losses = applied(loss.program, sums, _TARGETS, _SAMPLE_WEIGHT)
    results = (*pullback([(sums, gradient)], trained).values(), over_rows(_LOSS, [(losses,)]))
    return NetworkGraph((*network.operands, _TARGETS, _SAMPLE_WEIGHT, _LOSS), results)


class Batch:
    """It serves any `size` samples."""

    def __init__(
        self, trainee: Trainee, data: Data, size: int, rng: np.random.Generator | None = None
    ) -> None:
        self.rng: Any = rng
        self.data, self.size, self.dense = data, size, isinstance(data.X, np.ndarray)
        dtype, gradients = trainee.dtype, trainee.by_operand(trainee.gradients)
        self.targets = aligned_empty((size, data.targets.shape[1]), dtype)
        self.sample_weight, self.loss = np.ones(size, dtype), np.empty((), dtype)
        self.divisor = trainee.widths[-1] if trainee.loss.averaged else 1
        graph = _training_step(trainee.graph, trainee.loss, tuple(gradients))
        noises = [graph.operands[position] for position in graph.noises]
        self.noises = [aligned_empty((size, trainee.widths[node.value.layer + 1]), dtype) for node in noises]
        self.values = {
            X: aligned_empty((size, trainee.widths[0]), dtype) if self.dense else data.X[:size],
            _TARGETS: self.targets,
            _SAMPLE_WEIGHT: self.sample_weight[:, None],
            _LOSS: self.loss,
            **trainee.operands(),
            **dict(zip(noises, self.noises, strict=True)),
            **dict(zip(graph.results, [*gradients.values(), self.loss], strict=True)),
        }
        self.calls = bound_graph(graph, self.values)

    def __call__(self, rows: Array) -> tuple[float, float]:
        """Fill the trainee's gradients, and return the loss and the weight. All are sums over `rows`."""
        samples, targets, sample_weight = self.data
        # With the mode "clip", `take` writes straight into the buffer, where the default makes a copy.
        if self.dense:
            samples.take(rows, 0, self.values[X], "clip")
        else:
            self.values[X] = samples[rows]
        targets.take(rows, 0, self.targets, "clip")
        weight: float = self.size
        if sample_weight is not None:
            weight = float(sample_weight.take(rows, 0, self.sample_weight, "clip").sum())
        for noise in self.noises:
            self.rng.random(dtype=noise.dtype, out=noise)
        for call in self.calls:
            call()
        return self.loss.item() / self.divisor, weight
