"""Better forms for back ends whose multiply-add is sure to round once."""

from nonlin.graph import primitives as p
from nonlin.graph.approximations import gaussian, hyperbolic, trigonometric
from nonlin.graph.approximations.exponential import short_of_overflow
from nonlin.graph.approximations.table import Approximation
from nonlin.graph.nodes import Node, apply
from nonlin.graph.precision import Precision


def _tanh_softplus_parts(precision: Precision, x: Node) -> tuple[float, Node, Node, Node]:
    """c, c * u, and the two sides of tanh(softplus(x)) = (u + 1/2) / (u^2 + u + 1/2), with u = e^-x.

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


def _mish_parts(precision: Precision, x: Node) -> tuple[Node, Node, Node]:
    """x short of -inf, q = 1 / (4u + 2), and 1 / tanh(softplus(x)), which is u + 1/2 + q with u = e^-x.

    Where u is large, this sum has only the rounding of u, and a quotient of polynomials has three more.
    """
    u = p.flushed_exp(-x)
    q = 0.25 / apply("fused_add", u, 0.5)
    return -short_of_overflow(precision, -x), q, apply("fused_add", u, q + 0.5)


def _mish(precision: Precision, x: Node, product: str) -> Node:
    """`product` is "mul" or "times", which gives 0 at -inf."""
    bounded, _, divisor = _mish_parts(precision, x)
    return (bounded if product == "times" else x) / divisor


def _mish_slope(precision: Precision, x: Node) -> Node:
    """t * (1 + x * t' / t), with t = tanh(softplus(x)) and t' / t = u * t * (1 - 4q^2)."""
    bounded, q, divisor = _mish_parts(precision, x)
    gate = 1 / divisor
    u_gate = p.fma(-(q + 0.5), gate, 1)
    rate = p.fma(q * q * -4, u_gate, u_gate)
    return gate * p.fma(p.minimum(bounded, precision.exp_limit), rate, 1)


APPROXIMATIONS: dict[str, Approximation] = {
    # With x = 0 left to the other branch, only a slope of 0 can meet an infinity.
    "leaky": lambda precision, x, slope: p.where(x < 0, slope * p.where(p.equal(slope, 0), 0, x), x),
    "mish": _mish,
    "mish_slope": _mish_slope,
    "normal_ramp_slope": gaussian.normal_ramp_slope,
    "tanh_ramp": hyperbolic.tanh_ramp,
    "tanh_ramp_slope": hyperbolic.tanh_ramp_slope,
    # Rounding x / sqrt(2) would cost the tail about as much as the rough form does.
    "twice_normal_cdf": lambda precision, x: 2 * apply("rough_normal_cdf", x),
    "product_error": lambda precision, a, b: p.fma(a, b, -(a * b)),
    "plus_sin_squared": trigonometric.plus_sin_squared,
    "tanh_softplus": _tanh_softplus,
    "tanh_softplus_slope": _tanh_softplus_slope,
}
