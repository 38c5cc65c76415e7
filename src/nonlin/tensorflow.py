"""The TensorFlow adapter. Activations become TensorFlow operations, with nonlin's derivatives."""

import functools
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from nonlin.backends import portable
from nonlin.graph import primitives as p
from nonlin.graph.expansion import Dialect
from nonlin.graph.nodes import Node
from nonlin.graph.program import Program
from nonlin.shapes import half_length
from nonlin.staging.computation import Computation, Terms, linearise
from nonlin.staging.framework import Framework, refuse_out
from nonlin.staging.shapes import shape_of

_SAME_NAME = ("sqrt", "rint", "floor", "pow", "exp", "expm1", "log", "log1p", "tanh", "sin", "cos")
_ELEMENTWISE = {name: getattr(tf.math, name) for name in _SAME_NAME} | {
    "isnan": tf.math.is_nan,
    "where": tf.where,
    "arctan": tf.atan,
    "min": tf.minimum,
    "max": tf.maximum,
    "copysign": lambda a, b: tf.where((b < 0) | (1 / b < 0), -abs(a), abs(a)),
}


_DIALECT = Dialect(
    portable.DIALECT.native - {"exp2"}, {**portable.DIALECT.own, "exp2": lambda precision, x: p.power(2, x)}
)


class _TensorFlow(Framework):
    def dtype_name(self, array: Any) -> str:
        return str(array.dtype.name)

    def cast(self, value: Any, dtype: str) -> Any:
        return tf.constant(value, dtype) if isinstance(value, float) else tf.cast(value, dtype)

    def expand_dims(self, array: Any, axis: int) -> Any:
        return tf.expand_dims(array, axis)

    def squeeze(self, array: Any, axis: int) -> Any:
        return tf.squeeze(array, axis)

    def spread(self, value: Any, like: Any, but: int | None = None) -> Any:
        if _same_shape(value, like) and but is None:
            return value
        shape = tf.broadcast_dynamic_shape(tf.shape(value), _dynamic_shape(like, but))
        return tf.broadcast_to(value, shape)

    def sum_to(self, value: Any, like: Any) -> Any:
        if _same_shape(value, like):
            return value
        _, axes = tf.raw_ops.BroadcastGradientArgs(s0=tf.shape(value), s1=tf.shape(like))
        return tf.reshape(tf.reduce_sum(value, axes), tf.shape(like))

    def library(self, x: Any, axis: int | None) -> portable.Library:
        return _ELEMENTWISE | {
            "const": lambda value: tf.constant(value, bool if isinstance(value, bool) else x.dtype),
            "row_sum": lambda a: _row_sum(self.spread(a, x), axis),
            "row_max": lambda a: tf.reduce_max(self.spread(a, x), axis, keepdims=True),
            "row_sorted": lambda a: tf.sort(self.spread(a, x), axis),
            "row_cumsum": lambda a: _in_double(tf.cumsum, self.spread(a, x), axis),
        }

    def differentiable(self, computation: Computation, operands: Sequence[Any]) -> Sequence[Any]:
        @tf.custom_gradient  # type: ignore[untyped-decorator]
        def step(*tensors: Any) -> Any:
            eager = tf.executing_eagerly()
            results = self.compute(computation, tensors, _DIALECT) if eager else _fused(computation)(*tensors)
            # A tape would take a result that is an operand itself for that operand.
            return [tf.identity(y) for y in results], lambda *grads: _pull_back(computation, tensors, grads)

        return step(*operands)  # type: ignore[no-any-return]


_TENSORFLOW = _TensorFlow()


@functools.lru_cache(maxsize=1024)
def _fused(computation: Computation) -> Any:
    """In a graph, XLA makes it one loop, and keeps out Grappler, whose reordered products overflow."""
    return tf.function(
        lambda *tensors: _TENSORFLOW.compute(computation, tensors, _DIALECT),
        jit_compile=True,
        autograph=False,
        reduce_retracing=True,
    )


def _same_shape(a: Any, b: Any) -> bool:
    return bool(a.shape.is_fully_defined() and a.shape == b.shape)


def _dynamic_shape(array: Any, but: int | None) -> Any:
    shape = tf.shape(array)
    return shape if but is None else tf.concat([shape[:but], [1], shape[but + 1 :]], 0)


