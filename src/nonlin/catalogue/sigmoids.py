"""S-shaped functions, bounded on both sides."""

from typing import Any

import numpy as np

from nonlin.catalogue.pieces import (
    derived_as,
    largest_float,
    logistic,
    ordered,
    positive,
    primitive,
    times,
    usually_times,
    with_slope,
)
from nonlin.catalogue.registry import elementwise


@elementwise("logistic", "sigmoid_fast", "\N{GREEK SMALL LETTER SIGMA}")
def sigmoid(x: Any) -> Any:
    """The logistic function: 1 / (1 + exp(-x)).

    Verhulst, 1838. Its limits are 0 and 1, and its derivative keeps its digits in both tails.
    """
    return logistic(x)


@elementwise("hard\N{GREEK SMALL LETTER SIGMA}")
def hard_sigmoid(x: Any, *, slope: Any = 1 / 6, offset: Any = 0.5) -> Any:
    """clip(slope * x + offset, 0, 1).

    Courbariaux, Bengio and David, 2015, with PyTorch's slope; ONNX's is 0.2. The slope at both
    kinks, by default -3 and 3, is 0.
    """
    # Measuring from the line's zero makes it exactly 0 and 1 at -3 and 3. A flat line has no zero.
    flat = ~np.isfinite(offset / slope)
    distance = np.clip(x + np.where(flat, 0, offset / slope), -largest_float(), largest_float())
    value = np.clip(slope * distance + np.where(flat, offset, 0), 0, 1)
    # The slope goes by x itself, since next to a kink the line may round to its bound.
    rising, steepness = times(x, np.sign(slope)), abs(slope)
    upper = np.where(rising >= (1 - offset) / steepness, 1, times(slope, x) + offset)
    return derived_as(value, np.where(rising <= -offset / steepness, 0, upper))


@elementwise()
def sparse_sigmoid(x: Any) -> Any:
    """clip((x + 1) / 2, 0, 1).

    Blondel, Martins and Niculae, 2019. It is the derivative of sparse_plus. The slope at -1 and at 1 is 0.
    """
    # In pieces, the gradient needs no test of its own for a flat branch.
    return derived_as(np.clip(x, -1, 1) / 2 + 0.5, np.where(x <= -1, 0, np.where(x >= 1, 1, (x + 1) / 2)))


@elementwise("tanh_fast")
def tanh(x: Any) -> Any:
    """The hyperbolic tangent: (exp(x) - exp(-x)) / (exp(x) + exp(-x)).

    Its limits are -1 and 1, and its derivative keeps its digits in both tails.
    """
    return np.tanh(x)


@elementwise(check=ordered("min_val", "max_val"))
def hard_tanh(x: Any, *, min_val: Any = -1.0, max_val: Any = 1.0) -> Any:
    """clip(x, min_val, max_val).

    Collobert, 2004. The slope on a bound is 0.
    """
    return np.clip(x, min_val, max_val)


@elementwise()
def scaled_tanh(x: Any, *, alpha: Any, beta: Any) -> Any:
    """alpha * tanh(beta * x).

    LeCun and others, 1998, recommend alpha = 1.7159 and beta = 2/3. Its limits are -alpha and alpha.
    """
    return alpha * np.tanh(usually_times(beta, x, 1e9))


@elementwise()
def softsign(x: Any) -> Any:
    """x / (1 + |x|).

    Elliott, 1993. Its limits are -1 and 1.
    """
    finite = np.clip(x, -largest_float(), largest_float())
    inverse = 1 / (1 + abs(x))
    # The quotient rule would cancel for large x.
    return with_slope(finite / (1 + abs(finite)), x, inverse * inverse)


@elementwise(check=positive("sigma"))
def laplace(x: Any, *, mu: Any = 0.707107, sigma: Any = 0.282095) -> Any:
    """Phi((x - mu) / sigma), Phi being the standard normal CDF.

    Ma and others, 2022 (Mega). Its limits are 0 and 1.
    """
    return primitive("rough_normal_cdf")((x - mu) * (1 / sigma))
