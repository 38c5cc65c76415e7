"""One traced graph, and the program of each method that follows from it."""

import functools
import operator
from collections.abc import Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any, Self

from nonlin.function.trace import GATE, NOISE, UP, WHERE, Trace, X, parameter
from nonlin.function.vectors import Vectors
from nonlin.graph import primitives as p
from nonlin.graph.adjoint import pullback
from nonlin.graph.caching import cached_property
from nonlin.graph.derivatives import derivative
from nonlin.graph.extent import Extent
from nonlin.graph.kinks import subderivative, true_derivative
from nonlin.graph.nodes import Node, apply, rewrite, substitute, walk
from nonlin.graph.program import Operand, Program, Result, Role
from nonlin.graph.rows import (
    guarded_against_nan,
    leaves_outside_reductions,
    masked_graph,
    with_leaves_per_row,
)
from nonlin.graph.tracing.standins import LARGEST_INPUT

SUBGRADIENT = parameter("subgradient")
INPUT_NAMES = ("x", "gate", "up")

_AT_TIES = "at ties"  # Marks derivatives that are declared only to put the slope right at ties.


def parameter_key(name: str) -> str:
    """How a method's `wrt` names a parameter, which may be called what an input is called."""
    return f"parameter {name}" if name in INPUT_NAMES else name


class Variant(dict[tuple[Any, ...], Program]):
    """Programs by method and its arguments, such as ("derivative", 2), each built on first use.

    The slopes of a built-in function are right as it is written. With `check_ties`, ties are looked into.
    """

    vectors: Vectors = MappingProxyType({})
    # Its items are only a cache, so as a key it goes by its identity.
    __hash__, __eq__ = object.__hash__, object.__eq__  # type: ignore[assignment]

    def __init__(
        self,
        trace: Trace,
        numeric: Sequence[str],
        rowwise: bool = False,
        masked: bool = False,
        *,
        check_ties: bool = False,
        own_gradient: Node | None = None,
        name: str | None = None,
    ) -> None:
        self.trace, self.graph, self.numeric, self.rowwise = trace, trace.graph, tuple(numeric), rowwise
        nodes = walk([self.graph])
        self.random, self.needs_dtype = NOISE in nodes, LARGEST_INPUT in nodes
        # A parameter that a result for each row reads directly must be the same all along a row.
        direct = leaves_outside_reductions(trace.graph) if trace.per_row else set()
        self.params = (
            *(
                Operand(leaf, Role.PARAMETER, Extent.ROW if leaf in direct else Extent.ELEMENT)
                for leaf in map(parameter, numeric)
            ),
            *[Operand(WHERE, Role.MASK)] * masked,
            *[Operand(NOISE, Role.NOISE)] * self.random,
        )
        self.graph = with_leaves_per_row(self.graph, direct) if direct else self.graph
        self._check_ties, self._own_gradient = check_ties, own_gradient
        self._name = None if "subgradient" in self.numeric else name

    @classmethod
    def of_users_formula(cls, trace: Trace, numeric: Sequence[str], rowwise: bool, masked: bool) -> Self:
        if not rowwise:
            return cls(trace, numeric, check_ties=True)
        graph = trace.graph if trace.tests_nan else guarded_against_nan(trace.graph, X, trace.per_row)
        graph = masked_graph(graph, WHERE, trace.per_row) if masked else graph
        return cls(trace._replace(graph=graph), numeric, rowwise, masked)

    def __missing__(self, key: tuple[Any, ...]) -> Program:
        method, *arguments = key
        return self.setdefault(key, getattr(self, method)(*arguments))

    def _program(self, inputs: tuple[Node, ...], outputs: Sequence[Node]) -> Program:
        operands = (*map(Operand, inputs), *self.params)
        results = tuple(
            Result(node, Extent.ROW if self.trace.per_row else Extent.ELEMENT) for node in outputs
        )
        guarded = not (self.rowwise or self.trace.tests_nan)
        keepdims, written = self.trace.keepdims, self.trace.written
        return Program(operands, results, 0, self.rowwise, keepdims, guarded, written=written)

    @cached_property
    def _undeclared(self) -> Node:
        """The graph without what the activations that it calls have declared about their own ties."""
        return rewrite([self.graph], lambda node: node.args[0] if node.value == _AT_TIES else node)[0]

    def slope(self, order: int = 1) -> Node:
        graph = self._undeclared if self._check_ties else self.graph
        for done in range(order):
            if "subgradient" in self.numeric and done == order - 1:
                graph = subderivative(graph, X, SUBGRADIENT)
            else:
                graph = true_derivative(graph, X) if self._check_ties and not done else derivative(graph, X)
        return graph

    @cached_property
    def _differentiable(self) -> Node:
        """The graph, carrying its slope at ties into whatever differentiates it."""
        chosen = "subgradient" in self.numeric
        if not (chosen or self._check_ties):
            return self.graph
        slopes = {X: self.slope()}
        if not chosen and slopes[X] is derivative(self.graph, X):
            return self.graph
        slopes |= {leaf: derivative(self.graph, leaf) for leaf in map(parameter, self.numeric)}
        declared = functools.reduce(operator.add, (p.with_slope(0, *pair) for pair in slopes.items()))
        return apply("derived_as", self.graph, declared, value=None if chosen else _AT_TIES)

    def _pullback(self, program: Program, wrt: Sequence[str]) -> Program:
        known = {
            parameter_key(operand.name) if operand.role is Role.PARAMETER else operand.name: position
            for position, operand in enumerate(program.operands)
            if operand.has_gradient and operand.leaf is not SUBGRADIENT
        }
        for name in wrt:
            if name not in known:
                whole = (program.operands[position].name.partition("[")[0] for position in known.values())
                names = ", ".join(map(repr, dict.fromkeys(whole)))
                raise ValueError(f"wrt has {name!r}, but gradients exist for {names} only")
        return pullback(program, tuple(known[name] for name in wrt))

    def value(self) -> Program:
        return replace(
            self._program((X,), [self._differentiable]), own_gradient=self._own_gradient, name=self._name
        )

    def derivative(self, order: int) -> Program:
        return self._program((X,), [self.slope(order)])

    def value_and_derivative(self) -> Program:
        return self._program((X,), [self._differentiable, self.slope()])

    def gated(self) -> Program:
        gated = substitute(self._differentiable, {X: GATE}) * UP
        return replace(self._program((GATE, UP), [gated]), name=self._name)

    def mirrored(self) -> Program:
        return self._program((X,), [self._differentiable, substitute(self._differentiable, {X: -X})])

    def mirrored_backward(self) -> Program:
        return self._pullback(self["mirrored",], ("x",))

    def backward(self, wrt: tuple[str, ...] | None) -> Program:
        program = self._pullback(self["value",], wrt or ("x",))
        # Without `wrt`, the result has the shape that grad and x broadcast to.
        return program if wrt else replace(program, results=(Result(program.results[0].node),))

    def gated_backward(self, wrt: tuple[str, ...]) -> Program:
        return self._pullback(self["gated",], wrt)
