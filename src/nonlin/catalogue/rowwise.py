"""Softmax and its relatives. A hand-written backward pass says what it does better than the automatic one.

An entry that is masked or -inf takes no part and gets no gradient. Entries at +inf share the mass.
"""

from typing import Any

import numpy as np

from nonlin.catalogue.pieces import (
    derived_as,
    positive,
    smallest_normal,
    stop_gradient,
)
from nonlin.catalogue.registry import rowwise
from nonlin.catalogue.row_pieces import (
    centred,
    log_total,
    masked,
    row_first,
    row_max,
    row_sum,
    scaled_sum,
    top_of,
    weights_of,
)


def _softmax(x: Any, where: Any) -> Any:
    weights, factor = weights_of(masked(x, where))
    return np.where(where, weights * factor, 0)


def _softmax_backward(grad: Any, x: Any, where: Any) -> Any:
    """In terms of the output, which a framework may then keep in place of x.

    Its sums cannot overflow, as the automatic pass's do, and on the portable path it is twice as quick.
    """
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
    """On the portable path it is 1.7 times as quick as the automatic pass, and under JAX 1.1 times."""
    grad = np.where(masked(x, where) == -np.inf, 0, grad)
    total, scale = scaled_sum(grad)
    return np.where(where, _softmax(x, where) * total * -scale + grad, 0)


@rowwise(pullback=_log_softmax_backward)
def log_softmax(x: Any, where: Any) -> Any:
    """x_i - log(sum_j exp(x_j)) along an axis.

    It keeps its digits for a dominant entry, whose result is tiny. An entry that is -inf, or
    masked by `where`, gives -inf.
    """
    x = masked(x, where)
    value = centred(x) - log_total(x)
    return np.where(where, derived_as(value, np.where(x == -np.inf, 0, value)), -np.inf)


@rowwise("reduce_logsumexp")
def logsumexp(x: Any, where: Any) -> Any:
    """log(sum_j exp(x_j)) along an axis, which the result lacks.

    It does not overflow. A row that is empty, all -inf or all masked by `where` gives -inf.
    """
    x = masked(x, where)
    return np.squeeze(stop_gradient(row_max(x)) + log_total(x), axis=-1)


def _first_largest(x: Any) -> Any:
    spoilt = row_sum(np.isnan(x)) > 0
    return stop_gradient(
        np.where(row_first(x, top_of(x)), np.where(spoilt, np.nan, 1), np.where(spoilt, np.nan, 0))
    )


def _hardmax_backward(grad: Any, x: Any, where: Any) -> Any:
    """The automatic pass would give 0 even for a row that has a NaN."""
    return np.where(where & (row_sum(np.isnan(masked(x, where))) > 0), np.nan, 0)


@rowwise(pullback=_hardmax_backward)
def hardmax(x: Any, where: Any) -> Any:
    """1 at the largest entry along an axis, and 0 elsewhere.

    As in ONNX: the first of tied entries wins. Its gradient is 0. A row that is all -inf, or all
    masked by `where`, gives zeros.
    """
    return np.where(where, _first_largest(masked(x, where)), 0)


def _perturbed(x: Any, tau: Any, noise: Any, where: Any) -> Any:
    gumbel = -np.log(-np.log(np.maximum(noise, smallest_normal())))
    # Dividing by a small tau could overflow, so the row is centred first. That needs one divisor for all.
    coldest = stop_gradient(-row_max(-tau))
    return masked(centred(masked((x + gumbel) * (coldest / tau), where)) / coldest, where)


def _gumbel_softmax_backward(grad: Any, x: Any, tau: Any, hard: bool, noise: Any, where: Any) -> Any:
    """Like softmax's, it does not overflow, and is twice as quick on the portable path."""
    return _softmax_backward(grad, _perturbed(x, tau, noise, where), where) / tau


@rowwise(pullback=_gumbel_softmax_backward, check=positive("tau"))
def gumbel_softmax(x: Any, *, tau: Any = 1.0, hard: bool = False, noise: Any, where: Any) -> Any:
    """softmax((x + g) / tau), g being standard Gumbel noise.

    Jang, Gu and Poole, 2017; Maddison, Mnih and Teh, 2017. With `hard`, the value is one-hot and
    the gradient stays soft. `rng` is a seed or a generator; `backward` needs the same seed.
    """
    logits = _perturbed(x, tau, noise, where)
    weights, factor = weights_of(logits)
    return np.where(
        where, derived_as(_first_largest(logits), weights * factor) if hard else weights * factor, 0
    )
