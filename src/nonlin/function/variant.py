"""One traced graph, and the program of each method that follows from it."""

import functools
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

from nonlin.function.trace import GATE, NOISE, UP, WHERE, Trace, X, parameter
from nonlin.graph import primitives as p
from nonlin.graph.adjoint import pullback
from nonlin.graph.caching import cached_property
from nonlin.graph.derivatives import derivative
from nonlin.graph.kinks import subderivative, true_derivative
from nonlin.graph.nodes import Node, apply, rewrite, substitute, walk
from nonlin.graph.program import Program
from nonlin.graph.rows import guarded_against_nan, masked_graph, with_parameters_per_row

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

    def __init__(
        self,
        trace: Trace,
        numeric: Sequence[str],
        rowwise: bool = False,
        masked: bool = False,
        *,
        check_ties: bool = False,
        pullback: Node | None = None,
        name: str | None = None,
    ) -> None:
        self.trace, self.graph, self.numeric, self.rowwise = trace, trace.graph, tuple(numeric), rowwise
        self.random = NOISE in walk([self.graph])
        self.params = (*map(parameter, numeric), *[WHERE] * masked, *[NOISE] * self.random)
        self._check_ties, self._pullback = check_ties, pullback
        self._name = None if SUBGRADIENT in self.params else name

    @classmethod
    def of_users_formula(cls, trace: Trace, numeric: Sequence[str], rowwise: bool, masked: bool) -> Self:
        if not rowwise:
            return cls(trace, numeric, check_ties=True)
        graph = trace.graph if trace.tests_nan else guarded_against_nan(trace.graph, X, trace.per_row)
        graph = masked_graph(graph, WHERE, trace.per_row) if masked else graph
        graph = with_parameters_per_row(graph) if trace.per_row else graph
        return cls(trace._replace(graph=graph), numeric, rowwise, masked)

    def __missing__(self, key: tuple[Any, ...]) -> Program:
        method, *arguments = key
        return self.setdefault(key, getattr(self, method)(*arguments))

    def _program(self, inputs: tuple[Node, ...], outputs: Sequence[Node]) -> Program:
        guarded = not (self.rowwise or self.trace.tests_nan)
        return Program(inputs, self.params, tuple(outputs), inputs[0], self.rowwise, guarded=guarded)

    @cached_property
    def _undeclared(self) -> Node:
        """The graph without what the activations that it calls have declared about their own ties."""
        return rewrite([self.graph], lambda node: node.args[0] if node.value == _AT_TIES else node)[0]

    def slope(self, order: int = 1) -> Node:
        graph = self._undeclared if self._check_ties else self.graph
        for done in range(order):
            if SUBGRADIENT in self.params and done == order - 1:
                graph = subderivative(graph, X, SUBGRADIENT)
            else:
                graph = true_derivative(graph, X) if self._check_ties and not done else derivative(graph, X)
        return graph

    @cached_property
    def _differentiable(self) -> Node:
        """The graph, carrying its slope at ties into whatever differentiates it."""
        chosen = SUBGRADIENT in self.params
        if not (chosen or self._check_ties):
            return self.graph
        slopes = {X: self.slope()}
        if not chosen and slopes[X] is derivative(self.graph, X):
            return self.graph
        slopes |= {leaf: derivative(self.graph, leaf) for leaf in self.params if leaf.op == "param"}
        declared = functools.reduce(operator.add, (p.with_slope(0, *pair) for pair in slopes.items()))
        return apply("derived_as", self.graph, declared, value=None if chosen else _AT_TIES)

    def _leaves(self, wrt: Sequence[str], inputs: tuple[Node, ...]) -> tuple[Node, ...]:
        known = {leaf.value: leaf for leaf in inputs}
        known |= {parameter_key(name): parameter(name) for name in self.numeric if name != "subgradient"}
        for name in wrt:
            if name not in known:
                names = ", ".join(repr(leaf.value) for leaf in known.values())
                raise ValueError(f"wrt has {name!r}, but gradients exist for {names} only")
        return tuple(known[name] for name in wrt)

    def value(self) -> Program:
        return replace(self._program((X,), [self._differentiable]), pullback=self._pullback, name=self._name)

    def derivative(self, order: int) -> Program:
        return self._program((X,), [self.slope(order)])

    def value_and_derivative(self) -> Program:
        return self._program((X,), [self._differentiable, self.slope()])

    def gated(self) -> Program:
        gated = substitute(self._differentiable, {X: GATE}) * UP
        return replace(self._program((GATE, UP), [gated]), name=self._name)

    def backward(self, wrt: tuple[str, ...] | None) -> Program:
        value = self["value",]
        program = pullback(value, self._leaves(wrt or ("x",), (X,)))
        row_inputs = frozenset(program.inputs[:1] if value.reduced[0] else ())
        return replace(program, row_inputs=row_inputs, summed_to=program.summed_to if wrt else {})

    def gated_backward(self, wrt: tuple[str, ...]) -> Program:
        return pullback(self["gated",], self._leaves(wrt, (GATE, UP)))
