"""The mathematical definition of each row-wise function, along the last axis, in long double."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from . import measure
from .formats import FLOAT64, cast, compute_type, largest

CAN_JUDGE_FLOAT64 = np.finfo(np.longdouble).nmant > np.finfo(FLOAT64).nmant


def _total(values):
    return values.sum(-1, keepdims=True)


class Rows:
    """Logits and the parts that every definition needs. Masked entries count as -inf."""

    def __init__(self, logits, mask):
        x = np.ascontiguousarray(np.where(mask, cast(cast(logits, FLOAT64), np.longdouble), -np.inf))
        self.x, self.mask, self.live = x, np.broadcast_to(mask, x.shape), x != -np.inf
        self.top = x.max(-1, keepdims=True)
        self.is_first = (np.arange(x.shape[-1]) == x.argmax(-1, keepdims=True)) & self.live
        # Comparing first lets entries at +inf share the mass.
        self.shifted = np.where(self.live, np.where(x == self.top, 0, x - self.top), -np.inf)
        others = np.where(self.is_first, -np.inf, self.shifted)
        self.log_total = np.log1p(_total(np.exp(others)))
        self.log_softmax = self.shifted - self.log_total
        self.softmax = np.exp(self.log_softmax)
        self.lead = -others.max(-1, keepdims=True)
        self.lead[~np.isfinite(self.lead)] = 0
        self.distance = np.where(
            self.is_first, self.lead, np.where(np.isfinite(self.shifted), -self.shifted, 0)
        )

    def sparse_threshold(self):
        """The t at which max(shifted - t, 0) sums to 1: the largest of the candidates for each support."""
        ordered = -np.sort(-self.shifted)
        candidates = (np.cumsum(ordered, -1) - 1) / np.arange(1, ordered.shape[-1] + 1)
        return np.maximum(candidates.max(-1, keepdims=True), -1)


@dataclass(frozen=True)
class RowDefinition:
    """`value(rows)` and `backward(rows, grad)` give the exact result and the size of its terms.

    Terms of None ask for softmax's bound, in ULP. The logits are `sign * x`. Without `of_logits`,
    -inf is a number like any other.
    """

    value: Callable
    backward: Callable
    sign: int = 1
    reduces: bool = False
    of_logits: bool = True

    @measure.quietly
    def expect(self, x, grad, mask=True):
        """What the contract expects of the value (with the axis kept) and of `backward`."""
        rows = Rows(self.sign * cast(x, FLOAT64), mask)
        if not self.of_logits:
            rows.live, rows.distance, rows.largest = rows.mask, 0, largest(compute_type(x.dtype))
        exact, terms = self.value(rows)
        exact = np.where(np.isnan(rows.top), np.nan, exact)
        if terms is None:
            value = measure.softmax_like(x, exact, rows.distance)
        else:
            value = measure.summed(x, exact, terms, rows.lead if self.reduces else rows.distance)
        grad = np.where(rows.live, cast(cast(grad, FLOAT64), np.longdouble), 0)
        exact, terms = self.backward(rows, np.ascontiguousarray(grad))
        exact = np.where(np.isnan(rows.top), np.nan, self.sign * exact)
        # With an entry at +inf the function has a limit, but no gradient is promised.
        return value, measure.summed(x, exact, terms, rows.distance).only(rows.top != np.inf)


def _softmax_backward(rows, grad):
    y = rows.softmax
    return y * (grad - _total(grad * y)), y * (abs(grad) + _total(abs(grad) * y))


def _log_softmax_backward(rows, grad):
    return grad - rows.softmax * _total(grad), abs(grad) + rows.softmax * _total(abs(grad))


def _sparsemax(rows):
    y = np.maximum(rows.shifted - rows.sparse_threshold(), 0)
    size = np.where(np.isfinite(rows.top), abs(rows.top), 0) + 1
    return y, np.where(rows.shifted > -2, size, 0)


def _sparsemax_backward(rows, grad):
    support = rows.shifted > rows.sparse_threshold()
    grad = grad * support
    share = support / np.maximum(_total(support), 1).astype(np.longdouble)
    return grad - share * _total(grad), abs(grad) + share * _total(abs(grad))


def _entmax15_roots(rows):
    """By bisection, until the level is known to the last bit."""
    low = np.full(rows.top.shape, -1, np.longdouble)
    for halvings in range(1, 75):
        middle = low + np.longdouble(2) ** -halvings
        low = np.where(_total(np.maximum(rows.shifted / 2 - middle, 0) ** 2) >= 1, middle, low)
    # Each root is a difference of two numbers of this size.
    return np.maximum(rows.shifted / 2 - low, 0), np.where(rows.shifted / 2 > low * (1 + 1e-4), -low, 0)


def _entmax15(rows):
    roots, size = _entmax15_roots(rows)
    return roots**2, size * (2 * roots + 1e-6 * size)


def _entmax15_backward(rows, grad):
    roots, size = _entmax15_roots(rows)
    shares = roots / np.maximum(_total(roots), 1)
    terms = size * (abs(grad) + _total(shares * abs(grad))) + shares * _total(size * abs(grad))
    return roots * grad - shares * _total(roots * grad), terms


def _softpick_parts(rows):
    """The result, and the slope of each |exp(x) - 1| and of the term with eps, over the divisor."""
    x, eps = np.where(rows.live, rows.x, 0), np.longdouble(1e-8)
    # All of them are divided by exp(top), which may be too large even for long double.
    gaps = np.where(x > 1, np.exp(rows.shifted) - np.exp(-rows.top), np.expm1(x) * np.exp(-rows.top))
    divisor, tied = _total(abs(gaps)) + eps, rows.shifted == 0
    parts = np.maximum(gaps, 0), np.sign(x) * np.exp(rows.shifted), eps * tied / _total(tied)
    return [np.where(rows.top > 0, part / divisor, 0) for part in parts]


def _softpick_backward(rows, grad):
    y, slopes, by_top = _softpick_parts(rows)
    own = np.maximum(slopes, 0) * grad
    return own - (slopes + by_top) * _total(grad * y), abs(own) + (abs(slopes) + by_top) * _total(
        abs(grad) * y
    )


def _squash_parts(rows):
    """The row as a unit vector, and its length. Infinity counts as the largest float."""
    x = np.where(rows.mask, np.clip(rows.x, -rows.largest, rows.largest), 0)
    length = np.sqrt(_total(x * x))
    return x / np.where(length == 0, 1, length), length


def _squash(rows):
    unit, length = _squash_parts(rows)
    y = unit * length**2 / (1 + length**2)
    return y, abs(y)


def _squash_backward(rows, grad):
    """Across the row it stretches by new length over old, and along it by the new length's slope."""
    unit, length = _squash_parts(rows)
    across, along = length / (1 + length**2), 2 * length / (1 + length**2) ** 2
    exact = across * grad + (along - across) * unit * _total(unit * grad)
    terms = across * abs(grad) + (along + across) * abs(unit) * _total(abs(unit * grad))
    return exact, terms


ROWWISE = {
    "entmax15": RowDefinition(_entmax15, _entmax15_backward),
    "softpick": RowDefinition(lambda rows: (_softpick_parts(rows)[0],) * 2, _softpick_backward),
    "squash": RowDefinition(_squash, _squash_backward, of_logits=False),
    "softmax": RowDefinition(lambda rows: (rows.softmax, None), _softmax_backward),
    "log_softmax": RowDefinition(lambda rows: (rows.log_softmax, None), _log_softmax_backward),
    "softmin": RowDefinition(lambda rows: (rows.softmax, rows.softmax), _softmax_backward, sign=-1),
    "logsumexp": RowDefinition(
        lambda rows: (rows.top + rows.log_total, abs(rows.top) + rows.log_total),
        lambda rows, grad: (grad * rows.softmax, abs(grad) * rows.softmax),
        reduces=True,
    ),
    "sparsemax": RowDefinition(_sparsemax, _sparsemax_backward),
    "hardmax": RowDefinition(lambda rows: (1.0 * rows.is_first, 0), lambda rows, grad: (0 * grad, 0)),
}

# These are their definition applied to (x + noise) / tau, and so need the draw to be recovered first.
NOISY = {"gumbel_softmax": ROWWISE["softmax"]}
