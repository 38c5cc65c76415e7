"""What catalogue formulas use beyond NumPy: stable primitives, and checks of parameters."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nonlin.graph import primitives as p
from nonlin.graph.nodes import apply
from nonlin.graph.precision import SINGLE
from nonlin.graph.tracing import Traced, lift


def primitive(op: str, value: Any = None) -> Callable[..., Any]:
    return lift(lambda *args: apply(op, *args, value=value))


fma = lift(p.fma)
times = lift(p.times)  # A product in which zero wins, so that x * gate(x) has its limit at infinity.
stop_gradient = lift(p.stop_gradient)
with_slope = lift(p.with_slope)
derived_as = lift(p.derived_as)
product_error = lift(p.product_error)
logistic = lift(p.sigmoid)
log1p_exp = lift(p.softplus)
largest_float = lift(lambda: p.limit("max"))
smallest_normal = lift(lambda: p.limit("tiny"))


def rarely(condition: Any) -> Any:
    """The mask, with the hint that kernels should be quickest where it is false."""
    return Traced(p.rarely(condition.node), condition.sample, condition.extent)


def usually_below(x: Any, bound: float) -> Any:
    """x, with the hint that kernels should be quickest while |x| <= bound."""
    return primitive("usually", (-bound, bound))(x)


def usually_times(a: Any, b: Any, bound: float) -> Any:
    """times(a, b) with that hint, where one check of the plain product is all that it costs."""
    product = usually_below(a * b, bound)
    return np.where(np.isnan(product), times(a, b), product)


def _anywhere(condition: Any) -> bool:
    return condition if type(condition) is bool else bool(np.count_nonzero(condition))


def _vanishes(value: Any) -> Any:
    """Whether it is too small to divide by in float32."""
    return abs(value) < (SINGLE.tiny if type(value) is float else np.float64(SINGLE.tiny))


def nonzero(name: str) -> Callable[..., str | None]:
    problem = f"{name} must not be 0, or within {SINGLE.tiny:.2g} of it"
    return lambda **params: problem if _anywhere(_vanishes(params[name])) else None


def positive(name: str) -> Callable[..., str | None]:
    problem = f"{name} must be positive, and at least {SINGLE.tiny:.2g}"
    return lambda **params: problem if _anywhere((params[name] < 0) | _vanishes(params[name])) else None


def nonnegative(name: str) -> Callable[..., str | None]:
    return lambda **params: f"{name} must not be negative" if _anywhere(params.get(name, 0.0) < 0) else None


def ordered(low: str, high: str) -> Callable[..., str | None]:
    def check(**params: Any) -> str | None:
        crossed = low in params and high in params and _anywhere(params[low] > params[high])
        return f"{low} must not exceed {high}" if crossed else None

    return check


def between(name: str, low: float, high: float) -> Callable[..., str | None]:
    problem = f"{name} must be from {low} to {high}"

    def check(**params: Any) -> str | None:
        value = params.get(name, low)
        return problem if _anywhere((value < low) | (value > high)) else None

    return check
