"""A step inside a `tf.function`, which may meet any number of shapes, and may be converted to TFLite.

A short step is a few ordinary operations. Any other has a branch for each device, and one for converters.
"""

import functools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from nonlin.adapters.staging.step import Step, costly_nodes
from nonlin.adapters.tensorflow import export, forms, internals
from nonlin.adapters.tensorflow.operations import for_xla, is_short_softmax, plain
from nonlin.graph.extent import Extent
from nonlin.graph.nodes import walk

# Up to this many passes over memory, TensorFlow's own operations are nearly as quick as one fused loop.
_MOST_OPERATIONS = 16

# XLA compiles a loop for each length, so arrays are padded to one of these. Large ones grow by 25% at most.
_LENGTHS = [2**12, 2**14, 2**16, 2**17, *(n << shift for shift in range(16, 60) for n in (4, 5, 6, 7))]


def run(step: Step, operands: Sequence[Any]) -> Sequence[Any]:
    """The step's results, which no tape has followed."""
    tensors, numbers = [*map(tf.stop_gradient, operands)], export.numbers_of(step, operands)
    # No converter sees a gradient, so it may have the quicker forms that manipulate bits.
    if internals.is_inside_xla() and step.program.is_pullback:
        return [*map(tf.identity, for_xla(step, tensors))]
    has_export_form = _needs_export_form(step, numbers, tensors)
    fused = step.axis is None and _gains_by_fusing(step, tensors, has_export_form)
    if (fused or has_export_form) and internals.can_branch_by_device():
        results = _traced(_branched, (step, numbers, fused), _ranks(tensors))(*tensors)
    elif step.program.is_pullback and not _is_short(step):
        results = _traced(plain, (step,), _ranks(tensors))(*tensors)
    else:
        return plain(step, tensors)
    for result, shape in zip(results, _result_shapes(step, tensors), strict=True):
        result.set_shape(shape)  # A shared trace has forgotten the lengths.
    return results  # type: ignore[no-any-return]


def _branched(step: Step, numbers: export.Numbers, fused: bool, tensors: Sequence[Any]) -> Any:
    on_cpu = _fused if fused else plain
    own = {"CPU": lambda: on_cpu(step, tensors), "GPU": lambda: plain(step, tensors)}
    return internals.by_device(own, lambda: export.exported(step, numbers, tensors))


def _gains_by_fusing(step: Step, tensors: Sequence[Any], branches_anyway: bool) -> bool:
    sizes = [a.shape.num_elements() for a in tensors]
    if None not in sizes and max(sizes) <= _LENGTHS[0]:  # Compiling would take longer than it ever saves.
        return False
    costly = bool(costly_nodes(step.program.roots, step.precision))
    chooses = step.program.is_pullback and "where" in step.program.ops  # TensorFlow's own choice is slow.
    return not _is_short(step) or (costly and (branches_anyway or chooses))


def _needs_export_form(step: Step, numbers: export.Numbers, tensors: Sequence[Any]) -> bool:
    """Other steps stay a few ordinary operations, which any tool that reads a graph can follow."""
    if step.program.is_pullback:
        return False
    if step.axis is not None:
        return not is_short_softmax(step, tensors)
    unary = len(step.program.inputs) == 1
    return unary and (export.standard_operator(step, numbers) is not None or export.converts_badly(step))


def _ranks(tensors: Sequence[Any]) -> tuple[int | None, ...]:
    return tuple(a.shape.rank for a in tensors)


def _result_shapes(step: Step, tensors: Sequence[Any]) -> list[Any]:
    shape = functools.reduce(tf.broadcast_static_shape, [a.shape for a in tensors])
    if step.axis is None or shape.rank is None:
        return [shape] * len(step.dtypes)
    rows = shape.as_list()
    rows[step.axis] = 1
    return [rows if result.extent == Extent.ROW else shape for result in step.program.results]


@functools.lru_cache(maxsize=1024)
def _is_short(step: Step) -> bool:
    nodes = walk(forms.shortened(step.program.roots, step.precision))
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
