"""Full-batch training with SciPy's L-BFGS."""

import math
import warnings

import numpy as np
import scipy.optimize
from sklearn.exceptions import ConvergenceWarning

from nonlin.adapters.numpy.arguments import Array
from nonlin.sklearn.batches import Batch
from nonlin.sklearn.data import Data
from nonlin.sklearn.parameters import Parameters
from nonlin.sklearn.trainee import Trainee

_BLOCK_ROWS = 1024  # Samples at a time, which keeps a layer's values in the cache.


class _Objective:
    def __init__(self, trainee: Trainee, data: Data, alpha: float) -> None:
        self.trainee, self.alpha = trainee, alpha
        count = data.X.shape[0]
        self.blocks = np.split(np.arange(count), range(_BLOCK_ROWS, count, _BLOCK_ROWS))
        self.passes = {size: Batch(trainee, data, size) for size in set(map(len, self.blocks))}
        self.lowest = math.inf
        # Whether the loss has overflowed since it last fell. SciPy may mistake that for convergence.
        self.overflowed = False

    def __call__(self, weights: Array) -> tuple[float, Array]:
        trainee = self.trainee
        trainee.weights.flat[...] = weights
        loss, total_weight, gradient = trainee.penalty(self.alpha), 0.0, np.zeros(len(weights))
        for rows in self.blocks:
            block_loss, block_weight = self.passes[len(rows)](rows)
            loss, total_weight = loss + block_loss, total_weight + block_weight
            gradient += trainee.gradients.flat
        gradient[: trainee.weights.penalised.size] += self.alpha * trainee.weights.penalised
        loss /= total_weight
        if not (math.isfinite(loss) and np.isfinite(gradient).all()):
            self.overflowed = True
        elif loss < self.lowest:
            self.lowest, self.overflowed = loss, False
        return loss, gradient / total_weight


def _print_loss(intermediate_result: scipy.optimize.OptimizeResult) -> None:
    """SciPy passes the whole result only to a parameter of this name."""
    print(f"Loss = {intermediate_result.fun:.8f}")


def minimise(trainee: Trainee, data: Data, settings: Parameters) -> tuple[float, int]:
    """Train the network. Returns the loss, which is NaN if overflow ended the search, and the iterations."""
    objective = _Objective(trainee, data, float(settings.alpha))
    result = scipy.optimize.minimize(
        objective,
        trainee.weights.flat.astype(np.float64),
        method="L-BFGS-B",
        jac=True,
        options={"maxiter": settings.max_iter, "maxfun": settings.max_fun, "gtol": settings.tol},
        callback=_print_loss if settings.verbose else None,
    )
    trainee.weights.flat[...] = result.x
    iterations = min(result.nit, settings.max_iter)
    if objective.overflowed:
        return math.nan, iterations
    if result.status != 0:
        warnings.warn(
            f"lbfgs failed to converge after {iterations} iterations ({result.message}). "
            "Raise max_iter or max_fun, or scale the data.",
            ConvergenceWarning,
            stacklevel=2,
        )
    return float(result.fun), iterations
