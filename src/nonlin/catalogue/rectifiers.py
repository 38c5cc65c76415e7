"""ReLU and its relatives: one piece on each side of a threshold.

The piece that holds x itself comes second in each `where`, so that NaN reaches it at no cost.
"""

from typing import Any

import numpy as np

from nonlin.catalogue.pieces import derived_as, nonnegative, nonzero, ordered, primitive, times
from nonlin.catalogue.registry import elementwise


@elementwise("linear")
def identity(x: Any) -> Any:
    """The input itself: f(x) = x."""
    return x


@elementwise()
def relu(x: Any) -> Any:
    """Rectified linear unit: max(x, 0).

    Nair and Hinton, 2010. The slope at 0 is 0.
    """
    return np.maximum(x, 0)


@elementwise()
def relu6(x: Any) -> Any:
    """ReLU capped at 6: clip(x, 0, 6).

    Krizhevsky, 2010. The slope at 0 and at 6 is 0.
    """
    return np.clip(x, 0, 6)


@elementwise()
def leaky_relu(x: Any, *, negative_slope: Any = 0.01) -> Any:
    """Leaky ReLU: x if x > 0, else negative_slope * x.

    Maas, Hannun and Ng, 2013. The slope at 0 is negative_slope.
    """
    return np.where(x <= 0, times(negative_slope, x), x)


@elementwise()
def prelu(x: Any, *, weight: Any) -> Any:
    """Parametric ReLU: x if x > 0, else weight * x.

    He, Zhang, Ren and Sun, 2015. The slope at 0 is weight, which is meant to be learned, and
    broadcasts as any parameter does: for channels on axis 1 of four, give it shape (C, 1, 1).
    """
    return leaky_relu(x, negative_slope=weight)


@elementwise(check=ordered("lower", "upper"))
def rrelu(
    x: Any, *, lower: Any = 1 / 8, upper: Any = 1 / 3, training: bool = False, noise: Any = None
) -> Any:
    """Randomised leaky ReLU: each element's slope is drawn from U(lower, upper) in training.

    Xu, Wang, Chen and Li, 2015. Otherwise the slope is (lower + upper) / 2. The slope at 0 is the
    one in use. `rng` is a seed or a generator; `backward` needs the same seed, to repeat the draw.
    """
    slope = lower + (upper - lower) * noise if training else (lower + upper) / 2
    return leaky_relu(x, negative_slope=slope)


@elementwise()
def threshold(x: Any, *, threshold: Any, value: Any) -> Any:
    """x if x > threshold, else value.

    As in PyTorch. The slope at the threshold is 0.
    """
    return np.where(x <= threshold, value, x)


@elementwise("trelu", "threshold_relu")
def thresholded_relu(x: Any, *, threshold: Any = 1.0) -> Any:
    """x if x > threshold, else 0.

    Konda, Memisevic and Krueger, 2015. The slope at the jump is 0.
    """
    return np.where(x <= threshold, 0, x)


@elementwise(check=nonnegative("max_value"))
def general_relu(x: Any, *, negative_slope: Any = 0.0, max_value: Any = None, threshold: Any = 0.0) -> Any:
    """Keras's ReLU: clip(x, 0, max_value) if x > threshold, else negative_slope * (x - threshold).

    With max_value None, x is not clipped. The slope at the threshold is negative_slope, and at
    max_value 0.
    """
    above = x if max_value is None else np.clip(x, 0, max_value)
    return np.where(x <= threshold, times(negative_slope, x - threshold), above)


@elementwise("relu2")
def squared_relu(x: Any) -> Any:
    """max(x, 0)^2.

    So and others, 2021 (Primer). It overflows where the square does.
    """
    return np.square(np.maximum(x, 0))


@elementwise()
def star_relu(x: Any, *, scale: Any = 0.8944, bias: Any = -0.4472) -> Any:
    """StarReLU: scale * max(x, 0)^2 + bias.

    Yu and others, 2022 (MetaFormer). The defaults give mean 0 and variance 1 for standard normal input.
    """
    ramp = np.maximum(x, 0)
    return times(times(scale, ramp), ramp) + bias


def _expm1_below_zero(x: Any) -> Any:
    """expm1, in a branch that is taken for x <= 0. Saying so spares it the guards against overflow."""
    return derived_as(np.expm1(np.minimum(x, 0)), np.expm1(x))


@elementwise()
def elu(x: Any, *, alpha: Any = 1.0) -> Any:
    """Exponential linear unit: x if x > 0, else alpha * (exp(x) - 1).

    Clevert, Unterthiner and Hochreiter, 2015. The slope at 0 is alpha, and the limit at -inf is -alpha.
    """
    return np.where(x > 0, x, alpha * _expm1_below_zero(x))


@elementwise(check=nonzero("alpha"))
def celu(x: Any, *, alpha: Any = 1.0) -> Any:
    """Continuously differentiable ELU: x if x > 0, else alpha * (exp(x / alpha) - 1).

    Barron, 2017. The slope at 0 is 1 for any alpha.
    """
    return np.where(x > 0, x, alpha * np.expm1(x / alpha))


@elementwise()
def selu(x: Any) -> Any:
    """Scaled ELU: s * elu(x, a), with s = 1.0507009873554805 and a = 1.6732632423543772.

    Klambauer, Unterthiner, Mayr and Hochreiter, 2017. The slope at 0 is s * a.
    """
    # s * a is rounded once: the product of the two floats is an ULP off.
    return np.where(x > 0, 1.0507009873554805 * x, 1.7580993408473768 * _expm1_below_zero(x))


@elementwise()
def xielu(x: Any, *, alpha_p: Any = 0.8, alpha_n: Any = 0.8, beta: Any = 0.5) -> Any:
    """xIELU: alpha_p * x^2 + beta * x if x > 0, else alpha_n * (exp(x) - 1 - x) + beta * x.

    Huang and Schlag, 2024. The slope at 0 is beta. By default it grows without bound on both sides.
    """
    # Near zero, expm1(x) and x would cancel. Far from it, infinities would.
    near = beta * x + alpha_n * primitive("exp_remainder")(x)
    below = np.where(x > -1.5, near, times(beta - alpha_n, x) + alpha_n * np.expm1(x))
    return np.where(x > 0, times(x, times(alpha_p, x) + beta), below)


@elementwise()
def step(x: Any, *, threshold: Any = 0.0) -> Any:
    """The unit step: 1 if x >= threshold, else 0.

    McCulloch and Pitts, 1943. The slope is 0 everywhere, so train with `step.with_surrogate(f)`.
    """
    return np.where(x >= threshold, 1, 0)
