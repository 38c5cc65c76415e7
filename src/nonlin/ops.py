"""Functions for formulas that NumPy lacks. They work on arrays too."""

from typing import Any

from nonlin.function import Elementwise
from nonlin.function.formula import UsersFormula
from nonlin.graph import primitives as p
from nonlin.graph.nodes import apply
from nonlin.graph.tracing import lift

__all__ = ["erf", "erfc", "normal_cdf", "stop_gradient", "with_gradient"]


def _primitive(op: str, doc: str) -> Elementwise[[]]:
    def formula(x: Any) -> Any:
        return lift(lambda node: apply(op, node))(x)

    formula.__doc__ = doc
    return Elementwise(UsersFormula(formula, op))


erf = _primitive("erf", "The error function.")
erfc = _primitive("erfc", "1 - erf(x), which keeps its digits for large x.")
normal_cdf = _primitive("normal_cdf", "The standard normal CDF, which keeps its digits for negative x.")
stop_gradient = _primitive("stop_gradient", "The value itself, with no derivative.")

_with_gradient: Elementwise[...] = Elementwise(
    UsersFormula(lambda v, like: lift(p.derived_as)(v, like), "with_gradient")
)


def with_gradient(v: Any, like: Any) -> Any:
    """The value of `v`, with the derivatives of `like`, of every order and for parameters too.

    `with_gradient(np.round(x), x)` is the straight-through estimator. Unlike
    `like + stop_gradient(v - like)`, it gives exactly `v`, even where `like` is infinite.
    """
    return _with_gradient(v, like=like)
