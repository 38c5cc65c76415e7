"""Smooth ramps and bowls, unbounded on at least one side."""

from typing import Any

import numpy as np

from nonlin.catalogue.pieces import (
    derived_as,
    largest_float,
    log1p_exp,
    logistic,
    nonnegative,
    nonzero,
    primitive,
    product_error,
    smallest_normal,
    stop_gradient,
    times,
    usually_below,
    usually_times,
    with_slope,
)
from nonlin.catalogue.registry import elementwise


@elementwise(check=nonzero("beta"))
def softplus(x: Any, *, beta: Any = 1.0) -> Any:
    """Softplus: log(1 + exp(beta * x)) / beta.

    Dugas and others, 2001. It neither overflows nor, as PyTorch's does, switches to x at a threshold.
    """
    scaled = usually_below(beta * x, 80)
    # Over a small beta the tail outlasts exp, so that is then applied in halves.
    far = abs(scaled) > np.where(abs(beta) < 0.01, 80, np.inf)
    tail = primitive("flushed_exp")(-np.where(far, abs(scaled) / 2, abs(scaled)))
    # x is kept apart, because beta * x can overflow where the result does not.
    value = primitive("log1p_unit")(tail) * (np.where(far, tail, 1) * (1 / beta)) + np.where(scaled > 0, x, 0)
    by_beta = (
        times(np.where(scaled > 0, -x, x), logistic(-abs(scaled))) - log1p_exp(-abs(scaled)) / beta
    ) / beta
    return derived_as(value, with_slope(0, x, logistic(scaled)) + with_slope(0, beta, by_beta))


@elementwise("log\N{GREEK SMALL LETTER SIGMA}")
def log_sigmoid(x: Any) -> Any:
    """log(sigmoid(x)), which is -log(1 + exp(-x)).

    It tends to x at -inf and to 0 at +inf, and keeps its digits at both ends.
    """
    return -log1p_exp(-x)


@elementwise()
def sqrt_softplus(x: Any) -> Any:
    """sqrt(softplus(x)).

    As in transformers. The limit at -inf is 0.
    """
    # Softplus underflows long before its root does, and by then it equals exp(x).
    far = usually_below(x, 80) < -80
    ramp = log1p_exp(np.where(far, x / 2, x))
    return np.where(far, ramp, np.sqrt(ramp))


@elementwise()
def sparse_plus(x: Any) -> Any:
    """0 if x <= -1, x if x >= 1, else (x + 1)^2 / 4.

    Blondel, Martins and Niculae, 2019. Its first derivative is continuous.
    """
    return np.where(x <= -1, 0, np.where(x >= 1, x, np.square((x + 1) / 2)))


@elementwise(check=nonnegative("b"))
def squareplus(x: Any, *, b: Any = 4.0) -> Any:
    """Squareplus: (x + sqrt(x^2 + b)) / 2.

    Barron, 2021. It is ReLU at b = 0, and the limit at -inf is 0.
    """
    x = usually_below(x, 1e18)
    size = derived_as(abs(x), np.where(x > 0, x, -x))  # At 0, its slope must be that of the side taken below.
    far = size > np.sqrt(largest_float()) / 2
    # With b = 0, the gap would be 0 / 0 at x = 0.
    root = np.where(far, size, np.sqrt(x * x + np.where(b == 0, smallest_normal(), b)))
    # The gap to ReLU, in a form that does not cancel. Divisions are slow, so the slope also takes only one.
    gap = np.where(far, b / 4, b / 2) / np.where(far, size, root + size)
    lesser_slope = np.where(far, gap, b / 2) / np.where(far, size, (root + size) * root)
    slope = np.where(x > 0, 1 - lesser_slope, lesser_slope)
    return derived_as(np.maximum(x, 0) + gap, with_slope(0, x, slope) + with_slope(0, b, 0.25 / root))


@elementwise("exp")
def exponential(x: Any) -> Any:
    """exp(x).

    It overflows to inf above 88.7 in float32, and above 709.8 in float64.
    """
    return np.exp(x)


@elementwise()
def lisht(x: Any) -> Any:
    """Linearly scaled hyperbolic tangent: x * tanh(x).

    Roy and others, 2019. It tends to |x| on both sides.
    """
    return x * np.tanh(x)


@elementwise()
def logcosh(x: Any) -> Any:
    """log(cosh(x)).

    As in NNlib. It is x^2 / 2 near 0, and tends to |x| - log(2) without overflowing.
    """
    return np.log(np.cosh(x))


@elementwise("snake1d")
def snake(x: Any, *, alpha: Any = 1.0) -> Any:
    """Snake: x + sin(alpha * x)^2 / alpha, and x at alpha = 0.

    Ziyin, Hartwig and Ueda, 2020. Its derivative has no limit at infinity.
    """
    half_range = largest_float() / 2
    angle = np.clip(usually_times(alpha, x, 100), -half_range, half_range)
    # Around the first dip x and the wave cancel. There they are summed as angles, which rounds less.
    dip = (angle < -0.5) & (angle > -4)
    wave = np.where(dip, angle, 0) + np.square(np.sin(angle))
    value = np.where(dip, 0, x) + wave / np.where(alpha == 0, 1, alpha)
    # The slope 1 + sin(2u) cancels near its zeros, and (sin(u) + cos(u))^2 does not. Far out, what
    # rounding the angle lost matters too.
    lost = stop_gradient(np.where(abs(angle) > 100, product_error(alpha, x), 0))
    lost = np.where(np.isfinite(lost), lost, 0)
    sine, cosine = np.sin(angle), np.cos(angle)
    slope = np.square((sine + cosine) * np.cos(lost) + (cosine - sine) * np.sin(lost))
    sinc = np.where(alpha == 0, x, sine / alpha)
    by_alpha = sinc * (2 * x * cosine - sinc)
    return derived_as(value, with_slope(0, x, slope) + with_slope(0, alpha, by_alpha))
