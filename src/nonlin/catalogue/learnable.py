"""Functions whose shape is meant to be learned, as in `rational.learning()`."""

import functools
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from nonlin.catalogue.pieces import (
    derived_as,
    fma,
    largest_float,
    nonnegative,
    positive,
    rarely,
    smallest_normal,
    stop_gradient,
    times,
    usually_below,
    with_slope,
)
from nonlin.catalogue.registry import elementwise, rowwise
from nonlin.catalogue.row_pieces import row_max, row_sum


@elementwise(check=positive("bandwidth"))
def jump_relu(x: Any, *, threshold: Any = 0.001, bandwidth: Any = 0.001) -> Any:
    """JumpReLU: x if x > threshold, else 0.

    Rajamanoharan and others, 2024, for sparse autoencoders. The slope at the jump is 0. The threshold
    has their pseudo-derivative: -threshold / bandwidth within bandwidth / 2 of it, and 0 elsewhere.
    """
    pseudo = np.where(abs(x - threshold) < bandwidth / 2, -threshold / bandwidth, 0)
    return np.where(x <= threshold, 0, x) + with_slope(0, threshold, pseudo)


def _scales(a: Sequence[Any], b: Sequence[Any], shrink: Any) -> tuple[list[Any], list[Any], Any]:
    """The factors of the coefficients that make P and Q polynomials in x / |x|, and whether P outgrows Q.

    `shrink` is 1 / |x|. Both are divided by one power of |x|, the highest that P / x or Q has with a
    coefficient other than 0. If P outgrows Q, it is divided by |x| once more.
    """
    above, below = dict(enumerate(a)), dict(enumerate(b))
    scales: dict[int, Any] = {}
    scale: Any = 1.0
    reached, rises = np.False_, np.False_
    for power in range(max(len(a), len(b)) - 1, -2, -1):
        scales[power], is_above = scale, above.get(power + 1, 0) != 0
        rises = rises | (is_above & ~reached)
        reached = reached | is_above | (below.get(power, 0) != 0)
        scale = np.where(reached, scale * shrink, scale)
    return [np.where(rises, scales[k - 1], scales[k]) for k in above], [scales[k] for k in below], rises


def _polynomial(u: Any, coefficients: Sequence[Any]) -> Any:
    """Horner's rule. The constant term comes first."""
    return functools.reduce(lambda total, term: fma(total, u, term), reversed(coefficients or [0.0]))


def _quotient(u: Any, a: Sequence[Any], b: Sequence[Any]) -> tuple[Any, Any, Any, Any]:
    """P(u) / Q(u), its slope, Q(u), and the sign of the sum S(u), where Q = b[0] + abs(S)."""
    inner = _polynomial(u, b[1:])  # S is u * inner.
    side = np.copysign(1, u) * np.copysign(1, inner)  # The product itself may underflow.
    side = stop_gradient(np.where((u == 0) | (inner == 0), 0, side))
    bottom = fma(abs(u), abs(inner), b[0])
    # The highest powers of P'S - PS' cancel, so it is multiplied out into one polynomial first.
    crossed: list[Any] = [0.0] * (len(a) + len(b) - 2)
    for k, j in itertools.product(range(len(a)), range(1, len(b))):
        if k != j:
            crossed[k + j - 1] = fma((k - j) * a[k], b[j], crossed[k + j - 1])
    top_slope = _polynomial(u, [k * a[k] for k in range(1, len(a))])
    slope = fma(side, _polynomial(u, crossed), top_slope * b[0]) / bottom / bottom
    return _polynomial(u, a) / bottom, slope, bottom, side


