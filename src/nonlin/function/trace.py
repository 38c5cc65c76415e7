"""One run of a formula on stand-ins, and the graphs that are kept of it."""

import hashlib
import inspect
import json
from typing import Any, NamedTuple

import numpy as np

from nonlin.graph.extent import Extent
from nonlin.graph.nodes import REDUCTIONS, Node, apply, const, rewrite, substitute, to_listing, walk
from nonlin.graph.textbook import stabilise
from nonlin.graph.tracing import FormulaError, Traced, as_node
from nonlin.graph.tracing.spelling import meaning_of, spelling_of, tests_for_nan
from nonlin.graph.tracing.standins import LARGEST_INPUT, ArrayForNumber, Unshaped
from nonlin.graph.tracing.ufuncs import as_number
from nonlin.graph.tracing.vectors import TupleVector, Vector

X, GATE, UP, NOISE = (apply("input", value=name) for name in ("x", "gate", "up", "noise"))
WHERE = apply("mask", value="where")

LARGEST_IN_16_BITS = {"float16": 65504.0, "bfloat16": (2 - 2.0**-7) * 2.0**127}


def parameter(name: str) -> Node:
    return apply("param", value=name)


def stand_in_of_shape(name: str, default: Any, shape: tuple[int, ...] | None) -> Traced:
    """For a value that is unlike the default. None is for an array whose shape must not be asked for."""
    usual = stand_in(name, default)
    if shape == ():  # In place of an array, a number keeps an array's methods.
        return Traced(usual.node, np.float64(1) if np.ndim(usual.sample) else 1.0, usual.extent)
    kind = Traced if isinstance(usual.sample, np.ndarray) else ArrayForNumber
    return kind(usual.node, np.ones(1).view(Unshaped) if shape is None else np.ones(shape), usual.extent)


def stand_in(name: str, default: Any) -> Traced:
    """For a numeric parameter. It has its default's type, or is a float if there is no such default."""
    if default is None or default is inspect.Parameter.empty:
        return Traced(parameter(name), 1.0, Extent.SINGLE)
    if isinstance(default, float | int):
        return Traced(parameter(name), type(default)(1), Extent.SINGLE)
    sample = np.ones(np.shape(default))
    return Traced(parameter(name), sample, Extent.COLUMN if sample.size > 1 else Extent.SINGLE)


def vector_stand_in(name: str, operands: tuple[str, ...], default: Any) -> Vector:
    entry = default[0] if np.ndim(default) > 1 else 1.0
    kind = TupleVector if isinstance(default, tuple) else Vector
    return kind(name, [stand_in(operand, entry) for operand in operands])


class Trace(NamedTuple):
    """Pickles hold these fields as a plain tuple, so a new one must come last and have a default."""

    graph: Node  # What the formula means, in forms that do not overflow.
    written: Node  # The operations as its author wrote them.
    tests_nan: bool = False  # Whether it deals with NaN input itself.
    per_row: bool = False  # Whether its result has one value for each row,
    keepdims: bool = True  # and if so, whether that result keeps the row's axis.
    asks_types: bool = False  # Whether a parameter's type or shape can give it another graph.

    @property
    def rowwise(self) -> bool:
        return any(node.op in REDUCTIONS for node in walk([self.graph]))

    def for_dtype(self, name: str) -> "Trace":
        """For input of a 16-bit dtype, whose largest number is not that of the compute type."""
        return self._replace(graph=substitute(self.graph, {LARGEST_INPUT: const(LARGEST_IN_16_BITS[name])}))

    @property
    def fingerprint(self) -> str:
        """A digest that no change to nonlin alters, by which a saved model knows a formula."""
        if self.written.op == "fingerprint":  # The oldest pickles hold only the digest.
            return str(self.written.value)
        return hashlib.sha256(json.dumps(to_listing(self.written)).encode()).hexdigest()[:32]


def trace_of(result: Any) -> Trace:
    """The Trace of what a formula returned when it was run on stand-ins."""
    if result is None or type(result) is tuple:
        raise FormulaError(f"a formula must return one array, not {type(result).__name__}")
    recorded = as_number(as_node(result))
    per_row = isinstance(result, Traced) and result.extent == Extent.ROW
    keepdims = not (per_row and result.dropped)
    trace = Trace(meaning_of(recorded), spelling_of(recorded), tests_for_nan(recorded), per_row, keepdims)
    graph = trace.graph
    if not trace.tests_nan and not trace.rowwise:  # The program guards its whole result against a NaN x.
        (graph,) = rewrite([graph], lambda n: n.args[0] if n.op == "nan_guard" and n.args[1] is X else n)
    return trace._replace(graph=stabilise(graph))
