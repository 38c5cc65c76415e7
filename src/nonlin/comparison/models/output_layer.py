"""A model's last layer in the two forms that it has.

Training, and so a file, has an output for each class code, or a standardised value. `Model.network` has
outputs that follow `classes_`, or are in the target's units.
"""

import numpy as np

from nonlin.comparison.models.predictor import Encoding
from nonlin.comparison.preparation import Scaling
from nonlin.network import DenseLayer

_FINEST = 0.01  # The share of the target's standard deviation that a network's result must be able to show.


def for_users(trained: DenseLayer, encoding: Encoding) -> DenseLayer:
    """The result shares no array with `trained`."""
    check_fits(trained, encoding)
    if (target := encoding.preparation.target) is None:
        return _reordered(trained, encoding.schema.class_order)
    return _rescaled(trained, target.spreads[0], target.centres[0], _dtype_for(target))


def as_trained(layer: DenseLayer, encoding: Encoding) -> DenseLayer:
    """The inverse of `for_users`. It cannot bring back digits that the target's mean has pushed out."""
    check_fits(layer, encoding)
    if (target := encoding.preparation.target) is None:
        return _reordered(layer, np.argsort(encoding.schema.class_order).tolist())
    return _rescaled(layer, 1 / target.spreads[0], -target.centres[0] / target.spreads[0], np.float32)


def are_equal(one: DenseLayer, other: DenseLayer) -> bool:
    return one.activation is other.activation and all(map(np.array_equal, one[:2], other[:2]))


def check_fits(layer: DenseLayer, encoding: Encoding) -> None:
    """Moving or scaling its rows does the same to its outputs only if it has training's activation."""
    classes = len(encoding.schema.classes)
    outputs, name = {0: (1, "identity"), 2: (1, "sigmoid")}.get(classes, (classes, "softmax"))
    if (len(layer.weight), layer.activation.name) != (outputs, name):
        raise ValueError(
            f"the last layer and the target do not fit: it needs {outputs} {name}, "
            f"not {len(layer.weight)} {layer.activation.name}"
        )


def _reordered(layer: DenseLayer, order: list[int]) -> DenseLayer:
    if len(order) == 2:  # The other class has the probability 1 - sigmoid(z), which is sigmoid(-z).
        rows, sign = [0], 1 if order == [0, 1] else -1
    else:
        rows, sign = order, 1
    weight, bias, activation = layer
    return DenseLayer(sign * weight[rows], None if bias is None else sign * bias[rows], activation)


def _rescaled(layer: DenseLayer, factor: float, shift: float, dtype: type[np.floating]) -> DenseLayer:
    weight, bias = np.asarray(layer.weight, float), np.zeros(1) if layer.bias is None else layer.bias
    with np.errstate(over="ignore"):  # Predicting and saving each refuse an infinity in their own words.
        scaled = (weight * factor).astype(dtype), (np.asarray(bias, float) * factor + shift).astype(dtype)
    return DenseLayer(*scaled, layer.activation)


def _dtype_for(target: Scaling) -> type[np.floating]:
    """float32, unless it cannot hold the target: near 1.7e9, its numbers are 128 apart."""
    centre, spread = abs(target.centres[0]), target.spreads[0]
    fits = 1e-30 < spread < 1e30 and centre * float(np.finfo(np.float32).eps) < _FINEST * spread
    return np.float32 if fits else np.float64
