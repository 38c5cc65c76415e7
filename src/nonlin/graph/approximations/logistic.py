"""The sigmoid and its relatives. Those of one argument share one exp."""

from nonlin.graph import primitives as p
from nonlin.graph.approximations.exponential import short_of_overflow
from nonlin.graph.approximations.table import approximation
from nonlin.graph.nodes import Node, apply
from nonlin.graph.precision import Precision


def _one_plus_exp(x: Node) -> Node:
    return apply("fused_add", p.flushed_exp(x), 1)


@approximation
def sigmoid(precision: Precision, x: Node) -> Node:
    return 1 / _one_plus_exp(-x)


@approximation
def scaled_sigmoid(precision: Precision, factor: Node, x: Node, product: str) -> Node:
    """factor * sigmoid(x) in one division. `product` is "mul" or "times"."""
    total = _one_plus_exp(-x)
    if product == "times" and factor is x:  # exp's own bound on x keeps the factor finite.
        factor = -short_of_overflow(precision, -x)
    elif product == "times":
        factor = apply("unless_finite", factor, p.where(total > precision.max, p.copysign(0, factor), factor))
    return factor / total


@approximation
def sigmoid_slope(precision: Precision, x: Node) -> Node:
    """sigmoid(x) * (1 - sigmoid(x)). For positive x that difference would cancel."""
    value = p.sigmoid(x)
    return p.where(x < 0, 1 - value, p.flushed_exp(-x) * value) * value


@approximation
def softplus(precision: Precision, x: Node) -> Node:
    return p.log1p_unit(p.flushed_exp(-abs(x))) + p.maximum(x, 0)


def _tanh_softplus_parts(precision: Precision, x: Node) -> tuple[Node, Node]:
    """e = e^x and n = e(e + 2), with tanh(softplus(x)) = n / (n + 2)."""
    limit = precision.exp_limit / 2
    e = p.flushed_exp(p.minimum(p.usually(x, -limit, limit), limit))
    return e, p.fma(e, e, e + e)


@approximation
def tanh_softplus(precision: Precision, x: Node) -> Node:
    _, n = _tanh_softplus_parts(precision, x)
    return n / (n + 2)


@approximation
def tanh_softplus_slope(precision: Precision, x: Node) -> Node:
    """4e(e + 1) / (n + 2)^2. Past the cap on e, that is below the contract's floor."""
    e, n = _tanh_softplus_parts(precision, x)
    inverse = 2 / (n + 2)
    return p.where(x > precision.exp_limit / 2, 0, p.fma(e, e, e) * inverse * inverse)
