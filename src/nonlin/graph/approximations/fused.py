"""Better forms for back ends whose multiply-add is sure to round once."""

from nonlin.graph import primitives as p
from nonlin.graph.approximations.table import Approximation
from nonlin.graph.nodes import Node, apply
from nonlin.graph.precision import Precision


def _tanh_softplus_parts(precision: Precision, x: Node) -> tuple[float, Node, Node, Node]:
    """c, c * u, and the two sides of tanh(softplus(x)) = (u + 1/2) / (u^2 + u + 1/2), with u = e^-x.

    Adding 1/2 is nearly always exact, and that one rounding fewer keeps Mish within 4 ULP.
    Both sides are multiplied by c^2, a power of two that puts off the overflow of u^2.
    """
    boost, limit = 1 - precision.bias // 2, precision.exp_limit / 2
    c, scaled = 2.0**boost, apply("flushed_exp", -p.usually(x, -limit, limit), value=boost)
    numerator = p.fma(scaled, c, c * c / 2)
    return c, scaled, numerator, p.fma(scaled, scaled, numerator)


def _tanh_softplus(precision: Precision, x: Node) -> Node:
    _, _, numerator, denominator = _tanh_softplus_parts(precision, x)
    return numerator / denominator


def _tanh_softplus_slope(precision: Precision, x: Node) -> Node:
    """(u + 1) * (u / (u^2 + u + 1/2))^2."""
    c, scaled, _, denominator = _tanh_softplus_parts(precision, x)
    ratio = scaled / denominator
    return ((scaled + c) * ratio) * (ratio * c)


APPROXIMATIONS: dict[str, Approximation] = {
    "product_error": lambda precision, a, b: p.fma(a, b, -(a * b)),
    "product_less": lambda precision, a, b, c: p.fma(a, b, -c),
    "tanh_softplus": _tanh_softplus,
    "tanh_softplus_slope": _tanh_softplus_slope,
}
