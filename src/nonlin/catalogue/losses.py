"""The loss that goes with softmax."""

from typing import Any

import numpy as np

from nonlin.catalogue.pieces import between, primitive, times
from nonlin.catalogue.registry import loss
from nonlin.catalogue.row_pieces import centred, log_total, masked, row_max, row_sum, weights_of
from nonlin.graph import shares
from nonlin.graph.extent import Extent
from nonlin.graph.primitives import row_position
from nonlin.graph.tracing import Traced, lift

_any_sum = primitive("row_sum")  # Unlike `row_sum`, it may be infinite.


def _even_share(label_smoothing: Any, where: Any) -> Any:
    """The probability that smoothing gives to every class."""
    return label_smoothing / np.maximum(row_sum(where), 1)


def _smoothed(probabilities: Any, label_smoothing: Any, where: Any) -> Any:
    if label_smoothing is not None:
        probabilities = probabilities * (1 - label_smoothing) + _even_share(label_smoothing, where)
    return np.where(where, probabilities, 0)


def _at_label(x: Any, labels: Any) -> Any:
    """A comparison finds the label's entry, so no label can cause a read outside the row."""
    return lift(row_position)(x) == labels


def _unless_ignored(value: Any, labels: Any, ignore_index: Any) -> Any:
    return value if ignore_index is None else np.where(labels == ignore_index, 0, value)


def _nan_if_out_of_range(value: Any, x: Any, labels: Any) -> Any:
    return value * np.where((labels >= 0) & (labels < x.shape[-1]), 1, np.nan)


def _backward(grad: Any, x: Any, ignore_index: Any, label_smoothing: Any, labels: Any, where: Any) -> Any:
    """It is 1.1 times as quick as the automatic pass, and a confident label keeps its digits."""
    weights, factor = weights_of(masked(x, where))
    if labels.extent == Extent.ELEMENT:
        target = _smoothed(labels, label_smoothing, where)
        return np.where(where, grad * (weights * (factor * row_sum(target)) - target), 0)
    at_label = _at_label(x, labels)
    grad = _nan_if_out_of_range(grad, x, labels)
    # The label's probability less 1 would cancel, and minus the sum of the others does not.
    for_label = np.where(row_sum(weights) == 0, -1, -row_sum(np.where(at_label, 0, weights)) * factor)
    if label_smoothing is None:
        gradient = np.where(at_label, grad * for_label, weights * (grad * factor))
    else:
        even = _even_share(label_smoothing, where)
        for_label = grad * (for_label + (label_smoothing - even))
        gradient = np.where(at_label, for_label, weights * (grad * factor) + grad * -even)
    return np.where(where, _unless_ignored(gradient, labels, ignore_index), 0)


@loss(pullback=_backward, check=between("label_smoothing", 0, 1))
def cross_entropy(
    x: Any, *, ignore_index: Any = -100, label_smoothing: Any = 0.0, labels: Any, where: Any
) -> Any:
    """Cross-entropy: -sum_i p_i * log_softmax(logits)_i along an axis, which the result lacks.

    The labels are integers, one class for each row, or else the probabilities p themselves. A row whose
    class is ignore_index gives 0 and no gradient. label_smoothing spreads that share of p evenly over the
    classes (Szegedy and others, 2016). A class out of range is a ValueError, or NaN under jit or on a GPU.
    """
    x = masked(x, where)
    z = centred(x)
    if labels.extent == Extent.ELEMENT:
        target = _smoothed(labels, label_smoothing, where)
        return np.squeeze(log_total(x) * row_sum(target) - _any_sum(times(target, z)), axis=-1)
    at_label = _at_label(x, labels)
    own: Any = Traced(shares.less_top(_any_sum(np.where(at_label, x, 0)).node, x.node), extent=Extent.ROW)
    others = row_sum(np.where(at_label, 0, Traced(shares.weights(x.node, shares.BOOST)))) / 2.0**shares.BOOST
    # The label's own term is kept apart, or its 1 would swamp the tiny loss of a confident row.
    total = np.log1p(np.where((own == -np.inf) & (others == 0), 0, others + np.expm1(own)))
    value = total - own
    if label_smoothing is not None:
        mean = _any_sum(np.where(where, z * _even_share(1, where), 0))
        value = total - times(1 - label_smoothing, own) - times(label_smoothing, mean)
    label = row_max(labels)  # As one value for the row, in every back end.
    return np.squeeze(_unless_ignored(_nan_if_out_of_range(value, x, label), label, ignore_index), axis=-1)
