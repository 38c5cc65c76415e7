"""All that nonlin assumes about TensorFlow's and Keras's private names. A missing one means a slower path."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from nonlin.adapters.importing import private_name

ALIGNMENT = 64  # Of a tensor's memory, in bytes.


_could_record = private_name("tensorflow.python.eager.record:could_possibly_record")
_record = private_name("tensorflow.python.eager.record:record_operation")
_by_device = private_name("tensorflow:__internal__.execute_fn_for_device")
_xla_context = private_name("tensorflow:__internal__.get_enclosing_xla_context")


def may_be_taped() -> bool:
    """Whether a gradient tape may be following eager operations."""
    return _could_record is None or bool(_could_record())


def with_gradient(result: Any, operands: Sequence[Any], pull_back: Callable[[Any], Any]) -> Any:
    if _record is None or not tf.executing_eagerly():
        return tf.custom_gradient(lambda *_: (result, pull_back))(*operands)
    _record("nonlin", [result], operands, pull_back)  # This spares 100 microseconds of inspection.
    return result


def is_inside_xla() -> bool:
    """Whether the graph that is being built is known to be for `jit_compile=True`."""
    return _xla_context is not None and _xla_context() is not None


def can_branch_by_device() -> bool:
    """Whether a graph can hold a branch for each device. Inside XLA it cannot."""
    return _by_device is not None and _xla_context is not None and not is_inside_xla()


def by_device(branches: dict[str, Callable[[], Any]], exported: Callable[[], Any]) -> Any:
    """TensorFlow runs the branch of the device in use. A converter, such as TFLite's, keeps `exported`."""
    return _by_device(branches, exported)


def is_on_cpu(tensor: Any) -> bool:
    return "device:CPU" in getattr(tensor, "backing_device", "")


def attach_logits(probabilities: Any, logits: Any) -> None:
    """Keras's cross-entropy looks here first. Otherwise it clips probabilities, and loses their gradient."""
    probabilities._keras_logits = logits
