"""Output layers: for each, the graphs of the loss and of its gradient for the layer's sums."""

from typing import NamedTuple

from nonlin.graph import primitives as p
from nonlin.graph.nodes import Node, apply
from nonlin.sklearn.fusion import flushed, leaf
from nonlin.sklearn.layers import BIAS, PRODUCT

TARGET, UNIT = leaf("target"), leaf("unit")  # UNIT is an output's position.

_SUM = PRODUCT + BIAS


class Loss(NamedTuple):
    gradient: Node
    value: Node
    across_units: bool = False  # The target is a class's position, and a sample has one value.
    averaged: bool = False  # scikit-learn reports the mean over outputs, yet descends their sum.


def _surprise(probability: Node) -> Node:
    """Clipped as in scikit-learn, whose stopping rule sees this number."""
    eps = p.limit("eps")
    return -p.log(p.clip(probability, eps, 1 - eps))


def _cross_entropy() -> Loss:
    weight = apply("exp_nonpositive", _SUM - p.row_max(_SUM), value=0)
    share, hit = 1 / p.row_sum(weight), p.equal(UNIT, TARGET)
    gradient = flushed(weight * share - p.where(hit, 1, 0))
    return Loss(gradient, _surprise(p.row_sum(p.where(hit, weight, 0)) * share), across_units=True)


def _binary_cross_entropy() -> Loss:
    sign = 1 - 2 * TARGET
    return Loss(flushed(sign * p.sigmoid(sign * _SUM)), _surprise(p.sigmoid(-(sign * _SUM))))


def _squared_error() -> Loss:
    error = _SUM - TARGET
    return Loss(error, 0.5 * error * error, averaged=True)


def _poisson_deviance() -> Loss:
    error = p.exp(_SUM) - TARGET
    return Loss(error, error + TARGET * (p.log(p.where(TARGET > 0, TARGET, 1)) - _SUM))


# By scikit-learn's name for the output activation.
LOSSES = {
    "softmax": _cross_entropy(),
    "logistic": _binary_cross_entropy(),
    "identity": _squared_error(),
    "exp": _poisson_deviance(),
}
