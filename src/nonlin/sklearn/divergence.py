"""Telling that a network has diverged, and the likely causes."""

import math
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from nonlin.adapters.numpy.arguments import Array
from nonlin.function import Activation
from nonlin.sklearn.data import Data, is_plainly_finite
from nonlin.sklearn.trainee import Trainee


class DivergenceError(ValueError):
    """The loss exploded, or the weights or a prediction became infinite or NaN."""


def check_finite(loss: float, trainee: Trainee, data: Data, estimator: Any) -> None:
    if not (math.isfinite(loss) and np.isfinite(trainee.weights.flat).all()):
        symptom = f"the loss or the weights became non-finite in {trainee.dtype}"
        raise divergence(symptom, trainee, data, estimator)


def learned_activations(trainee: Trainee, data: Data, estimator: Any) -> list[Activation]:
    """Nothing holds a learned parameter within the values that its function allows."""
    try:
        return trainee.learned_activations()
    except ValueError as error:
        raise divergence(f"a learned parameter left its range ({error})", trainee, data, estimator) from None


def divergence(symptom: str, trainee: Trainee, data: Data, estimator: Any) -> DivergenceError:
    causes = [
        f"{name} needs scaling (it reaches {largest:.3g})"
        for name, values in (("X", data.X), ("y", None if is_classifier(estimator) else data.targets))
        if values is not None and (largest := max(values.max(), -values.min())) > 100
    ]
    if estimator.solver != "lbfgs":
        causes.append(f"learning_rate_init={estimator.learning_rate_init:g} is too high")
    if names := " or ".join(dict.fromkeys(activation.name for activation in trainee.activations)):
        causes.append(f"{names} overflows or is undefined for some input")
    return DivergenceError(
        f"training diverged by iteration {max(estimator.n_iter_, 1)}: {symptom}. "
        f"Likely causes: {'; '.join(causes) or 'data of extreme size'}."
    )


def require_finite(outputs: Array) -> Array:
    if not (is_plainly_finite(outputs) or np.isfinite(outputs).all()):
        raise DivergenceError(
            f"the network's output is not finite in {outputs.dtype}: these samples overflow it, or leave "
            "an activation's domain. Scale them as the training data was scaled."
        )
    return outputs
