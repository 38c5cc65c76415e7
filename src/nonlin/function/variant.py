"""One traced graph, and the program of each method that follows from it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from nonlin.graph import primitives as p
from nonlin.graph.derivatives import derivative
from nonlin.graph.kinks import subderivative
from nonlin.graph.nodes import Node, apply, const, substitute, walk
from nonlin.graph.program import Program

X, GRAD, GATE, UP, NOISE = (apply("input", value=name) for name in ("x", "grad", "gate", "up", "noise"))
WHERE = apply("mask", value="where")


def parameter(name: str) -> Node:
    return apply("param", value=name)


SUBGRADIENT = parameter("subgradient")


class Variant(dict[tuple[Any, ...], Program]):
    """Programs by method and its arguments, such as ("derivative", 2), each built on first use."""

    def __init__(
        self, graph: Node, numeric: Sequence[str], masked: bool, pullback: Node | None, name: str | None
    ) -> None:
        self.name = None if "subgradient" in numeric else name
        self.graph, self.pullback, self.numeric = graph, pullback, tuple(numeric)
        self.random = NOISE in walk([graph])
        self.params = (*map(parameter, numeric), *[WHERE] * masked, *[NOISE] * self.random)
        self.rowwise = pullback is not None

    def __missing__(self, key: tuple[Any, ...]) -> Program:
        method, *arguments = key
        return self.setdefault(key, getattr(self, method)(*arguments))

    def _program(
        self, inputs: tuple[Node, ...], outputs: Sequence[Node], wrt: Sequence[Node] = ()
    ) -> Program:
        subject = GATE if GATE in inputs else X
        per_row = self.rowwise and GRAD in inputs and self["value",].reduced[0]
        return Program(
            inputs,
            self.params,
            tuple(substitute(output, {X: subject}) for output in outputs),
            subject,
            self.rowwise,
            frozenset([GRAD] if per_row else []),
            dict(enumerate(wrt)),
        )

    def slope(self, order: int = 1) -> Node:
        graph = self.graph
        for remaining in reversed(range(order)):
            at_kinks = SUBGRADIENT in self.params and not remaining
            graph = subderivative(graph, X, SUBGRADIENT) if at_kinks else derivative(graph, X)
        return graph

    def _differentiable(self) -> Node:
        """The graph, carrying the chosen slope at kinks into whatever differentiates it."""
        if SUBGRADIENT not in self.params:
            return self.graph
        through_params = substitute(self.graph, {X: p.held(X)})
        return p.derived_as(self.graph, p.with_slope(const(0.0), X, self.slope()) + through_params)

    def _leaves(self, wrt: Sequence[str], inputs: tuple[Node, ...]) -> list[Node]:
        known = {
            leaf.value: leaf for leaf in (*self.params, *inputs) if leaf not in (SUBGRADIENT, WHERE, NOISE)
        }
        for name in wrt:
            if name not in known:
                raise ValueError(
                    f"wrt has {name!r}, but gradients exist for {', '.join(map(repr, known))} only"
                )
        return [known[name] for name in wrt]

    def _gradient(self, leaf: Node, grad: Node) -> Node:
        if leaf in (X, GATE):
            return grad * self.slope() if self.pullback is None else self.pullback
        change = derivative(self.graph, leaf)
        return p.times(grad, change) if self.rowwise else grad * change

    def value(self) -> Program:
        return replace(self._program((X,), [self._differentiable()]), pullback=self.pullback, name=self.name)

    def derivative(self, order: int) -> Program:
        return self._program((X,), [self.slope(order)])

    def value_and_derivative(self) -> Program:
        return self._program((X,), [self._differentiable(), self.slope()])

    def backward(self, wrt: tuple[str, ...] | None) -> Program:
        leaves = self._leaves(wrt or ("x",), (X,))
        return self._program(
            (GRAD, X), [self._gradient(leaf, GRAD) for leaf in leaves], leaves if wrt else ()
        )

    def gated(self) -> Program:
        return replace(self._program((GATE, UP), [self._differentiable() * UP]), name=self.name)

    def gated_backward(self, wrt: tuple[str, ...]) -> Program:
        leaves = self._leaves(wrt, (GATE, UP))
        outputs = [GRAD * self.graph if leaf is UP else self._gradient(leaf, GRAD * UP) for leaf in leaves]
        return self._program((GRAD, GATE, UP), outputs, leaves)
