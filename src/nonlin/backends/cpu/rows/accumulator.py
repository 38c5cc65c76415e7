"""The running value of a reduction, one for each lane."""

import math

from nonlin.backends.cpu.ir import Function, Value, Variable
from nonlin.backends.cpu.vectors import Vectors
from nonlin.graph.nodes import Node
from nonlin.graph.primitives import BOUNDED


def combine(code: Function, op: str, a: Value, b: Value) -> Value:
    """One step of a reduction."""
    return code.binary("fadd", a, b) if op == "row_sum" else code.select(code.compare("fcmp ogt", b, a), b, a)


class Accumulator:
    """A running maximum, or a running sum with Kahan's correction, whose error ignores the length."""

    def __init__(
        self,
        vectors: Vectors,
        node: Node,
        total: Value | Variable,
        correction: Value | Variable,
    ) -> None:
        self.vectors = vectors
        self.code, self.op, self.summing = vectors.code, node.op, node.op == "row_sum"
        term = node.args[0]
        counting = term.op == "where" and term.args[1].is_const(1) and term.args[2].is_const(0)
        self.compensated = self.summing and not counting
        self.bounded = node.value == BOUNDED
        self.total, self.correction = total, correction  # Addresses, or variables.
        self.neutral = vectors.constant(0.0 if self.summing else -math.inf)

    def combine(self, a: Value, b: Value) -> Value:
        return combine(self.code, self.op, a, b)

    def clear(self) -> None:
        self.total.store(self.neutral)
        self.correction.store(self.neutral)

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
