"""TensorFlow's own operations, for the portable back end."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from nonlin.adapters.staging import xla_forms
from nonlin.adapters.staging.framework import Arrays
from nonlin.adapters.staging.step import Step
from nonlin.adapters.tensorflow import forms
from nonlin.backends import portable

_SHORT_ROW = 256  # TensorFlow adds a row in sequence, which loses digits on a longer one.


def _fenced(tensor: Any) -> Any:
    """The same tensor, behind an operation that costs nothing and that converters drop.

    Without it the graph optimiser, Grappler, reorders sums and products, which then cancel or overflow.
    """
    if tf.executing_eagerly():
        return tensor
    if tensor.shape.rank is None:  # EnsureShape would refuse whatever rank it turns out to have.
        return tf.raw_ops.Snapshot(input=tensor)
    return tf.raw_ops.EnsureShape(input=tensor, shape=tensor.shape)


def _fencing(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda a, b: _fenced(function(a, b))


def _gelu(x: Any) -> Any:
    """In the form that TFLite's converter recognises. It is 0 from well before the bound."""
    x = tf.maximum(x, -50)
    return _fenced(0.5 * x) * tf.math.erfc(-x * math.sqrt(0.5))


_SAME_NAME = ("sqrt", "rint", "floor", "pow", "multiply_no_nan")
_TRANSCENDENTAL = ("exp", "log", "log1p", "tanh", "sigmoid", "sin", "cos")
_ELEMENTWISE: dict[str, Any] = {name: getattr(tf.math, name) for name in _SAME_NAME + _TRANSCENDENTAL} | {
    "add": _fencing(operator.add),
    "sub": _fencing(operator.sub),
    "mul": _fencing(operator.mul),
    "div": _fencing(operator.truediv),
    "neg": lambda a: _fenced(-a),
    "isnan": tf.math.is_nan,
    "where": tf.where,
    "arctan": lambda a: tf.atan2(a, tf.ones_like(a)),  # TFLite has no other arctangent.
    "remainder": tf.math.floormod,
    "min": tf.minimum,
    "max": tf.maximum,
    "copysign": lambda a, b: tf.where((b < 0) | (1 / b < 0), -abs(a), abs(a)),
    "normal_ramp": lambda a: _fenced(_gelu(a)),
    "copy": lambda a: 0.5 * a + 0.5 * a,  # A converter drops any plainer copy.
    "library_expm1": tf.math.expm1,
    "library_erfc": tf.math.erfc,
    "power_of_two": lambda k: xla_forms.power_of_two(k, tf.bitcast, tf.bitwise.left_shift),
}


class Operations(Arrays):
    def __init__(self, sums_in_double: bool = True, broadcasts: bool = True) -> None:
        """Without `broadcasts`, every length that is unknown is that of one and the same operand."""
        self.sums_in_double, self.broadcasts = sums_in_double, broadcasts

    def cast(self, value: Any, dtype: str) -> Any:
        if not tf.is_tensor(value):  # It stays a constant, for which no gradient is computed.
            with np.errstate(over="ignore"):
                return np.asarray(value, dtype)
        return value if value.dtype.name == dtype else tf.cast(value, dtype)

    def spread(self, value: Any, like: Any, but: int | None = None) -> Any:
        if like.shape == () or self._covers(value, like, but):
            return value
        shape = tf.broadcast_dynamic_shape(tf.shape(value), _dynamic_shape(like, but))
        return tf.broadcast_to(value, shape)

    def _covers(self, value: Any, like: Any, but: int | None) -> bool:
        """Whether broadcasting is sure to change nothing, so that an exported graph need not hold it."""
        have, need = tf.TensorShape(value.shape), tf.TensorShape(like.shape)
        if have.rank is None or need.rank is None or have.rank < need.rank:
            return False
        return all(
            need[axis] == 1
            or axis == but
            or (need[axis] == have[axis] and not (need[axis] is None and self.broadcasts))
            for axis in range(-need.rank, 0)
        )

    def sum_to(self, value: Any, like: Any) -> Any:
        if _same_shape(value, like):
            return value
        _, axes = tf.raw_ops.BroadcastGradientArgs(s0=tf.shape(value), s1=tf.shape(like))
        return tf.reshape(tf.reduce_sum(value, axes), tf.shape(like))

    def library(self, x: Any, axis: int | None) -> portable.Library:
        return _ELEMENTWISE | {
            "const": lambda value: tf.constant(value, bool if isinstance(value, bool) else x.dtype),
            "row_sum": lambda a: self._row_sum(self.spread(a, x), axis),
            "row_max": lambda a: tf.reduce_max(self.spread(a, x), axis, keepdims=True),
            "row_position": lambda _: _positions(x, axis),
            "row_sorted": lambda a: tf.sort(self.spread(a, x), axis),
            "row_cumsum": lambda a: self._added(tf.cumsum, self.spread(a, x), axis),
        }

    def _row_sum(self, array: Any, axis: int | None) -> Any:
        total = self._added(tf.reduce_sum, array, axis, keepdims=True)
        # float64 has no wider type to add in. Only along the last axis does TensorFlow add it as a tree.
        if array.dtype == tf.float64 and axis != -1 and not _is_short(array.shape, axis):
            return _fenced(total + tf.stop_gradient(_lost_from(total, array, axis)))
        return total

    def _added(self, function: Any, array: Any, axis: int | None, **options: Any) -> Any:
        """TensorFlow adds in sequence, which loses digits on a long row."""
        wide = tf.cast(array, tf.float64) if self.sums_in_double else array
        return tf.cast(function(wide, axis, **options), array.dtype)


