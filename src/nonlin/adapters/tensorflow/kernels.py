"""nonlin's CPU kernels on eager tensors, which TensorFlow would take through a formula op by op."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from nonlin.adapters.numpy.arguments import Array, name_of
from nonlin.adapters.numpy.launch import aligned_empty, launch_for, layouts_of
from nonlin.adapters.staging.kernels import call_of, target_for
from nonlin.adapters.staging.step import Step
from nonlin.adapters.tensorflow.internals import ALIGNMENT, is_on_cpu
from nonlin.backends import selection
from nonlin.backends.launches import LAUNCHES, Launch
from nonlin.backends.layouts import ITEM_BYTES, Layout


@selection.chooses_path
def run(step: Step, operands: Sequence[Any]) -> list[Any] | None:
    """The step's results, or None if no kernel can compute them."""
    if not all(isinstance(a, np.ndarray) or is_on_cpu(a) for a in operands):
        return None
    # Unlike numpy(), this copies nothing. It gives a scalar for a tensor of no axes.
    arrays = [np.asarray(a.__array__(), order="C") for a in operands]
    dtypes = tuple([name_of(a.dtype) for a in arrays])
    target = target_for(step, dtypes)
    if target is None or not all(a.size for a in arrays):
        return None
    if not (launch := LAUNCHES.get(key := (step, tuple([a.shape for a in arrays]), dtypes))):
        call = call_of(step, layouts_of(arrays))
        launch = LAUNCHES.add(key, functools.partial(_with_new_results, launch_for(call, target), call.outs))
    return list(map(_shared, launch(*arrays), step.dtypes))


def _with_new_results(launch: Launch, outs: Sequence[Layout], *arrays: Array) -> list[Array]:
    # Any float of the right size will do, and NumPy cannot hand over a bfloat16.
    results = [aligned_empty(out.shape, f"f{ITEM_BYTES[out.dtype]}", ALIGNMENT) for out in outs]
    launch(*arrays, *results)
    return results


def _shared(array: Array, dtype: str) -> Any:
    tensor = tf.experimental.dlpack.from_dlpack(array.__dlpack__())
    return tf.bitcast(tensor, dtype) if dtype == "bfloat16" else tensor
