"""A chain's value and gradients, from matrix products and the activations' programs, in any array library."""

import functools
import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from nonlin.adapters.axes import Reshaping
from nonlin.adapters.dispatch import adapter_for
from nonlin.adapters.layers.shapes import check_shapes
from nonlin.graph.adjoint import pullback
from nonlin.graph.chain import Chain, Layer
from nonlin.graph.program import Program


class Kept(NamedTuple):
    """What the forward pass keeps for the backward pass: a kernel's tape, or each layer's sums and noise."""

    arrays: Sequence[Any]
    is_tape: bool = False


class Layers(ABC):
    """Runs chains with the operations of one library, which a subclass supplies.

    The last operand of a random layer is its `rng`, from which the noise is drawn here.
    """

    reshaping: Reshaping

    @abstractmethod
    def converted(self, chain: Chain, operands: Sequence[Any]) -> list[Any]:
        """With x, the weights and the biases as this library's arrays, and x of their common float type."""

    @abstractmethod
    def product(self, x: Any, weight: Any, bias: Any) -> Any:
        """x @ weight.T + bias, by the library's own operations. It may be in the compute type."""

    @abstractmethod
    def cast(self, array: Any, like: Any) -> Any:
        """As this library's array, with the other's dtype and device."""

    def linear(self, x: Any, weight: Any, bias: Any = None) -> Any:
        """As `product`, but by nonlin's kernel where there is one."""
        return self.product(x, weight, bias)

    def total(self, array: Any) -> Any:
        """The sum along the first axis."""
        return self.reshaping.sum(array, 0)

    def evaluate(self, program: Program, operands: Sequence[Any]) -> list[Any]:
        results = adapter_for(*operands).evaluate(program, operands, -1 if program.rowwise else None, None)
        return [results] if len(program.results) == 1 else list(results)

    def activated(self, layer: Layer, arguments: Sequence[Any]) -> Any:
        """A layer's values, from its sums and its program's other operands."""
        return arguments[0] if layer.is_linear else self.evaluate(layer.program, arguments)[0]

    def noise(self, like: Any, rng: Any) -> Any:
        return adapter_for(like).uniform(like, rng)

    def is_by_column(self, weight: Any) -> bool:
        """Whether a weight lies in memory column by column, as its gradient then should."""
        return False

    def checked(self, chain: Chain, operands: Sequence[Any]) -> list[Any]:
        operands = self.converted(chain, operands)
        check_shapes(chain, operands)
        return operands

    def value(self, chain: Chain, operands: Sequence[Any]) -> Any:
        return self.layer_by_layer(chain, self.checked(chain, operands), None)

    def forward(self, chain: Chain, operands: Sequence[Any]) -> tuple[Sequence[Any], Any, Kept]:
        """The operands as `gradients` takes them, the value, and what is kept."""
        operands, kept = self.checked(chain, operands), list[Any]()
        return operands, self.layer_by_layer(chain, operands, kept), Kept(kept)

    def layer_by_layer(self, chain: Chain, operands: Sequence[Any], kept: list[Any] | None) -> Any:
        values = operands[0]
        for index, (single, part) in enumerate(chain.singles):
            keeps_nothing = index == len(chain.layers) - 1 and single.is_linear  # Backward needs no sums.
            values = self.one_layer(single, [values, *operands[part]], None if keeps_nothing else kept)
        return values

    def one_layer(self, chain: Chain, operands: Sequence[Any], kept: list[Any] | None) -> Any:
        (layer,), (at,), x = chain.layers, chain.positions, operands[0]
        sums = [
            self.linear(x, operands[weight], None if bias is None else operands[bias])
            for weight, bias in zip(at.weights, at.biases, strict=True)
        ]
        given = [operands[index] for index in at.parameters]
        noise = [self.noise(sums[0], given.pop())] if layer.is_random else []
        if kept is not None:
            kept += [self.cast(own, x) for own in sums] + noise
        return self.cast(self.activated(layer, sums + given + noise), x)

    def gradients(
        self, chain: Chain, operands: Sequence[Any], kept: Kept, grad: Any, wanted: tuple[int, ...]
    ) -> list[Any]:
        """The gradients for the operands at the `wanted` positions, which are in increasing order."""
        found: dict[int, Any] = {}
        arguments = list(_arguments(chain, operands, iter(kept.arrays)))
        for index, (layer, at) in reversed(list(enumerate(zip(chain.layers, chain.positions, strict=True)))):
            count = len(at.weights)
            learned = {i: position for i, position in enumerate(at.parameters, count) if position in wanted}
            deltas = [grad]  # The gradients for the layer's sums.
            if learned or not layer.is_linear:
                backward = pullback(layer.program, (*range(count), *learned))
                deltas = self.evaluate(backward, [grad, *arguments[index]])
                found.update(zip(learned.values(), deltas[count:], strict=True))
            inputs = None
            for delta, weight, bias in zip(deltas, at.weights, at.biases, strict=False):
                if weight in wanted:
                    if inputs is None:
                        inputs = (
                            self.activated(chain.layers[index - 1], arguments[index - 1])
                            if index
                            else operands[0]
                        )
                    found[weight] = self.weight_gradient(delta, inputs, operands[weight])
                if bias is not None and bias in wanted:
                    found[bias] = self.cast(self.total(self.as_rows(delta)), delta)
            del inputs  # As large as the next gradient, which need not exist beside it.
            if wanted[0] >= at.weights[0]:
                break
            terms = (
                self.linear(d, self.transposed(operands[w])) for d, w in zip(deltas, at.weights, strict=False)
            )
            grad = found[0] = self.cast(functools.reduce(operator.add, terms), deltas[0])
        return [found[position] for position in wanted]

    def weight_gradient(self, delta: Any, inputs: Any, weight: Any) -> Any:
        """It is a layer's product too, in which the rows of the batch take the place of the inputs."""
        by_unit, by_input = (self.transposed(self.as_rows(array)) for array in (delta, inputs))
        if self.is_by_column(weight):
            return self.transposed(self.cast(self.linear(by_input, by_unit), delta))
        return self.cast(self.linear(by_unit, by_input), delta)

    def transposed(self, matrix: Any) -> Any:
        return self.reshaping.transpose(matrix, (1, 0))

    def as_rows(self, array: Any) -> Any:
        if len(array.shape) == 2:
            return array
        *batch, units = self.reshaping.shape(array)
        return self.reshaping.reshape(array, (math.prod(batch), units))


def _arguments(chain: Chain, operands: Sequence[Any], kept: Iterator[Any]) -> Iterator[list[Any]]:
    """The arguments of each layer's program. Nothing is kept for a last layer that is linear."""
    for layer, at in zip(chain.layers, chain.positions, strict=True):
        sums, given = [next(kept, None) for _ in at.weights], [operands[index] for index in at.parameters]
        yield sums + ([*given[:-1], next(kept)] if layer.is_random else given)
