"""The sigmoid and its relatives. Those of one argument share one exp."""

from nonlin.graph import primitives as p
from nonlin.graph.approximations.table import approximation
from nonlin.graph.nodes import Node, apply
from nonlin.graph.precision import Precision


def _odds(precision: Precision, x: Node) -> tuple[Node, Node, Node]:
    """Weights for and against, with sigmoid(x) = for / (for + against), and their sum."""
    x = p.usually(x, -precision.exp_limit, precision.exp_limit)
    far = x < -precision.exp_limit  # e^-x would overflow, so divide through by it.
    e = p.exp(p.where(far, x, -x))
    return p.where(far, e, 1), p.where(far, 1, e), 1 + e


@approximation
def sigmoid(precision: Precision, x: Node) -> Node:
    favour, _, total = _odds(precision, x)
    return favour / total


@approximation
def scaled_sigmoid(precision: Precision, factor: Node, x: Node, product: str) -> Node:
    """factor * sigmoid(x) in one division. `product` is "mul" or "times"."""
    favour, _, total = _odds(precision, x)
    return apply(product, factor, favour) / total


@approximation
def sigmoid_slope(precision: Precision, x: Node) -> Node:
    favour, against, total = _odds(precision, x)
    value = favour / total
    # Either the favourable weight is 1 or the total is, so no second division is needed.
    return against * value * p.where(x < -precision.exp_limit, 1, value)


@approximation
def softplus(precision: Precision, x: Node) -> Node:
    return p.log1p_unit(p.exp(-abs(x))) + p.maximum(x, 0)


def _tanh_softplus_parts(precision: Precision, x: Node) -> tuple[Node, Node]:
    """e = e^x and n = e(e + 2), with tanh(softplus(x)) = n / (n + 2)."""
    limit = precision.exp_limit / 2
    e = p.exp(p.minimum(p.usually(x, -limit, limit), limit))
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
