"""The one interpreter of network graphs. It serves any array library, which a subclass supplies."""

import functools
import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from nonlin.adapters.axes import Reshaping
from nonlin.adapters.dispatch import adapter_for
from nonlin.graph.network.adjoint import Passes
from nonlin.graph.network.graph import Layer, NetworkGraph
from nonlin.graph.network.nodes import JOINED, PIECE, Kind, kind_of
from nonlin.graph.network.schedule import Operation
from nonlin.graph.network.shapes import widths
from nonlin.graph.program import Program

Arrays: TypeAlias = Sequence[Any]
LayerRunner: TypeAlias = Callable[[Layer, Arrays], Arrays]


class Layers(ABC):
    reshaping: Reshaping

    @abstractmethod
    def converted(self, graph: NetworkGraph, operands: Arrays) -> list[Any]:
        """With x, the weights and the biases as this library's arrays, and x of their common float type."""

    @abstractmethod
    def product(self, x: Any, weight: Any, bias: Any) -> Any:
        """x @ weight.T + bias, by the library's own operations. It may be in the compute type."""

    @abstractmethod
    def cast(self, array: Any, like: Any) -> Any:
        """As this library's array, with the other's dtype and device."""

    @abstractmethod
    def concatenated(self, batches: Arrays) -> Any:
        """Along the last axis."""

    def columns(self, matrix: Any, indices: Sequence[int]) -> Arrays:
        return [matrix[:, index] for index in indices]

    def zeros(self, shaped: Any, like: Any) -> Any:
        return self.cast(np.zeros(tuple(getattr(shaped, "shape", ()))), like)

    def like_result(self, grad: Any, y: Any) -> Any:
        """A user's gradient for y, checked and converted."""
        if type(grad) is not type(y) or grad.dtype != y.dtype:
            grad = self.cast(grad, y)
        if list(grad.shape) != list(y.shape):
            raise ValueError(
                f"the gradient has shape {tuple(grad.shape)}, but the result has shape {tuple(y.shape)}"
            )
        return grad

    def snapshot(self, operand: Any) -> Any:
        """A copy, if it is an array that can be written to."""
        return operand.copy("K") if isinstance(operand, np.ndarray) else operand

    def total(self, rows: Any) -> Any:
        """The sum along the first axis."""
        return self.reshaping.sum(rows, 0)

    def evaluate(self, program: Program, operands: Arrays) -> list[Any]:
        results = adapter_for(*operands).evaluate(program, operands, -1 if program.rowwise else None, None)
        return [results] if len(program.results) == 1 else list(results)

    def is_by_column(self, weight: Any) -> bool:
        """Whether a weight lies in memory column by column, as its gradient then should."""
        return False

    def checked(self, graph: NetworkGraph, operands: Arrays) -> list[Any]:
        operands = self.converted(graph, operands)
        widths(graph, [getattr(a, "shape", ()) for a in operands])
        return operands

    def snapshots(self, graph: NetworkGraph, operands: Arrays) -> list[Any]:
        """The operands as they are now, whatever is written to them later."""
        return [*map(self.snapshot, self.converted(graph, operands))]

    def with_noise(self, graph: NetworkGraph, operands: Arrays) -> list[Any]:
        """With a draw in the place of each random layer's `rng`."""
        operands, ops = self.checked(graph, operands), self.reshaping
        x, weights = operands[0], graph.weights
        for position in graph.noises:
            units = operands[weights[graph.operands[position].value.layer]].shape[0]
            like = ops.broadcast_to(self.cast(0.0, x), (*ops.shape(x)[:-1], units))
            operands[position] = adapter_for(like).uniform(like, operands[position])
        return operands

    def run(self, graph: NetworkGraph, operands: Arrays) -> Arrays:
        """The results, and then what the graph keeps."""
        return self.run_checked(graph, self.checked(graph, operands))

    def differentiable(self, graph: NetworkGraph, operands: Arrays) -> Arrays:
        """As `run`, for a call that the library's autograd may follow."""
        return self.run(graph, operands)

    def run_checked(self, graph: NetworkGraph, operands: Arrays) -> Arrays:
        return self.interpreted(graph, operands, self.layer_by_library)

    def gradients(self, passes: Passes, operands: Arrays, kept: Arrays, grads: Arrays) -> Arrays:
        return self.run_checked(passes.backward, passes.for_backward(operands, kept, grads))

    def interpreted(self, graph: NetworkGraph, operands: Arrays, run_layer: LayerRunner) -> list[Any]:
        values = dict(zip((*graph.operands, *graph.given), operands, strict=True))
        for operation, layer, dead in graph.by_layer:
            arguments = [values[node] for node in operation.arguments]
            results = self.performed(operation, layer, arguments, operands[0], run_layer)
            values.update(zip(operation.results, results, strict=True))
            for node in dead:
                del values[node]
        results = [values[node] for node in (*graph.results, *graph.keeps)]
        for index in graph.repeats:
            results[index] = self.snapshot(results[index])
        return results

    def performed(
        self, operation: Operation, layer: Layer | None, arguments: Arrays, like: Any, run_layer: LayerRunner
    ) -> Arrays:
        """One operation's results. `like` has the call's dtype."""
        if layer:
            return run_layer(layer, self.for_layer(operation, arguments))
        if operation.program:
            return [self.cast(result, like) for result in self.evaluate(operation.program, arguments)]
        if operation.op == JOINED:
            return [self.concatenated([self.cast(batch, like) for batch in arguments])]
        if operation.op == PIECE:
            (index, count), units = operation.results[0].value, arguments[0].shape[-1]
            return [arguments[0][..., index * units // count : (index + 1) * units // count]]
        kind, (own, *batches) = kind_of(operation.results[0]), arguments
        if kind is not Kind.WEIGHT:
            terms = [self._summed_to(getattr(own, "shape", ()), batch) for batch in batches]
        else:
            pairs = zip(batches[::2], batches[1::2], strict=True)
            terms = [
                self._weight_gradient(own, self.cast(a, like), self.cast(b, like), run_layer)
                for a, b in pairs
            ]
        total = functools.reduce(operator.add, terms)
        return [total if kind is Kind.PARAMETER else self.cast(total, like)]

    def for_layer(self, operation: Operation, arguments: Arrays) -> Arrays:
        """A product that goes backwards is a layer with the weight transposed."""
        x, weight, *others = arguments
        return (x, self.transposed(weight), *others) if operation.backwards else arguments

    def layer_by_library(self, layer: Layer, operands: Arrays) -> Arrays:
        x, weight, *others = operands
        bias = others.pop(0) if layer.biased else None
        if layer.by_column:
            results = [self.transposed(self.product(weight, x, None))]
        elif layer.is_linear:
            results = [self.product(x, weight, bias)]
        elif layer.shows_sums:
            sums = self.product(x, weight, bias)
            results = [*self.evaluate(layer.program, [sums, *others]), sums]
        else:
            results = [self.activated(layer, x, weight, bias, others)]
        return results if layer.unrounded else [self.cast(result, x) for result in results]

    def activated(self, layer: Layer, x: Any, weight: Any, bias: Any, parameters: Arrays) -> Any:
        """A layer's values, when nothing else needs its sums."""
        return self.evaluate(layer.program, [self.product(x, weight, bias), *parameters])[0]

    def _weight_gradient(self, weight: Any, a: Any, b: Any, run_layer: LayerRunner) -> Any:
        total = run_layer(WEIGHT_GRADIENT, self.for_weight_gradient(weight, a, b))[0]
        return total if self.is_by_column(weight) else self.transposed(total)

    def for_weight_gradient(self, weight: Any, a: Any, b: Any) -> Arrays:
        """a.T @ b is a layer's product too, in which the rows of the batch take the place of the inputs.

        These are its operands. Its result is transposed unless the weight is by column.
        """
        pair = self.transposed(self.as_rows(a)), self.transposed(self.as_rows(b))
        return pair if self.is_by_column(weight) else pair[::-1]

    def _summed_to(self, shape: Sequence[int], batch: Any) -> Any:
        """The sum along every axis that an operand of this shape is broadcast along."""
        ops, shape = self.reshaping, tuple(shape)
        if len(shape) > 1:
            padded = (1,) * (len(batch.shape) - len(shape)) + shape
            axes = tuple([axis for axis, size in enumerate(padded) if size == 1])
            return ops.reshape(ops.sum(batch, axes) if axes else batch, shape)
        total = self.total(self.as_rows(batch))
        return total if tuple(total.shape) == shape else ops.reshape(self.total(total), shape)

    def transposed(self, matrix: Any) -> Any:
        return self.reshaping.transpose(matrix, (1, 0))

    def as_rows(self, batch: Any) -> Any:
        if len(batch.shape) == 2:
            return batch
        *others, units = self.reshaping.shape(batch)
        return self.reshaping.reshape(batch, (math.prod(others), units))


WEIGHT_GRADIENT = Layer(by_column=True)
