"""The running value of a reduction, one for each lane."""

import math

from nonlin.backends.cpu.ir import Value, Variable
from nonlin.backends.cpu.vectors import Vectors
from nonlin.graph.nodes import Node
from nonlin.graph.primitives import BOUNDED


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
        self.code, self.summing = vectors.code, node.op == "row_sum"
        term = node.args[0]
        self.counting = term.op == "where" and term.args[1].is_const(1) and term.args[2].is_const(0)
        self.bounded = node.value == BOUNDED
        self.total, self.correction = total, correction  # Addresses, or variables.
        self.neutral = vectors.constant(0.0 if self.summing else -math.inf)

    def combine(self, a: Value, b: Value) -> Value:
        if self.summing:
            return self.code.binary("fadd", a, b)
        return self.code.select(self.code.compare("fcmp ogt", b, a), b, a)

    def clear(self) -> None:
        self.total.store(self.neutral)
        self.correction.store(self.neutral)

    def add(self, term: Value, *, corrected: bool = True) -> None:
        """The first few terms need no correction."""
        code, floats = self.code, self.vectors.floats
        before = self.total.load(floats)
        if not self.summing or self.counting or not corrected:
            # The fence stops LLVM from making a masked store of this, which is slow on AMD's processors.
            self.total.store(code.lanewise("arithmetic.fence", self.combine(before, term)))
            return
        term = code.binary("fadd", term, self.correction.load(floats))
        after = code.binary("fadd", before, term)
        lost = code.binary("fadd", code.binary("fsub", before, after), term)
        self.total.store(after)
        if not self.bounded:  # The correction to an infinite total is NaN, and must not be added to it.
            usable = code.compare("fcmp olt", code.lanewise("fabs", lost), self.vectors.constant(math.inf))
            lost = code.select(usable, lost, self.neutral)
        self.correction.store(lost)
