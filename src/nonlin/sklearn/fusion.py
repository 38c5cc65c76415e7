"""Ties a graph to fixed buffers, so that running it takes one call with no arguments."""

import ctypes
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from nonlin.backends import portable, selection
from nonlin.backends.cpu import driver, planning
from nonlin.backends.cpu.signature import precision_of
from nonlin.graph import primitives as p
from nonlin.graph.nodes import Node, apply, walk
from nonlin.graph.program import varying_along_row
from nonlin.ndarrays.arguments import Array, DType, name_of
from nonlin.ndarrays.library import library

Step: TypeAlias = Callable[[], object]

_CACHE_LINE = 64
_TileRunner = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_char_p)


def leaf(name: str) -> Node:
    return apply("input", value=name)


def flushed(x: Node) -> Node:
    """x, or 0 if it is so small that its square nears the subnormals, where arithmetic is slow."""
    return p.where(abs(x) < 32 * p.sqrt(p.limit("tiny")), 0, x)


def buffer(rows: int, columns: int, dtype: DType) -> Array:
    """Uninitialised memory that starts on a cache line."""
    raw = np.empty(rows * columns * dtype.itemsize + _CACHE_LINE, np.uint8)
    return np.ndarray((rows, columns), dtype, raw, -raw.ctypes.data % _CACHE_LINE)


def fuse(
    inputs: Mapping[Node, Array], outputs: Sequence[tuple[Node, Array]], axis: int | None = None
) -> Step:
    """The step that computes each output node into its array.

    The first input has the full shape, to which the others broadcast. An output may be an input's
    memory. Row operations run along `axis`, where the array for a reduction is 1 long.
    """
    nodes, written = zip(*outputs, strict=True)
    arrays = [*inputs.values(), *written]
    shape, dtype = arrays[0].shape, arrays[0].dtype
    precision, target = precision_of(name_of(dtype)), selection.cpu_target()
    if target is None:
        operations = library(dtype, shape, axis)

        def evaluate() -> None:
            for out, value in zip(
                written, portable.evaluate(nodes, inputs, precision, operations), strict=True
            ):
                out[...] = value

        return evaluate

    pointers = [array.ctypes.data for array in arrays]
    work = planning.Work(
        tuple(inputs),
        nodes,
        precision,
        shape,
        (precision.name,) * len(arrays),
        tuple([planning.broadcast_strides(array.shape, array.strides, len(shape)) for array in arrays]),
        axis,
        () if axis is None else _reduced(nodes, tuple(inputs)),
        in_place=pointers[len(inputs)] in pointers[: len(inputs)],
    )
    plan = planning.plan(work, target)
    # On the calling thread: the other cores belong to BLAS, whose workers spin between products.
    step: Any = functools.partial(_TileRunner(driver.tile_runner(target)), 0, plan.tiles, plan.job(pointers))
    step.arrays = arrays  # The job holds only their addresses.
    return step  # type: ignore[no-any-return]


@functools.cache
def _reduced(outputs: tuple[Node, ...], leaves: tuple[Node, ...]) -> tuple[bool, ...]:
    varying = varying_along_row(walk(outputs), set(leaves))
    return tuple(output not in varying for output in outputs)
