"""Runs a step, eagerly or in a graph, and gives TensorFlow its gradient."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from nonlin.adapters.axes import Reshaping
from nonlin.adapters.staging.framework import Framework
from nonlin.adapters.staging.step import Step
from nonlin.adapters.tensorflow import graphs, internals, kernels
from nonlin.adapters.tensorflow.operations import Operations, plain


def result_type(inputs: Sequence[Any]) -> str:
    """The common float type. Python's numbers and lists take that of the tensor beside them."""
    typed = [tf.as_dtype(a.dtype) for a in inputs if hasattr(a, "dtype")]
    names = {dtype.name for dtype in typed if dtype.is_floating}
    return str(names.pop()) if len(names) == 1 else "float64" if "float64" in names else "float32"


def _sizes(array: Any) -> list[Any]:
    """Integers where they are known now, and tensors where they are not."""
    return [tf.shape(array)[axis] if size is None else size for axis, size in enumerate(array.shape)]


class _TensorFlow(Operations, Framework):
    reshaping = Reshaping(
        _sizes, tf.reshape, tf.transpose, tf.broadcast_to, tf.reduce_sum, tf.expand_dims, tf.squeeze
    )

    def differentiable(self, step: Step, operands: Sequence[Any]) -> Sequence[Any]:
        results = _run(step, operands)
        if tf.executing_eagerly() and not internals.may_be_taped():
            return results
        # One at a time, since TensorFlow would give a result that was not used a gradient of zeros.
        return [
            _with_gradient(step.only([other == index for other in range(len(results))]), operands, result)
            for index, result in enumerate(results)
        ]


TENSORFLOW = _TensorFlow()


def _run(step: Step, operands: Sequence[Any]) -> Sequence[Any]:
    """The step's results, which no tape has followed."""
    if not tf.executing_eagerly():
        return graphs.run(step, operands)
    return kernels.run(step, operands) or plain(step, [*map(tf.stop_gradient, operands)])


def _with_gradient(step: Step, operands: Sequence[Any], result: Any) -> Any:
    wanted = [i for i, o in enumerate(step.program.operands) if o.has_gradient and tf.is_tensor(operands[i])]

    def pull_back(grad: Any) -> list[Any]:
        kept = result if step.keeps_output else None  # By now it is the one that has this gradient.
        return TENSORFLOW.gradients(step, wanted, [tf.convert_to_tensor(grad)], operands, kept)

    if wanted:
        result = internals.with_gradient(result, [operands[i] for i in wanted], pull_back)
    return result
