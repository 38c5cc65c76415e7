"""Functions of the form x * gate(x). By default each tends to 0 at -inf and to x at +inf."""

import math
from typing import Any

import numpy as np

from nonlin.catalogue.pieces import (
    derived_as,
    log1p_exp,
    logistic,
    ordered,
    primitive,
    times,
    usually_times,
    with_slope,
)
from nonlin.catalogue.registry import elementwise


@elementwise()
def silu(x: Any) -> Any:
    """Sigmoid linear unit: x * sigmoid(x).

    Hendrycks and Gimpel, 2016; Elfwing, Uchibe and Doya, 2017. The limit at -inf is 0.
    """
    return times(x, logistic(x))


@elementwise()
def swish(x: Any, *, beta: Any = 1.0) -> Any:
    """Swish: x * sigmoid(beta * x).

    Ramachandran, Zoph and Le, 2017. It is x / 2 at beta = 0, and tends to ReLU as beta grows.
    """
    scaled = usually_times(beta, x, 80)
    # With a small beta, x can be so large that the product outlasts the gate, so apply that in halves.
    far = (scaled < -80) & (abs(x) > 1000)
    gate = logistic(np.where(far, scaled / 2, scaled))
    value = times(x, gate) * np.where(far, gate, 1)
    # Likewise the chain rule's beta * sigmoid' would underflow before it met x.
    bump = primitive("sigmoid_slope")(scaled)
    by_x, by_beta = logistic(scaled) + times(scaled, bump), times(x, times(x, bump))
    return derived_as(value, with_slope(0, x, by_x) + with_slope(0, beta, by_beta))


@elementwise()
def mish(x: Any) -> Any:
    """Mish: x * tanh(softplus(x)).

    Misra, 2019. Its minimum is -0.308843 at -1.192431, and the limit at -inf is 0.
    """
    return times(x, np.tanh(log1p_exp(x)))


@elementwise()
def golu(x: Any) -> Any:
    """Gompertz linear unit: x * exp(-exp(-x)).

    Das, Safari, Adriaensen and Hutter, 2025. The limit at -inf is 0.
    """
    return times(x, primitive("exp_nonpositive", 0)(-np.exp(-x)))


@elementwise()
def telu(x: Any) -> Any:
    """Hyperbolic tangent exponential linear unit: x * tanh(exp(x)).

    Fernandez and Mali, 2024. It is also Liu and Di's TanhExp, 2020. The limit at -inf is 0.
    """
    return times(x, primitive("tanh_exp")(x))


@elementwise("acon_c")
def acon(x: Any, *, p1: Any = 1.0, p2: Any = 0.0, beta: Any = 1.0) -> Any:
    """ACON-C: (p1 - p2) * x * sigmoid(beta * (p1 - p2) * x) + p2 * x.

    Ma, Zhang, Liu and Sun, 2021. It is a smooth maximum of p1 * x and p2 * x, and by default silu.
    """
    gap = p1 - p2
    rate = beta * gap
    # The line that wins on this side, and a correction that dies away. The other line would cancel.
    first_wins = x * np.sign(rate) > 0
    return times(np.where(first_wins, p1, p2), x) + times(gap, swish(np.where(first_wins, -x, x), beta=rate))


@elementwise("gelu_python", "gelu_erf")
def gelu(x: Any) -> Any:
    """Gaussian error linear unit: x * Phi(x), Phi being the standard normal CDF.

    Hendrycks and Gimpel, 2016. This is the exact form, and it keeps its digits in the negative tail.
    """
    return primitive("normal_ramp")(x)


@elementwise(
    "gelu_new", "gelu_fast", "gelu_accurate", "gelu_pytorch_tanh", "gelu_python_tanh", "gelu_sigmoid"
)
def gelu_tanh(x: Any) -> Any:
    """GELU's tanh form: x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))) / 2.

    Hendrycks and Gimpel, 2016. It keeps its digits in the negative tail.
    """
    rate = 2 * math.sqrt(2 / math.pi)
    # (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel.
    return times(x, logistic(x * (rate * 0.044715 * x * x + rate)))


@elementwise()
def quick_gelu(x: Any) -> Any:
    """GELU's sigmoid form: x * sigmoid(1.702 * x).

    Hendrycks and Gimpel, 2016. The limit at -inf is 0.
    """
    return times(x, logistic(1.702 * x))


@elementwise("gelu_10", check=ordered("min", "max"))
def clipped_gelu(x: Any, *, min: Any = -10.0, max: Any = 10.0) -> Any:
    """clip(gelu(x), min, max).

    As in transformers, for quantisation. The slope on a bound is 0.
    """
    return np.clip(gelu(x), min, max)


@elementwise("hard_silu")
def hard_swish(x: Any) -> Any:
    """Hard Swish: x * clip(x / 6 + 1/2, 0, 1).

    Howard and others, 2019 (MobileNetV3). The slope is 0 at -3, and 1 at 3.
    """
    above = np.maximum(x, -3)
    # The value is quickest with bounds, and the gradient in pieces.
    pieces = np.where(x <= -3, 0, np.where(x >= 3, x, with_slope(x * (x + 3) / 6, x, x * (1 / 3) + 0.5)))
    return derived_as(above * ((np.minimum(above, 3) + 3) * (1 / 6)), pieces)


@elementwise()
def hard_mish(x: Any) -> Any:
    """Hard Mish: x * clip(x + 2, 0, 2) / 2.

    As in timm, after Misra. The slope at -2 is 0.
    """
    above = np.maximum(x, -2)
    pieces = np.where(x <= -2, 0, np.where(x >= 0, x, with_slope(x * (x + 2) / 2, x, x + 1)))
    return derived_as(above * (np.minimum(above, 0) / 2 + 1), pieces)
