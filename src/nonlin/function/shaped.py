"""The formula of `f.for_depth(n)`."""

from collections.abc import Mapping
from typing import Any

from nonlin.function.formula import Formula
from nonlin.function.shaping import Curve, Leak
from nonlin.function.trace import Trace, X, parameter
from nonlin.function.variant import Variant
from nonlin.graph import primitives as p
from nonlin.graph.nodes import apply, substitute


class Shaped(Formula):
    """Its defaults are the parameters for which the shape was found. Other values leave the shape alone."""

    def __init__(self, original: Any, depth: int, shape: Curve | Leak) -> None:
        doc = f"{original.name}, shaped for a depth of {depth}: {shape.written(original.name)}."
        super().__init__(f"{original!r}.for_depth({depth})", doc)
        self.original, self.depth, self.shape = original, depth, shape
        self._identity = self.name, original, shape
        base: Formula = original._formula
        self.built_in = base.built_in
        if isinstance(shape, Leak):
            self.defaults, self.vectors = {shape.parameter: shape.slope} if shape.parameter else {}, {}
        else:
            self.defaults = {name: original._settings[name] for name in base.defaults}
            self.vectors, self.check = base.vectors, base.check

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Shaped) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def _new_trace(self, chosen: dict[str, Any]) -> Trace:
        shape = self.shape
        if isinstance(shape, Leak):
            slope = parameter(shape.parameter) if shape.parameter else shape.slope
            graph = shape.gamma * p.where(X <= 0, p.times(slope, X), X)
            return Trace(graph, graph)
        own = self.original._formula.trace(chosen)
        graph = shape.gamma * (substitute(own.graph, {X: shape.alpha * X + shape.beta}) + shape.delta)
        return Trace(
            graph, apply("shaped", own.written, value=tuple(shape)), own.tests_nan, asks_types=own.asks_types
        )

    def _new_variant(
        self, settings: Mapping[str, Any], numeric: list[str], rowwise: bool, masked: bool
    ) -> Variant:
        return Variant(self.trace(settings), numeric, check_ties=not self.built_in)
