"""Dense layers, one after another: what back ends and adapters know of a network."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

from nonlin.graph.caching import cached_property
from nonlin.graph.nodes import apply
from nonlin.graph.program import Operand, Program, Result, Role

_SUM = apply("input", value="x")
IDENTITY = Program((Operand(_SUM),), (Result(_SUM),))


class Layer(NamedTuple):
    """Each of the program's inputs is a *sum*, x @ weight.T + bias. A gated layer has two."""

    program: Program
    biased: tuple[bool, ...]  # For each sum.

    @property
    def is_linear(self) -> bool:
        return self.program.results[0].node is self.program.x

    @property
    def is_random(self) -> bool:
        return self.program.operands[-1].role is Role.NOISE


class Positions(NamedTuple):
    """Where one layer's operands are among a chain's."""

    weights: tuple[int, ...]
    biases: tuple[int | None, ...]
    parameters: range  # The program's operands after its inputs.


@dataclass(frozen=True, eq=False)
class Chain:
    """Its operands are x and then, for each layer: each weight with any bias, and the parameters."""

    layers: tuple[Layer, ...]

    @cached_property
    def positions(self) -> tuple[Positions, ...]:
        found, at = [], 1
        for program, biased in self.layers:
            weights = [at + index + sum(biased[:index]) for index in range(len(biased))]
            biases = [weight + 1 if flag else None for weight, flag in zip(weights, biased, strict=True)]
            start = at + len(biased) + sum(biased)
            at = start + len(program.operands) - len(biased)
            found.append(Positions(tuple(weights), tuple(biases), range(start, at)))
        return tuple(found)

    @cached_property
    def arrays(self) -> tuple[int, ...]:
        """The positions of x, the weights and the biases, which decide the result's dtype."""
        return (0, *(i for at in self.positions for i in (*at.weights, *at.biases) if i is not None))

    @cached_property
    def weights(self) -> tuple[int, ...]:
        return tuple(position for at in self.positions for position in at.weights)

    @cached_property
    def is_linear(self) -> bool:
        """Whether it is one layer with no activation."""
        return len(self.layers) == 1 and self.layers[0].is_linear

    @cached_property
    def is_random(self) -> bool:
        return any(layer.is_random for layer in self.layers)

    @cached_property
    def singles(self) -> tuple[tuple["Chain", slice], ...]:
        """Each layer as a chain of its own, with its part of the operands."""
        return tuple(
            (chain_of(layer), slice(at.weights[0], at.parameters.stop))
            for layer, at in zip(self.layers, self.positions, strict=True)
        )


@functools.lru_cache(maxsize=1024)
def chain_of(*layers: Layer) -> Chain:
    """Equal layers give the same object, so that their calls share launches."""
    return Chain(layers)