def _is_short(shape: Any, axis: int | None) -> bool:
    return bool(shape.rank) and 0 < (shape[axis] or 0) <= _SHORT_ROW


def _lost_from(total: Any, terms: Any, axis: int | None) -> Any:
    """What rounding took from `total`, the sum of `terms`.

    Adding a large offset and taking it away rounds each term to a grid so coarse that their sum is exact in
    any order. The remainders are so small that the error of their own sum does not matter.
    """
    add = functools.partial(tf.reduce_sum, axis=axis, keepdims=True)
    offset = _fenced(4 * add(abs(terms)))
    coarse = _fenced(_fenced(terms + offset) - offset)
    lost = _fenced(_fenced(add(coarse) - total) + add(_fenced(terms - coarse)))
    return tf.where(tf.math.is_finite(lost), lost, tf.zeros_like(lost))


def _positions(x: Any, axis: Any) -> Any:
    """0, 1, 2 and so on along an axis, which is counted from the back."""
    return tf.reshape(tf.cast(tf.range(tf.shape(x)[axis]), x.dtype), [-1] + [1] * (-1 - axis))


def _same_shape(a: Any, b: Any) -> bool:
    return bool(a.shape.is_fully_defined() and a.shape == b.shape)


def _dynamic_shape(array: Any, but: int | None) -> Any:
    shape = tf.shape(array)
    return shape if but is None else tf.concat([shape[:but], [1], shape[but:][1:]], 0)


def operations_for(tensors: Sequence[Any], sums_in_double: bool = True) -> Operations:
    return Operations(sums_in_double, broadcasts=sum(not a.shape.is_fully_defined() for a in tensors) > 1)


def plain(step: Step, tensors: Sequence[Any]) -> list[Any]:
    """The step's results, one operation at a time."""
    operations, tensors = operations_for(tensors), [*map(_fenced, tensors)]
    if _is_softmax(step, tensors):
        return [operations.cast(_softmax(operations, step, tensors[0]), step.dtypes[0])]
    roots = forms.shortened(step.program.roots, step.precision)
    # A tape would take two results that are one tensor for one result.
    return [*map(tf.identity, operations.compute(step, tensors, forms.PLAIN, roots))]


def for_xla(step: Step, tensors: Sequence[Any]) -> list[Any]:
    return operations_for(tensors).compute(step, tensors, forms.FOR_XLA)


def _is_softmax(step: Step, tensors: Sequence[Any]) -> bool:
    """Whether it is softmax with no mask."""
    return step.program.name == "softmax" and len(tensors) == 1


def is_short_softmax(step: Step, tensors: Sequence[Any]) -> bool:
    """Whether it is a softmax for which TensorFlow's own operator is accurate enough."""
    return _is_softmax(step, tensors) and _is_short(tensors[0].shape, step.axis)


def _softmax(operations: Operations, step: Step, x: Any) -> Any:
    """TensorFlow's own operator, which alone would give NaN for a row with +inf, or with nothing but -inf."""
    x = operations.cast(x, step.precision.name)
    y = tf.nn.softmax(tf.minimum(x, step.precision.max), step.axis)
    if not is_short_softmax(step, [x]):
        y = y / operations.library(x, step.axis)["row_sum"](y)  # This undoes the error of its own sum.
    top = tf.reduce_max(x, step.axis, keepdims=True)
    return tf.where(top > -np.inf, y, tf.sigmoid(top))  # Zeros for a row of -inf, and NaN for one with a NaN.
