"""The schemes for initial weights. A uniform one gives the bounds of coefficients and of intercepts."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nonlin.function import Activation
from nonlin.sklearn.trainee import Weights


def initialise(
    weights: Weights, scheme: str, activations: Sequence[Activation], random_state: np.random.RandomState
) -> None:
    """Draw the weights, in scikit-learn's order. `activations` has one for the output layer too."""
    for layer, (coef, intercept) in enumerate(zip(weights.coefs, weights.intercepts, strict=True)):
        below = activations[layer - 1] if layer else None
        if scheme == "orthogonal":
            coef[...] = _orthogonal(len(coef), len(intercept), random_state) * _gain_of(below)
            intercept[...] = 0
            continue
        own = activations[layer]
        # With scikit-learn's weights, sine's w0 of 30 turns each layer's output into noise.
        is_sine = len(activations) > 1 and own.name == "sine" and "w0" in own.params
        bounds = _SCHEMES["siren" if scheme == "auto" and is_sine else scheme](
            len(coef), len(intercept), below, own
        )
        for part, bound in zip((coef, intercept), bounds, strict=True):
            part[...] = random_state.uniform(-bound, bound, part.shape)


def _orthogonal(inputs: int, units: int, random_state: np.random.RandomState) -> Any:
    """Saxe, McClelland and Ganguli, 2014, scaled so that a layer which widens keeps the mean square too."""
    q, r = np.linalg.qr(random_state.standard_normal((max(inputs, units), min(inputs, units))))
    q *= np.copysign(1, np.diagonal(r))  # QR's choice of signs would favour some matrices.
    return q if inputs >= units else q.T * math.sqrt(units / inputs)


def _glorot(inputs: int, units: int, below: Activation | None, own: Activation) -> tuple[float, float]:
    """Glorot and Bengio, 2010, which scikit-learn narrows for the sigmoid."""
    bound = math.sqrt((2 if own.name == "sigmoid" else 6) / (inputs + units))
    return bound, bound


def _gain(inputs: int, units: int, below: Activation | None, own: Activation) -> tuple[float, float]:
    """The sums have a mean square of 1 if those below are standard normal. Errors may grow with depth."""
    return _gain_of(below) * math.sqrt(3 / inputs), 0


def _siren(inputs: int, units: int, below: Activation | None, own: Activation) -> tuple[float, float]:
    """Sitzmann and others, 2020: w0 sets the first layer's frequencies, and is divided out of the others."""
    w0 = float(np.mean(np.abs(own.params.get("w0", 1))))
    if not w0:
        raise ValueError(f"init='siren' divides by w0, which is 0 for {own.name}")
    return math.sqrt(6 / inputs) / w0 if below else 1 / inputs, 1 / math.sqrt(inputs)


@functools.lru_cache(maxsize=32)  # The integral takes longer than a small network's epoch.
def _gain_of(activation: Activation | None) -> float:
    """The inputs have no activation. A parameter with a value for each unit counts as its mean."""
    if activation is None:
        return 1.0
    means = {
        name: values.reshape(len(values), -1).mean(axis=1)
        if name in activation._formula.vectors
        else values.mean()
        for name, values in activation.params.items()
        if isinstance(values, np.ndarray)
    }
    return activation.gain(**means)  # type: ignore[attr-defined,no-any-return]


_SCHEMES = {"auto": _glorot, "glorot": _glorot, "gain": _gain, "siren": _siren}
