"""Functions of whole rows, each with its backward pass.

An entry that is masked or -inf takes no part and gets no gradient. Entries at +inf share the mass.
"""

from typing import Any

import numpy as np

from nonlin.catalogue.pieces import (
    derived_as,
    positive,
    primitive,
    smallest_normal,
    stop_gradient,
    with_slope,
)
from nonlin.catalogue.registry import rowwise
from nonlin.graph.primitives import BOUNDED

row_sum, row_max = primitive("row_sum", BOUNDED), primitive("row_max")
row_first, row_level = primitive("row_first"), primitive("row_level")

_BOOST = 32  # Binary digits by which terms are moved clear of underflow or overflow.


def _masked(x: Any, where: Any) -> Any:
    return np.where(where, x, -np.inf)


def _top(x: Any) -> Any:
    """The row's maximum, or 0 if every entry is -inf."""
    top = row_max(x)
    return np.where(top == -np.inf, 0, top)


def _centred(x: Any) -> Any:
    """x less the row's maximum: 0 at the maximum even if that is +inf, and -inf where x is."""
    return with_slope(np.where(x == _top(x), 0, x - _top(x)), x, 1)


def _weights(x: Any) -> tuple[Any, Any]:
    """Softmax as weights, and the row's factor that makes them sum to 1."""
    weights = primitive("exp_nonpositive", 0)(_centred(x))
    total = row_sum(weights)
    return weights, 1 / np.where(total == 0, 1, total)


def _around_top(x: Any) -> tuple[Any, Any]:
    """exp(x - max), and its sum without the maximum's own 1, which would swamp the rest."""
    largest, boosted = x == _top(x), primitive("exp_nonpositive", _BOOST)(x - _top(x))
    others = np.where(largest, 0, boosted)
    ties = np.maximum(row_sum(largest) - 1, 0)
    return np.where(largest, 1, others / 2.0**_BOOST), row_sum(others) / 2.0**_BOOST + ties


def _log_total(x: Any) -> Any:
    """log(sum(exp(x - max)))."""
    return derived_as(np.log1p(_around_top(x)[1]), -np.log(_weights(x)[1]))


def _softmax(x: Any, where: Any) -> Any:
    weights, factor = _weights(_masked(x, where))
    return np.where(where, weights * factor, 0)


def _scaled_sum(x: Any) -> tuple[Any, Any]:
    """The row's sum as two factors, of which the second is 1 unless the sum would overflow."""
    plain, scale = row_sum(x), 2.0**_BOOST
    smaller = row_sum(x / scale + 1e-30)  # The addend is lost in such a sum, and spares others an underflow.
    return np.where(np.isfinite(plain), plain, smaller), np.where(np.isfinite(plain), 1, scale)


def _softmax_backward(grad: Any, x: Any, where: Any) -> Any:
    """In terms of the output, which a framework may keep in place of x, and whose sums cannot overflow."""
    y = _softmax(x, where)
    terms = np.where(y == 0, 0, grad) * y
    return np.where(where, y * -row_sum(terms) + terms, 0)


@rowwise(pullback=_softmax_backward)
def softmax(x: Any, where: Any) -> Any:
    """Softmax: exp(x_i) / sum_j exp(x_j) along an axis.

    Bridle, 1989. An entry that is -inf, or masked by `where`, gives 0 even if the whole row is.
    Entries at +inf share the mass.
    """
    return _softmax(x, where)


@rowwise(pullback=lambda grad, x, where: _softmax_backward(-grad, -x, where))
def softmin(x: Any, where: Any) -> Any:
    """softmax(-x).

    As in PyTorch. An entry that is +inf, or masked by `where`, gives 0.
    """
    return _softmax(-x, where)


def _log_softmax_backward(grad: Any, x: Any, where: Any) -> Any:
    x = _masked(x, where)
    weights, factor = _weights(x)
    grad = np.where(x == -np.inf, 0, grad)
    total, scale = _scaled_sum(grad)
    return np.where(where, weights * (total * factor) * -scale + grad, 0)


@rowwise(pullback=_log_softmax_backward)
def log_softmax(x: Any, where: Any) -> Any:
    """x_i - log(sum_j exp(x_j)) along an axis.

    It keeps its digits for a dominant entry, whose result is tiny. An entry that is -inf, or
    masked by `where`, gives -inf.
    """
    x = _masked(x, where)
    value = _centred(x) - _log_total(x)
    return np.where(where, derived_as(value, np.where(x == -np.inf, 0, value)), -np.inf)


