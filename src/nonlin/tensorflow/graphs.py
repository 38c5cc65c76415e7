"""A step inside a `tf.function`. A new shape costs no compilation, and the graph converts to TFLite."""

import functools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from nonlin.graph.nodes import walk
from nonlin.staging.step import Step, costly_nodes
from nonlin.tensorflow import export, forms, internals
from nonlin.tensorflow.operations import for_xla, is_short_softmax, plain

# Up to this many passes over memory, TensorFlow's own operations are nearly as quick as one fused loop.
_MOST_OPERATIONS = 16

# From this size on they are not, if one of them is costly.
_LARGE = 2**16

# XLA compiles a loop for each length, so arrays are padded to one of these. Large ones grow by 25% at most.
_LENGTHS = [2**12, 2**14, 2**16, 2**17, *(n << shift for shift in range(16, 60) for n in (4, 5, 6, 7))]


def run(step: Step, operands: Sequence[Any]) -> Sequence[Any]:
    """The step's results, which no tape has followed."""
    tensors, numbers = [*map(tf.stop_gradient, operands)], export.numbers_of(step, operands)
    fused = step.axis is None and _gains_by_fusing(step, tensors)
    if not (fused or _needs_export_form(step, numbers, tensors)) or not internals.can_branch_by_device():
        return plain(step, tensors)

    def branch(form: Any, *settings: Any) -> Any:
        return functools.partial(_traced(form, (step, *settings), _ranks(tensors)), *tensors)

    own = {"CPU": branch(_fused if fused else plain), "GPU": branch(plain)}
    results = internals.by_device(own, branch(export.exported, numbers))
    for result, shape in zip(results, _result_shapes(step, tensors), strict=True):
        result.set_shape(shape)  # A shared trace has forgotten the lengths.
    return results  # type: ignore[no-any-return]


def _gains_by_fusing(step: Step, tensors: Sequence[Any]) -> bool:
    large = any((a.shape.num_elements() or 0) >= _LARGE for a in tensors)
    return not _is_short(step) or (large and bool(costly_nodes(step.program.results, step.precision)))


def _needs_export_form(step: Step, numbers: export.Numbers, tensors: Sequence[Any]) -> bool:
    """Other steps stay a few ordinary operations, which any tool that reads a graph can follow."""
    if step.axis is not None:
        return not is_short_softmax(step, tensors)
    unary = len(step.program.inputs) == 1
    return unary and (export.standard_operator(step, numbers) is not None or export.quantises_badly(step))


def _ranks(tensors: Sequence[Any]) -> tuple[int | None, ...]:
    return tuple(a.shape.rank for a in tensors)


def _result_shapes(step: Step, tensors: Sequence[Any]) -> list[Any]:
    shape = functools.reduce(tf.broadcast_static_shape, [a.shape for a in tensors])
    if step.axis is None or shape.rank is None:
        return [shape] * len(step.dtypes)
    rows = shape.as_list()
    rows[step.axis] = 1
    return [rows if reduced else shape for reduced in step.program.reduced]


@functools.lru_cache(maxsize=1024)
def _is_short(step: Step) -> bool:
    nodes = walk(forms.shortened(step.program.results, step.precision))
    return sum(bool(node.args) for node in nodes) <= _MOST_OPERATIONS


@functools.lru_cache(maxsize=1024)
def _traced(
    form: Any, settings: tuple[Any, ...], ranks: tuple[int | None, ...], xla: bool | None = None
) -> Any:
    """Tracing a long formula takes tens of milliseconds, so all tensors of these ranks share a trace."""
    return tf.function(
        lambda *tensors: form(*settings, tensors), jit_compile=xla, autograph=False, reduce_retracing=True
    )


def _fused(step: Step, tensors: Sequence[Any]) -> list[Any]:
    """An elementwise step as one loop, compiled by XLA."""
    shape = functools.reduce(tf.broadcast_dynamic_shape, [tf.shape(a, tf.int64) for a in tensors])
    size, lengths = tf.reduce_prod(shape), tf.constant(_LENGTHS, tf.int64)
    padding = tf.reduce_min(tf.where(lengths < size, lengths[-1], lengths)) - size

    def padded(array: Any) -> Any:
        return tf.pad(tf.reshape(tf.broadcast_to(array, shape), [-1]), [[0, padding]])

    flat = [a if a.shape.rank == 0 else padded(a) for a in tensors]
    if not any(_ranks(flat)):
        return plain(step, tensors)
    results = _traced(for_xla, (step,), _ranks(flat), True)(*flat)
    return [tf.reshape(result[:size], shape) for result in results]
