"""Functions for formulas that NumPy lacks. They work on arrays too."""

from typing import Any

from nonlin.function import Elementwise
from nonlin.function.formula import UsersFormula
from nonlin.graph.nodes import apply
from nonlin.graph.tracing import lift

__all__ = ["erf", "erfc", "normal_cdf"]


def _primitive(op: str, doc: str) -> Elementwise[[]]:
    def formula(x: Any) -> Any:
        return lift(lambda node: apply(op, node))(x)

    formula.__doc__ = doc
    return Elementwise(UsersFormula(formula, op))


erf = _primitive("erf", "The error function.")
erfc = _primitive("erfc", "1 - erf(x), which keeps its digits for large x.")
normal_cdf = _primitive("normal_cdf", "The standard normal CDF, which keeps its digits for negative x.")