def _logsumexp_backward(grad: Any, x: Any, where: Any) -> Any:
    x = _masked(x, where)
    (weights, rest), (plain, factor) = _around_top(x), _weights(x)  # The first shares its exp with the value.
    share = derived_as(weights * (1 / (1 + rest)), plain * factor)
    return np.where(where & (weights != 0), share * grad, 0)


@rowwise("reduce_logsumexp", pullback=_logsumexp_backward)
def logsumexp(x: Any, where: Any) -> Any:
    """log(sum_j exp(x_j)) along an axis, which the result lacks.

    It does not overflow. A row that is empty, all -inf or all masked by `where` gives -inf.
    """
    x = _masked(x, where)
    return np.squeeze(stop_gradient(row_max(x)) + _log_total(x), axis=-1)


def _first_largest(x: Any) -> Any:
    spoilt = row_sum(np.isnan(x)) > 0
    return stop_gradient(
        np.where(row_first(x, _top(x)), np.where(spoilt, np.nan, 1), np.where(spoilt, np.nan, 0))
    )


@rowwise(
    pullback=lambda grad, x, where: np.where(where & (row_sum(np.isnan(_masked(x, where))) > 0), np.nan, 0)
)
def hardmax(x: Any, where: Any) -> Any:
    """1 at the largest entry along an axis, and 0 elsewhere.

    As in ONNX: the first of tied entries wins. Its gradient is 0. A row that is all -inf, or all
    masked by `where`, gives zeros.
    """
    return np.where(where, _first_largest(_masked(x, where)), 0)


def _perturbed(x: Any, tau: Any, noise: Any, where: Any) -> Any:
    gumbel = -np.log(-np.log(np.maximum(noise, smallest_normal())))
    # Dividing by a small tau could overflow, so the row is centred first. That needs one divisor for all.
    coldest = stop_gradient(-row_max(-tau))
    return _masked(_centred(_masked((x + gumbel) * (coldest / tau), where)) / coldest, where)


def _gumbel_softmax_backward(grad: Any, x: Any, tau: Any, hard: bool, noise: Any, where: Any) -> Any:
    return _softmax_backward(grad, _perturbed(x, tau, noise, where), where) / tau


@rowwise(pullback=_gumbel_softmax_backward, check=positive("tau"))
def gumbel_softmax(x: Any, *, tau: Any = 1.0, hard: bool = False, noise: Any, where: Any) -> Any:
    """softmax((x + g) / tau), g being standard Gumbel noise.

    Jang, Gu and Poole, 2017; Maddison, Mnih and Teh, 2017. With `hard`, the value is one-hot and
    the gradient stays soft. `rng` is a seed or a generator; `backward` needs the same seed.
    """
    logits = _perturbed(x, tau, noise, where)
    weights, factor = _weights(logits)
    return np.where(
        where, derived_as(_first_largest(logits), weights * factor) if hard else weights * factor, 0
    )


def _sparsemax_parts(x: Any) -> tuple[Any, Any, Any]:
    """The centred row, its support, and the size of the support, which is at least 1."""
    z = _centred(x)
    support = z > row_level(z)
    return z, support, np.maximum(row_sum(support), 1) + stop_gradient(row_sum(np.where(np.isnan(z), z, 0)))


def _sparsemax_backward(grad: Any, x: Any, where: Any) -> Any:
    _, support, size = _sparsemax_parts(_masked(x, where))
    total, scale = _scaled_sum(support * grad)
    return np.where(support | (where & np.isnan(size)), grad - total / size * scale, 0)


@rowwise(pullback=_sparsemax_backward)
def sparsemax(x: Any, where: Any) -> Any:
    """max(x_i - t, 0) along an axis, with t such that the row sums to 1.

    Martins and Astudillo, 2016. An entry at exactly t is outside the support and gets no gradient.
    A row that is all -inf, or all masked by `where`, gives zeros.
    """
    z, support, size = _sparsemax_parts(_masked(x, where))
    level = (row_sum(support * z) - 1) / size
    return np.where(support | (where & np.isnan(size)), np.maximum(z - level, 0), 0)
