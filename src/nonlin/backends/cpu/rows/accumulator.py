"""The running value of a reduction, one for each lane."""

import math
from collections.abc import Callable

from nonlin.backends.cpu.ir import Function, Value, Variable
from nonlin.backends.cpu.vectors import Vectors, pairwise
from nonlin.graph.nodes import Node
from nonlin.graph.primitives import BOUNDED


def combine(code: Function, op: str, a: Value, b: Value) -> Value:
    """One step of a reduction."""
    return code.select(code.compare("fcmp ogt", b, a), b, a) if op == "row_max" else code.binary("fadd", a, b)


def _ordered(code: Function, held: Value, new: Value) -> tuple[Value, Value]:
    """The lesser and the greater. A new NaN counts as the lesser, so that it reaches the sum."""
    return code.select(code.compare("fcmp olt", held, new), held, new), combine(code, "row_max", held, new)


class Accumulator:
    """A running maximum, or a running sum with Kahan's correction, whose error ignores the length.

    `row_sum_but_largest` sums terms that are not negative, without one of the largest. It holds back the
    largest so far, and adds whichever term loses to it or is displaced.
    """

    def __init__(self, vectors: Vectors, node: Node, storage: Callable[[str], Value | Variable]) -> None:
        """`storage` gives the address or the variable for each part of the state, by its name."""
        self.vectors = vectors
        self.code, self.op, self.summing = vectors.code, node.op, node.op != "row_max"
        term = node.args[0]
        counting = term.op == "where" and term.args[1].is_const(1) and term.args[2].is_const(0)
        self.compensated = self.summing and not counting
        self.bounded = node.value == BOUNDED
        self.total, self.correction = storage("total"), storage("correction")
        self.largest = storage("largest") if node.op == "row_sum_but_largest" else None
        self.neutral = vectors.constant(0.0 if self.summing else -math.inf)

    def combine(self, a: Value, b: Value) -> Value:
        return combine(self.code, self.op, a, b)

    def clear(self) -> None:
        self.total.store(self.neutral)
        self.correction.store(self.neutral)
        if self.largest:
            self.largest.store(self.neutral)

    def one_term(self, terms: list[Value]) -> Value:
        """What these vectors add, as one."""
        if self.largest:
            held, terms = self.largest.load(self.vectors.floats), list(terms)
            for index, term in enumerate(terms):
                terms[index], held = _ordered(self.code, held, term)
            self.largest.store(held)
        return pairwise(terms, self.combine)

    def folded(self, period: int) -> Value:
        """The result, where lanes that are a multiple of `period` apart belong to one row."""
        self.settle()
        vectors, total = self.vectors, self.total.load(self.vectors.floats)
        if not self.largest:
            return vectors.folded(total, self.combine, period)
        held = self.largest.load(vectors.floats)
        for partners in vectors.pairings(period):
            lesser, held = _ordered(self.code, held, vectors.shuffle(held, partners))
            total = self.combine(self.combine(total, vectors.shuffle(total, partners)), lesser)
        return total

    def add(self, term: Value, *, corrected: bool = True) -> None:
        """The first few terms need no correction."""
        code, floats = self.code, self.vectors.floats
        if self.compensated and corrected:
            self._add_exactly(code.binary("fadd", term, self.correction.load(floats)))
        else:
            # The fence stops LLVM from making a masked store of this, which is slow on AMD's processors.
            self.total.store(code.lanewise("arithmetic.fence", self.combine(self.total.load(floats), term)))

    def add_deferred(self, term: Value) -> None:
        """Gathers the corrections apart, so that one addition need not wait for the last one's.

        They have rounding errors of their own, so `settle` must follow within some hundreds of terms.
        """
        if not self.compensated:
            return self.add(term)
        earlier = self.correction.load(self.vectors.floats)
        self.correction.store(self.code.binary("fadd", earlier, self._lost_in_adding(term)))

    def settle(self) -> None:
        """Move the correction into the total."""
        if self.compensated:
            self._add_exactly(self._usable(self.correction.load(self.vectors.floats)))

    def _add_exactly(self, term: Value) -> None:
        self.correction.store(self._usable(self._lost_in_adding(term)))

    def _lost_in_adding(self, term: Value) -> Value:
        code, before = self.code, self.total.load(self.vectors.floats)
        self.total.store(after := code.binary("fadd", before, term))
        return code.binary("fadd", code.binary("fsub", before, after), term)

    def _usable(self, lost: Value) -> Value:
        """The correction to an infinite total is NaN, and must not be added to it."""
        if self.bounded:
            return lost
        code = self.code
        finite = code.compare("fcmp olt", code.lanewise("fabs", lost), self.vectors.constant(math.inf))
        return code.select(finite, lost, self.neutral)
