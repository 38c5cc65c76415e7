"""The TensorFlow adapter: nonlin's kernels or TensorFlow's operations, with nonlin's derivatives."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from nonlin.adapters.axes import Axes
from nonlin.adapters.staging.framework import refuse_out
from nonlin.adapters.staging.shapes import shape_of
from nonlin.adapters.tensorflow.internals import attach_logits, is_on_cpu
from nonlin.adapters.tensorflow.logits import Logits
from nonlin.adapters.tensorflow.steps import TENSORFLOW, result_type
from nonlin.backends.shapes import half_length, in_groups, ungrouped
from nonlin.graph.program import Program


def _tensor(value: Any) -> Any:
    """A constant is a copy in NumPy, since TensorFlow would round a list to float32."""
    if isinstance(value, float | tf.Tensor):
        return value
    return tf.convert_to_tensor(value) if tf.is_tensor(value) else np.array(value)


def evaluate(program: Program, operands: Sequence[Any], axis: Axes | None, out: Any) -> Any:
    refuse_out(out)
    inputs, operands = [operands[i] for i in program.inputs], [_tensor(value) for value in operands]
    results = TENSORFLOW.stage(program, operands, result_type(inputs), axis)
    if program.name in ("sigmoid", "softmax") and len(inputs) == 1:  # A gated product has two.
        attach_logits(results[0], Logits(operands[0], results[0].dtype, axis, *operands[1:]))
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


def on_host(array: Any) -> Any:
    return array.numpy() if is_on_cpu(array) else None


def halves(x: Any, axis: int) -> tuple[Any, Any]:
    if x.shape.rank is not None:
        half_length(shape_of(x), axis)
    first, second = tf.split(x, 2, axis)
    return first, second


def concatenate(halves: Sequence[Any], axis: int, out: Any) -> Any:
    refuse_out(out)
    return tf.concat(halves, axis)


def split_axis(x: Any, axis: int, size: int) -> Any:
    return tf.reshape(x, in_groups(TENSORFLOW.reshaping.shape(x), axis, size))


def join_axes(x: Any, axis: int, out: Any) -> Any:
    refuse_out(out)
    return tf.reshape(x, ungrouped(TENSORFLOW.reshaping.shape(x), axis))


def unstack(array: Any) -> Sequence[Any]:
    return list(tf.unstack(array))


def stack(arrays: Sequence[Any], out: Any) -> Any:
    refuse_out(out)
    return tf.stack(arrays)
