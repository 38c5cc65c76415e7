"""Output layers: for each, the graphs of the loss and of its gradient for the layer's sums."""

from typing import NamedTuple

from nonlin.catalogue.losses import cross_entropy
from nonlin.graph import primitives as p
from nonlin.graph.extent import Extent
from nonlin.graph.nodes import Node, const, substitute
from nonlin.graph.program import Operand, Program, Result
from nonlin.sklearn.fusion import flushed, leaf

SUM, TARGET, SAMPLE_WEIGHT = leaf("sum"), leaf("target"), leaf("sample_weight")


class Loss(NamedTuple):
    program: Program  # From the sums, the targets and the samples' weights, to the gradient and the loss.
    averaged: bool = False  # scikit-learn reports the mean over outputs, yet descends their sum.


_OPERANDS = Operand(SUM), Operand(TARGET), Operand(SAMPLE_WEIGHT)


def _weighted(gradient: Node, value: Node, averaged: bool = False) -> Loss:
    return Loss(
        Program(_OPERANDS, (Result(gradient * SAMPLE_WEIGHT), Result(value * SAMPLE_WEIGHT))), averaged
    )


def _surprise(probability: Node) -> Node:
    """Clipped as in scikit-learn, whose stopping rule sees this number."""
    eps = p.limit("eps")
    return -p.log(p.clip(probability, eps, 1 - eps))


def _cross_entropy() -> Loss:
    """The target is a class's position, and a sample has one loss."""
    variant = cross_entropy.with_params(ignore_index=None)._binding.variant
    forward, backward = variant["value",], variant["backward", None]
    value = substitute(forward.roots[0], dict(zip(forward.leaves, (SUM, TARGET), strict=True)))
    gradient = substitute(
        backward.roots[0], dict(zip(backward.leaves, (const(1.0), SUM, TARGET), strict=True))
    )
    # The bounds of `_surprise` would hide an infinite sum, so that gives NaN.
    value = p.clip(value, _surprise(const(1.0)), _surprise(const(0.0))) + p.row_sum(SUM - SUM)
    results = Result(flushed(gradient) * SAMPLE_WEIGHT), Result(value * p.row_max(SAMPLE_WEIGHT), Extent.ROW)
    return Loss(Program(_OPERANDS, results, rowwise=True))


def _binary_cross_entropy() -> Loss:
    sign = 1 - 2 * TARGET
    return _weighted(flushed(sign * p.sigmoid(sign * SUM)), _surprise(p.sigmoid(-(sign * SUM))))


def _squared_error() -> Loss:
    error = SUM - TARGET
    return _weighted(error, 0.5 * error * error, averaged=True)


def _poisson_deviance() -> Loss:
    error = p.exp(SUM) - TARGET
    return _weighted(error, error + TARGET * (p.log(p.where(TARGET > 0, TARGET, 1)) - SUM))


# By scikit-learn's name for the output activation.
LOSSES = {
    "softmax": _cross_entropy(),
    "logistic": _binary_cross_entropy(),
    "identity": _squared_error(),
    "exp": _poisson_deviance(),
}
