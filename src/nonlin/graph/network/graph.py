"""A network graph with a calling convention, and the graph of dense layers that follow one another."""

import collections
import functools
from dataclasses import dataclass
from typing import NamedTuple

from nonlin.graph.caching import cached_property
from nonlin.graph.network.nodes import (
    APPLIED,
    IDENTITY,
    OVER_ROWS,
    PRODUCT,
    Kind,
    X,
    applied,
    kind_of,
    operand,
    product,
)
from nonlin.graph.network.schedule import Operation, last_uses, schedule
from nonlin.graph.nodes import Node
from nonlin.graph.program import Program, Role


class Layer(NamedTuple):
    """A program of the *sums* x @ weight.T + bias, and of any parameters."""

    program: Program = IDENTITY
    biased: bool = False
    # These serve a layer that is one part of a larger graph, and runs on its own.
    shows_sums: bool = False  # Whether they are a second result.
    unrounded: bool = False  # Whether the result stays in the compute type.
    by_column: bool = False  # Whether the result lies in memory column by column.

    @property
    def is_linear(self) -> bool:
        return self.program.results[0].node is self.program.x


@dataclass(frozen=True, eq=False)
class NetworkGraph:
    """The first operand is a batch. Among the results, the batches come before the totals.

    A forward pass also returns the nodes that it `keeps`, and its backward pass is `given` them after its
    operands.
    """

    operands: tuple[Node, ...]
    results: tuple[Node, ...]
    keeps: tuple[Node, ...] = ()
    given: tuple[Node, ...] = ()
    layer: Layer | None = None  # If the graph is no more than that.
    streams: int = 1  # The most batches that go through one weight, in the forward pass.

    def _positions(self, *kinds: Kind) -> tuple[int, ...]:
        return tuple([i for i, node in enumerate(self.operands) if kind_of(node) in kinds])

    @cached_property
    def arrays(self) -> tuple[int, ...]:
        """The positions of the operands that decide the results' dtype."""
        return self._positions(Kind.BATCH, Kind.WEIGHT, Kind.BIAS)

    @cached_property
    def batches(self) -> tuple[int, ...]:
        return self._positions(Kind.BATCH, Kind.NOISE)

    @cached_property
    def weights(self) -> tuple[int, ...]:
        return self._positions(Kind.WEIGHT)

    @cached_property
    def parameters(self) -> tuple[int, ...]:
        return self._positions(Kind.PARAMETER)

    @cached_property
    def noises(self) -> tuple[int, ...]:
        return self._positions(Kind.NOISE)

    @cached_property
    def totals(self) -> tuple[Node, ...]:
        return tuple([node for node in self.results if node.op == OVER_ROWS])

    @cached_property
    def is_training(self) -> bool:
        """Whether it is a pass of training, or a whole step."""
        return bool(self.keeps or self.given or self.totals)

    @cached_property
    def repeats(self) -> list[int]:
        """The positions of results that are there twice, or are kept too. Each needs an array of its own."""
        counts = collections.Counter((*self.results, *self.keeps))
        return [index for index, node in enumerate(self.results) if counts[node] > 1]

    @cached_property
    def operations(self) -> list[Operation]:
        return schedule((*self.results, *self.keeps), frozenset(self.given))

    @cached_property
    def reads(self) -> frozenset[Node]:
        """The nodes whose values are needed, and not only their shapes."""
        # A sum over the rows takes only the shape of its first argument.
        values = [own.arguments[1:] if own.op == OVER_ROWS else own.arguments for own in self.operations]
        return frozenset(node for arguments in values for node in arguments)

    @cached_property
    def by_layer(self) -> list[tuple[Operation, Layer | None, list[Node]]]:
        """The operations, with a product and its activation as one layer, and what each is last to use."""
        shown, readers = {*self.results, *self.keeps}, collections.defaultdict[Node, list[Operation]](list)
        for own in self.operations:
            for argument in own.arguments:
                readers[argument].append(own)
        found: dict[tuple[Node, ...], tuple[Operation, Layer | None]] = {}
        for own in self.operations:
            layer = None
            if own.op == PRODUCT:
                own, layer = _as_layer(own, readers[own.results[0]], own.results[0] in shown)
                layer = self.layer or layer
            # An activation that a layer has taken in has the same first result, and so is passed over.
            found.setdefault(own.results[:1], (own, layer))
        dead = last_uses([own for own, _ in found.values()], shown)
        return [(*pair, nodes) for pair, nodes in zip(found.values(), dead, strict=True)]


def _as_layer(own: Operation, readers: list[Operation], is_shown: bool) -> tuple[Operation, Layer]:
    """A product, with its activation if nothing else reads it. `is_shown` says that the graph returns it."""
    (sums,), biased = own.results, len(own.arguments) == 3
    if len(readers) == 1 and (program := readers[0].program) and not program.rowwise:
        (first, *others), results = readers[0].arguments, readers[0].results
        if first is sums and len(results) == 1 and Kind.BATCH not in map(kind_of, others):
            joined = own._replace(arguments=(*own.arguments, *others), results=results + (sums,) * is_shown)
            return joined, Layer(program, biased, shows_sums=is_shown)
    is_activated = not (own.backwards or is_shown) and all(reader.op == APPLIED for reader in readers)
    return own, Layer(biased=biased, unrounded=is_activated)


class LayerOperands(NamedTuple):
    weight: Node
    bias: Node | None
    parameters: tuple[Node, ...]  # For the program's operands after the first.


def operands_of(layer: Layer, number: int) -> LayerOperands:
    parameters = [
        operand(Kind.NOISE if own.role is Role.NOISE else Kind.PARAMETER, own.name, number)
        for own in layer.program.operands[1:]
    ]
    bias = operand(Kind.BIAS, layer=number) if layer.biased else None
    return LayerOperands(operand(Kind.WEIGHT, layer=number), bias, tuple(parameters))


@functools.lru_cache(maxsize=1024)  # Equal layers give the same object, so that their calls share launches.
def chain(*layers: Layer) -> NetworkGraph:
    """Its operands are x and then, for each layer, the weight, any bias, and the parameters."""
    operands, values = [X], X
    for number, layer in enumerate(layers):
        weight, bias, parameters = operands_of(layer, number)
        operands += [node for node in (weight, bias, *parameters) if node is not None]
        sums = product(values, weight, bias)
        values = sums if layer.is_linear else applied(layer.program, sums, *parameters)[0]
    is_one = len(layers) == 1 and not layer.program.rowwise
    results = (values, sums) if layer.shows_sums else (values,)
    return NetworkGraph(tuple(operands), results, layer=layer if is_one else None)
