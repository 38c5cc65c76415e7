"""The one lowering: from a network graph to the kernel calls for one block of rows."""

from collections.abc import Mapping

from nonlin.backends.cpu.layers import calls
from nonlin.backends.cpu.layers.block import Block
from nonlin.backends.cpu.layers.matrix import Matrix, Span
from nonlin.graph.network.graph import NetworkGraph
from nonlin.graph.network.nodes import APPLIED, OVER_ROWS, PIECE, PRODUCT, Kind, is_batch, kind_of
from nonlin.graph.network.schedule import Operation, last_uses
from nonlin.graph.nodes import Node


class Lowering:
    """A batch has scratch space from the call that computes it to the last call that reads it."""

    def __init__(
        self,
        block: Block,
        widths: Mapping[Node, int],
        operands: Mapping[Node, Matrix],
        tape: Mapping[Node, Matrix],
        is_first: bool,
    ) -> None:
        """`is_first` says that the block starts its tile's totals. Later blocks add to them."""
        self.block, self.part = block, block.part
        self.widths, self.tape, self.is_first = widths, tape, is_first
        # The caller's arrays, as they lie.
        self.outside = {node: block.of(a) if is_batch(node) else a for node, a in operands.items()}
        self.inside = dict(tape)  # The batches that are laid out as a block, in the workspace or on the tape.

    def write(self, graph: NetworkGraph, results: list[Matrix], dtype: str) -> None:
        activated = {node for own in graph.operations if own.op == APPLIED for node in own.arguments}
        destinations = [*zip(graph.results, results, strict=True)]
        for operation, dead in zip(graph.operations, last_uses(graph.operations, ()), strict=True):
            if operation.op == OVER_ROWS:
                self._total(operation, results[graph.results.index(operation.results[0])])
            else:
                made = self._applied(operation, dead) if operation.program else [self._batch(operation)]
                for node, matrix in zip(operation.results, made, strict=True):
                    self.inside[node] = matrix
                    for destination in (own for result, own in destinations if result is node):
                        calls.copy(self.part, matrix, self.block.of(destination))
                    # What a product reads has only the dtype's digits, as if each layer ran alone.
                    if dtype != matrix.dtype and node in graph.reads and node not in activated:
                        self.block.round(matrix, dtype)
            for node in dead:
                if node in self.inside:
                    self.part.release(self.inside.pop(node))

    def _matrix(self, node: Node) -> Matrix:
        return self.inside.get(node) or self.outside[node]

    def _loaded(self, node: Node) -> Matrix:
        if node not in self.inside:
            self.inside[node] = self.block.load(self.outside[node], self.block.scratch(self.widths[node]))
        return self.inside[node]

    def _batch(self, operation: Operation) -> Matrix:
        if operation.op == PRODUCT:
            return self._product(operation)
        (node,), sources = operation.results, list(map(self._loaded, operation.arguments))
        made, units = self.block.scratch(self.widths[node]), sources[0].shape[0]
        if operation.op == PIECE:
            calls.copy(self.part, sources[0].rows(Span(node.value[0] * made.shape[0], made.shape[0])), made)
        else:
            for index, source in enumerate(sources):
                calls.copy(self.part, source, made.rows(Span(index * units, units)))
        return made

    def _product(self, operation: Operation) -> Matrix:
        (node,), (batch, weight, *bias) = operation.results, map(self._matrix, operation.arguments)
        weight = weight.T if operation.backwards else weight
        sums = self.tape.get(node) or self.block.scratch(weight.shape[0])
        start = bias[0].broadcast(*sums.shape) if bias else self.block.zeros(sums)
        self.block.multiply(weight, batch, start, sums, operation.arguments[0] in self.inside)
        return sums

    def _applied(self, operation: Operation, dead: list[Node]) -> list[Matrix]:
        block, program = self.block, operation.program
        assert program is not None
        units = max(self.widths[node] for node in operation.arguments if is_batch(node))
        matrices = [
            self._loaded(node) if is_batch(node) else self.outside[node] for node in operation.arguments
        ]
        inputs = [matrix.broadcast(units, block.columns) for matrix in matrices]

        # A result may overwrite an argument that is not needed again, which keeps less in the cache.
        spare = [
            node
            for node in dead
            if node in self.inside and node not in self.tape and self.widths[node] == units
        ]
        outputs = [
            self.inside.pop(spare.pop())
            if spare and self.widths[node] == units
            else block.scratch(self.widths[node])
            for node in operation.results
        ]
        calls.evaluate(self.part, program, inputs, outputs)
        return outputs

    def _total(self, operation: Operation, total: Matrix) -> None:
        like, *arguments = operation.arguments
        start = self.block.zeros(total) if self.is_first else total
        batches = map(self._matrix, arguments)
        for batch in batches:
            if kind_of(like) is Kind.WEIGHT:  # A weight's terms come in pairs.
                self.block.add_product(batch, next(batches), start, total)
            else:
                self.block.add_rows(batch, start, total)
            start = total
