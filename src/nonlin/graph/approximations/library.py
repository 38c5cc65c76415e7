"""Forms for exports, whose targets have their own exp, tanh, erf and fmod, and so need no fitted ones."""

import math

from nonlin.graph import primitives as p
from nonlin.graph.approximations.arithmetic import with_sign_of_divisor
from nonlin.graph.approximations.exponential import LN2
from nonlin.graph.approximations.gaussian import reach
from nonlin.graph.approximations.table import Approximation
from nonlin.graph.nodes import Node, apply
from nonlin.graph.precision import Precision

_ROOT_HALF = math.sqrt(0.5)
_ROOT_HALF_LOW = -4.833646656726457e-17  # sqrt(1/2) - _ROOT_HALF


def _rough_normal_cdf(precision: Precision, x: Node) -> Node:
    return 0.5 * p.erfc(x * -_ROOT_HALF)


def _normal_cdf(precision: Precision, x: Node) -> Node:
    """The tail magnifies the rounding of x / sqrt(2), so the slope makes up for it."""
    x = p.clip(x, -reach(precision, -0.5), reach(precision, -0.5))
    high, low = precision.split(-_ROOT_HALF, -_ROOT_HALF_LOW)
    lost = p.product_error(x, high) + x * low
    return _rough_normal_cdf(precision, x) - lost * p.rough_bell(x) * (1 / math.sqrt(math.pi))


def _normal_ramp(precision: Precision, x: Node) -> Node:
    return p.maximum(x, -reach(precision, -0.5)) * _rough_normal_cdf(precision, x)


def _tanh_exp_slope(precision: Precision, x: Node) -> Node:
    """From x = 7 it is 0."""
    u = p.exp(p.minimum(x, 7))
    return u / p.cosh(u) / p.cosh(u)


def _log_cosh(precision: Precision, x: Node) -> Node:
    """cosh(x) - 1 is 2 sinh(x / 2)^2, which does not cancel."""
    half = p.sinh(0.5 * x)
    return p.where(abs(x) < 20, p.log1p(2 * half * half), abs(x) - LN2)


APPROXIMATIONS: dict[str, Approximation] = {
    "log_cosh": _log_cosh,
    "normal_cdf": _normal_cdf,
    "normal_ramp": _normal_ramp,
    "remainder": lambda precision, a, b: with_sign_of_divisor(apply("fmod", a, b), b),
    "rough_bell": lambda precision, x: p.exp(-0.5 * x * x),
    "rough_normal_cdf": _rough_normal_cdf,
    "tanh_exp": lambda precision, x: p.tanh(p.exp(x)),
    "tanh_exp_slope": _tanh_exp_slope,
    "tanh_softplus": lambda precision, x: p.tanh(p.softplus(x)),
}
