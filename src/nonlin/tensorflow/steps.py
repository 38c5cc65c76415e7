"""Runs a step, eagerly or in a graph, and gives TensorFlow its gradient."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from nonlin.staging.framework import Framework
from nonlin.staging.step import Step
from nonlin.tensorflow import graphs, internals, kernels
from nonlin.tensorflow.operations import Operations, plain


class _TensorFlow(Operations, Framework):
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
    wanted = [tf.is_tensor(a) and a.dtype != tf.bool for a in operands]
    moving = [a for a, flag in zip(operands, wanted, strict=True) if flag]

    def pull_back(grad: Any) -> list[Any]:
        kept = result if step.keeps_output else None  # By now it is the one that has this gradient.
        return TENSORFLOW.gradients(step, wanted, [tf.convert_to_tensor(grad)], operands, kept)

    if moving:
        result = internals.with_gradient(result, moving, pull_back)
    return result