@elementwise("pau")
def rational(
    x: Any,
    *,
    numerator: Any = (0.033558157, 0.50500592, 1.6534697, 2.0100502, 0.93191956, 0.15242646),
    denominator: Any = (4.8128319e-05, 3.9802479, 1.5837588e-05, 0.30183383),
) -> Any:
    """Safe Padé unit: P / (1 + abs(Q)), with P = sum(a * x^k for k, a in enumerate(numerator)) and
    Q = sum(b * x^k for k, b in enumerate(denominator, 1)).

    Molina, Schramowski and Kersting, 2020: the paper's form, which is version B in their code. Either
    vector may have another length. The defaults are their fit of this form to leaky ReLU on [-3, 3],
    which it follows within 0.034. Where Q is 0, abs has slope 0.
    """
    a, b = list(numerator), [1.0, *denominator]
    # Where the powers of x might overflow, x is scaled to 1 or -1, and the coefficients to match.
    bound = largest_float()
    for _ in range(max(len(a) + len(b), 7).bit_length()):
        bound = np.sqrt(bound)
    far = rarely(abs(usually_below(x, 250)) > bound)
    size = stop_gradient(np.where(far, abs(x), 1))
    u = with_slope(np.where(far, np.copysign(1, x), x), x, 1 / size)
    a_scales, b_scales, rises = _scales(a, b, 1 / size)
    ratio, slope, bottom, side = _quotient(
        u, list(map(operator.mul, a, a_scales)), list(map(operator.mul, b, b_scales))
    )
    grow = np.where(rises, size, 1)
    powers = [grow / bottom]
    for _ in range(max(len(a), len(b)) - 1):
        powers.append(powers[-1] * u)
    slopes = [(x, slope * np.where(rises, 1, 1 / size))]
    slopes += [(a[k], powers[k] * a_scales[k]) for k in range(len(a))]
    slopes += [(b[k], -side * ratio * (powers[k] * b_scales[k])) for k in range(1, len(b))]
    return derived_as(times(grow, ratio), functools.reduce(operator.add, (with_slope(0, *s) for s in slopes)))


def _scaled_row(x: Any, eps: Any, where: Any) -> tuple[Any, Any]:
    """The row divided by its largest entry, so that no power of it overflows, and that factor."""
    most = largest_float()
    x = np.where(where, x, 0)
    size = np.maximum(row_max(abs(x)), row_max(np.minimum(np.sqrt(abs(eps)), 1)))
    scale = stop_gradient(1 / np.clip(size, smallest_normal(), most / 8))
    scaled = np.where(rarely(size > most / 8), np.clip(x * scale, -8, 8), x * scale)
    return with_slope(scaled, x, scale), scale


def _powers(u: Any, scale: Any, eps: Any, count: Any) -> Iterator[tuple[Any, Any]]:
    """u, u^2 and so on, each with the factor that normalises it. eps is scaled as its square is."""
    power = 1.0
    while True:
        power, eps = power * u, eps * scale * scale
        yield power, 1 / np.sqrt(row_sum(power * power) / count + eps)


def _poly_norm_backward(grad: Any, x: Any, weight: Any, bias: Any, eps: Any, where: Any) -> Any:
    """All the sums are taken in one pass, and the result is then two polynomials in u."""
    (u, scale), count = _scaled_row(x, eps, where), np.maximum(row_sum(where), 1)
    grad = np.where(where, grad, 0)
    direct, through_mean = [], []
    for k, (w, (power, factor)) in enumerate(
        zip(weight[::-1], _powers(u, scale, eps, count), strict=False), 1
    ):
        direct.append(k * w * factor)
        through_mean.append(row_sum(times(direct[-1] * factor * factor / count, times(grad, power))))
    by_u = np.polyval(direct[::-1], u) * grad - u * np.polyval(through_mean[::-1], u * u)
    return np.where(where, by_u * scale, 0)


@rowwise(pullback=_poly_norm_backward, check=nonnegative("eps"))
def poly_norm(
    x: Any, *, weight: Any = (1 / 3, 1 / 3, 1 / 3), bias: Any = 0.0, eps: Any = 1e-6, where: Any
) -> Any:
    """PolyNorm: w0 * N(x^3) + w1 * N(x^2) + w2 * N(x) + bias, with N(u) = u / sqrt(mean(u^2) + eps).

    Zhuo and others, 2024. `weight` holds the w, highest power first as in their code, and may have
    another length. No power overflows. An entry masked by `where` gives 0 and is left out of the means.
    """
    (u, scale), count = _scaled_row(x, eps, where), np.maximum(row_sum(where), 1)
    terms = zip(weight[::-1], _powers(u, scale, eps, count), strict=False)
    return np.where(where, sum((power * (w * factor) for w, (power, factor) in terms), bias), 0)
