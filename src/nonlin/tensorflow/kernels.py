"""nonlin's CPU kernels on eager tensors, which TensorFlow would take through a formula op by op."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from nonlin.backends import selection
from nonlin.backends.cpu import planning, threads
from nonlin.backends.cpu.signature import ITEM_BYTES
from nonlin.backends.cpu.targets import Target
from nonlin.ndarrays.arguments import Array, name_of
from nonlin.ndarrays.recipes import address_of
from nonlin.shapes import Shape
from nonlin.staging.kernels import dense_strides, result_shapes, target_for, work_of
from nonlin.staging.step import Step
from nonlin.tensorflow.internals import ALIGNMENT, is_on_cpu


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
    plan, shapes = _planned(step, tuple([a.shape for a in arrays]), dtypes, target)
    results = list(map(_allocate, shapes, step.dtypes))
    threads.run(plan.job([*map(address_of, arrays + results)]), plan.tiles, target)
    return list(map(_shared, results, step.dtypes))


@functools.lru_cache(maxsize=1024)
def _planned(
    step: Step, shapes: tuple[Shape, ...], dtypes: tuple[str, ...], target: Target
) -> tuple[planning.Plan, list[Shape]]:
    work = work_of(step, shapes, dtypes, [*map(dense_strides, shapes)])
    return planning.plan(work, target), result_shapes(step, work.shape)


def _allocate(shape: Shape, dtype: str) -> Array:
    """Any float of the right size will do, and NumPy cannot hand over a bfloat16."""
    raw = np.empty(math.prod(shape) * ITEM_BYTES[dtype] + ALIGNMENT, np.uint8)
    return np.ndarray(shape, f"f{ITEM_BYTES[dtype]}", raw, -address_of(raw) % ALIGNMENT)


def _shared(array: Array, dtype: str) -> Any:
    tensor = tf.experimental.dlpack.from_dlpack(array.__dlpack__())
    return tf.bitcast(tensor, dtype) if dtype == "bfloat16" else tensor
