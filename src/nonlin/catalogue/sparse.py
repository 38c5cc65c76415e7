"""Relatives of softmax that give exact zeros. They treat masks and infinities as it does."""

from typing import Any

import numpy as np

from nonlin.catalogue.pieces import (
    derived_as,
    nonnegative,
    primitive,
    stop_gradient,
    with_slope,
)
from nonlin.catalogue.registry import rowwise
from nonlin.catalogue.row_pieces import (
    centred,
    masked,
    row_level,
    row_max,
    row_sum,
    scaled_sum,
)


def _sparsemax_parts(x: Any) -> tuple[Any, Any, Any]:
    """The centred row, its support, and the size of the support, which is at least 1."""
    z = centred(x)
    support = z > row_level(z)
    return z, support, np.maximum(row_sum(support), 1) + stop_gradient(row_sum(np.where(np.isnan(z), z, 0)))


def _sparsemax_backward(grad: Any, x: Any, where: Any) -> Any:
    """It is 1.3 times as quick as the automatic pass, which would also lose a row's NaN."""
    _, support, size = _sparsemax_parts(masked(x, where))
    total, scale = scaled_sum(support * grad)
    return np.where(support | (where & np.isnan(size)), grad - total / size * scale, 0)


@rowwise(pullback=_sparsemax_backward)
def sparsemax(x: Any, where: Any) -> Any:
    """max(x_i - t, 0) along an axis, with t such that the row sums to 1.

    Martins and Astudillo, 2016. An entry at exactly t is outside the support and gets no gradient.
    A row that is all -inf, or all masked by `where`, gives zeros.
    """
    z, support, size = _sparsemax_parts(masked(x, where))
    level = (row_sum(support * z) - 1) / size
    return np.where(support | (where & np.isnan(size)), np.maximum(z - level, 0), 0)


def _entmax15(x: Any, where: Any) -> Any:
    z = centred(masked(x, where)) / 2
    found = primitive("row_level", 2)(z) + stop_gradient(row_sum(np.where(where & np.isnan(x), x, 0)))
    # The level has no derivative. On its support it is the root of a quadratic, which has.
    above = np.maximum(z - found, 0)
    total, excess = row_sum(above), row_sum(above * above) - 1
    shift = excess / (total + np.sqrt(total * total - row_sum(above > 0) * excess))
    root = np.maximum(z - derived_as(found, found + np.where(total == 0, 0, shift)), 0)
    return np.where(where, root * root, 0)


def _entmax15_backward(grad: Any, x: Any, where: Any) -> Any:
    """In terms of the output, so a framework that keeps that need not search for the level again."""
    y = _entmax15(x, where)
    root = np.where(y == 0, 0, np.sqrt(y))
    total, scale = scaled_sum(np.where(y == 0, 0, grad) * root)
    weight = row_sum(root)
    mean = total / np.where(weight == 0, 1, weight) * scale
    return np.where(y == 0, 0, root * (grad - mean))


@rowwise("entmax", pullback=_entmax15_backward)
def entmax15(x: Any, where: Any) -> Any:
    """1.5-entmax: max(x_i / 2 - t, 0)^2 along an axis, with t such that the row sums to 1.

    Peters, Niculae and Martins, 2019. It lies between softmax and sparsemax. A row that is all -inf,
    or all masked by `where`, gives zeros.
    """
    return _entmax15(x, where)


@rowwise(check=nonnegative("eps"))
def softpick(x: Any, *, eps: Any = 1e-8, where: Any) -> Any:
    """max(exp(x_i) - 1, 0) / (sum_j |exp(x_j) - 1| + eps * exp(max_j x_j)) along an axis.

    Zuhri, Fuadi and Aji, 2025, with eps where their code has it. A row need not sum to 1. An entry that
    is -inf, or masked by `where`, takes no part, and the slope at 0 is 0.
    """
    x = masked(x, where)
    # Every term is divided by exp(top). A row with nothing above 0 gives zeros, whatever its divisor is.
    top = np.maximum(row_max(x), 0)
    shift, exp = stop_gradient(top), primitive("exp_nonpositive", 0)
    weights, one = exp(with_slope(np.where(x == shift, 0, x - shift), x, 1)), exp(-shift)
    # The difference of the two would cancel near 0.
    sizes = derived_as(np.where(x > 0, weights, one) * -np.expm1(-abs(x)), np.sign(x) * weights)
    sizes = np.where(x == -np.inf, 0, sizes)
    total = row_sum(sizes) + eps * derived_as(1, np.exp(with_slope(0, top, 1)))
    return np.where(~where | (x <= 0) & ~np.isnan(total), 0, sizes * (1 / total))