def _in_double(function: Any, array: Any, axis: int | None, **options: Any) -> Any:
    """TensorFlow adds in sequence, which loses digits on a long row."""
    return tf.cast(function(tf.cast(array, tf.float64), axis, **options), array.dtype)


def _row_sum(array: Any, axis: int | None) -> Any:
    return _in_double(tf.reduce_sum, array, axis, keepdims=True)


def _pull_back(computation: Computation, operands: Sequence[Any], grads: Sequence[Any]) -> list[Any]:
    """The gradient for each operand: the linearisation, run backwards."""
    arrays = dict(zip(computation.leaves, operands, strict=True))
    linear = linearise(computation)
    slopes = computation.with_roots(*linear.slopes)
    results = _TENSORFLOW.differentiable(slopes, operands) if slopes.roots else []
    values = dict(zip(slopes.roots, results, strict=True))
    totals: dict[Node, Any] = {}

    def pass_on(terms: Terms, grad: Any) -> None:
        for source, slope in terms.items():
            # A result that was not used arrives as zeros, and its slope may be infinite.
            part = tf.math.multiply_no_nan(values[slope], grad)
            if computation.axis is not None:  # An entry that takes no part must not spoil its row's sum.
                part = tf.where(values[slope] == 0, tf.zeros_like(part), part)
            if source in arrays or computation.axis is None:
                part = _TENSORFLOW.sum_to(part, arrays.get(source, arrays[computation.subject]))
            else:
                part = _row_sum(part, computation.axis)
            totals[source] = totals[source] + part if source in totals else part

    for terms, grad in zip(linear.roots, grads, strict=True):
        if grad is not None:
            pass_on(terms, tf.convert_to_tensor(grad))
    for reduction, terms in reversed(linear.summands.items()):
        if reduction in totals:
            pass_on(terms, _TENSORFLOW.spread(totals[reduction], arrays[computation.subject]))
    return [
        totals[leaf] if leaf in totals else None if leaf.is_condition else tf.zeros_like(array)
        for leaf, array in arrays.items()
    ]


def _tensor(value: Any) -> Any:
    """A list goes through NumPy, since TensorFlow would round it to float32."""
    if isinstance(value, float):
        return value
    return tf.convert_to_tensor(np.asarray(value) if isinstance(value, list | tuple) else value)


def _result_type(inputs: Sequence[Any]) -> str:
    """The common float type. Python's numbers and lists take that of the tensor beside them."""
    typed = [tf.as_dtype(a.dtype) for a in inputs if hasattr(a, "dtype")]
    names = {dtype.name for dtype in typed if dtype.is_floating}
    return str(names.pop()) if len(names) == 1 else "float64" if "float64" in names else "float32"


def evaluate(
    program: Program, inputs: Sequence[Any], params: Sequence[Any], axis: int | None, out: Any
) -> Any:
    refuse_out(out)
    operands = [_tensor(value) for value in (*inputs, *params)]
    results = _TENSORFLOW.stage(program, operands, _result_type(inputs), axis)
    return tuple(results) if len(results) > 1 else results[0]


def uniform(like: Any, rng: Any) -> Any:
    shape, dtype = tf.shape(like), tf.float64 if like.dtype == tf.float64 else tf.float32
    if rng is None:
        return tf.random.uniform(shape, dtype=dtype)
    if isinstance(rng, tf.random.Generator):
        return rng.uniform(shape, dtype=dtype)
    if isinstance(rng, bool) or not (isinstance(rng, numbers.Integral) or tf.is_tensor(rng)):
        raise TypeError(f"rng must be a seed or a tf.random.Generator, not {rng!r}")
    return tf.random.stateless_uniform(shape, tf.broadcast_to(rng, [2]), dtype=dtype)


def halves(x: Any, axis: int) -> tuple[Any, Any]:
    if x.shape.rank is not None:
        half_length(shape_of(x), axis)
    first, second = tf.split(x, 2, axis)
    return first, second


def evaluate_joined(
    program: Program, inputs: Sequence[Any], params: Sequence[Any], axis: int, out: Any
) -> Any:
    return tf.concat(evaluate(program, inputs, params, None, out), axis)
