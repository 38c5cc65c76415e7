"""Dense layers on TensorFlow's tensors: its own product, and then nonlin's activation."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from nonlin.adapters.layers.interpretation import Layers
from nonlin.adapters.tensorflow.steps import TENSORFLOW, result_type
from nonlin.graph.network.graph import NetworkGraph


class TensorFlowLayers(Layers):
    reshaping = TENSORFLOW.reshaping

    def converted(self, graph: NetworkGraph, operands: Sequence[Any]) -> list[Any]:
        tensors = {index: tf.convert_to_tensor(operands[index]) for index in graph.arrays}
        if any(tensor.dtype.is_complex for tensor in tensors.values()):
            raise TypeError("a layer takes real tensors, and not complex ones")
        dtype = result_type([a for index in graph.arrays if tf.is_tensor(a := operands[index])])
        return [tf.cast(tensors[index], dtype) if index in tensors else a for index, a in enumerate(operands)]

    def product(self, x: Any, weight: Any, bias: Any) -> Any:
        sums = tf.matmul(x, weight, transpose_b=True) if len(x.shape) > 1 else tf.linalg.matvec(weight, x)
        return sums if bias is None else sums + bias

    def cast(self, array: Any, like: Any) -> Any:
        return tf.cast(array, like.dtype)

    def concatenated(self, batches: Sequence[Any]) -> Any:
        return tf.concat(list(batches), -1)

    def snapshot(self, operand: Any) -> Any:
        return (
            tf.convert_to_tensor(operand) if isinstance(operand, tf.Variable) else super().snapshot(operand)
        )


LAYERS = TensorFlowLayers()
