"""Forward mode for network graphs, to any order.

Each derivative of a batch is a *stream*, which goes through the same weights as the batch itself does. A
stream is named by the inputs that it differentiates by, in order. One that is 0 everywhere is None.
"""

import collections
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from nonlin.graph import adjoint
from nonlin.graph.network.nodes import PRODUCT, X, added, applied, multiplied, product, spread
from nonlin.graph.nodes import Node
from nonlin.graph.program import Program

LAPLACIAN = (-1,)  # The sum of the streams (i, i), which can be carried as one.

Stream: TypeAlias = tuple[int, ...]
Slopes: TypeAlias = Callable[[Program, int], Program]  # An elementwise program's derivative of some order.


class Pushforward:
    """Makes only the streams that are asked for, and those that they need."""

    def __init__(self, columns: Sequence[Node], slopes: Slopes) -> None:
        """`columns` stand for those of the first weight. They are the first derivatives of the first sums."""
        self._columns, self._slopes = columns, slopes
        self._made: dict[tuple[Node, Stream, int], Node | None] = {}

    def of(self, batch: Node, stream: Stream) -> Node | None:
        way = [batch]
        while way[-1].args[0] is not X:
            way.append(way[-1].args[0])
        for node in reversed(way):  # From the first layer on, so that a deep network needs no deep recursion.
            found = self._stream(node, stream)
        return found

    def _stream(self, batch: Node, stream: Stream, order: int = 0) -> Node | None:
        """With an `order`, the batch's activation is first differentiated so many times."""
        if not (stream or order):
            return batch
        if (key := (batch, stream, order)) not in self._made:
            is_product = batch.op == PRODUCT
            self._made[key] = self._of_product(batch, stream) if is_product else self._of_activation(*key)
        return self._made[key]

    def _of_product(self, sums: Node, stream: Stream) -> Node | None:
        batch, weight, *_ = sums.args
        if batch is X:  # The first sums are linear in x, so they have only first derivatives.
            is_first_order = len(stream) == 1 and stream != LAPLACIAN
            return spread(self._columns[stream[0]], sums) if is_first_order else None
        before = self._stream(batch, stream)
        return None if before is None else product(before, weight)

    def _of_activation(self, values: Node, stream: Stream, order: int) -> Node | None:
        program, sums = values.value[0], values.args[0]
        if program.rowwise:
            if (change := self._stream(sums, stream)) is None:
                return None
            return applied(adjoint.pushforward(program, (0,)), change, *values.args)[0]
        if not stream:
            own = self._slopes(program, order)
            return None if own.results[0].node.is_const(0) else applied(own, *values.args)[0]
        if stream == LAPLACIAN:
            firsts = [self._stream(sums, (index,)) for index in range(len(self._columns))]
            squares = _sum_of_products((first, first) for first in firsts)
            slope, curvature = (self._stream(values, (), times) for times in (1, 2))
            return _sum_of_products([(slope, self._stream(sums, stream)), (curvature, squares)])

        # The derivative by the last input is φ' times that of the sums. Leibniz's rule gives the rest.
        *others, last = stream
        splits = collections.Counter(
            (
                tuple(itertools.compress(others, flags)),
                (*itertools.compress(others, (not f for f in flags)), last),
            )
            for flags in itertools.product((False, True), repeat=len(others))
        )
        pairs = (
            (self._stream(values, left, order + 1), self._stream(sums, right))
            for left, right in splits.elements()
        )
        return _sum_of_products(pairs)


def _sum_of_products(pairs: Iterable[tuple[Node | None, Node | None]]) -> Node | None:
    terms = [multiplied(a, b) for a, b in pairs if a is not None and b is not None]
    return added(terms) if terms else None
