"""The formula of `f.with_surrogate(g)`: f's values, with g's derivatives."""

from collections.abc import Mapping
from typing import Any

from nonlin.function.formula import Formula
from nonlin.function.trace import Trace, X, parameter, trace_of
from nonlin.function.variant import Variant
from nonlin.graph import primitives as p
from nonlin.graph.tracing import Traced


class WithSurrogate(Formula):
    def __init__(self, original: Any, surrogate: Any) -> None:
        """Of the original, only the formula counts. Holding it lets a saved model find that by name."""
        base: Formula = original._formula
        super().__init__(f"{base.name}.with_surrogate({surrogate!r})", base.doc)
        self.original, self.surrogate = original, surrogate
        self.defaults, self.supplied, self.vectors = base.defaults, base.supplied, base.vectors
        self.built_in, self.check = base.built_in, base.check

    def _new_trace(self, chosen: dict[str, Any]) -> Trace:
        shifted = "threshold" in self.defaults and "threshold" not in chosen
        own: Trace = self.original._formula.trace(chosen)
        lent = trace_of(self.surrogate(Traced(X - parameter("threshold") if shifted else X)))
        return own._replace(
            graph=p.derived_as(own.graph, lent.graph), written=p.derived_as(own.written, lent.written)
        )

    def _new_variant(
        self, settings: Mapping[str, Any], numeric: list[str], rowwise: bool, masked: bool
    ) -> Variant:
        return Variant(self.trace(settings), numeric)
