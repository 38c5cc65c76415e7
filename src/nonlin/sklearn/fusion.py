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
from nonlin.graph.precision import Precision
from nonlin.graph.program import varying_along_row
from nonlin.ndarrays.arguments import Array, DType, name_of
from nonlin.ndarrays.library import library
from nonlin.ndarrays.recipes import address_of
from nonlin.shapes import Shape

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
    return np.ndarray((rows, columns), dtype, raw, -address_of(raw) % _CACHE_LINE)


@selection.chooses_path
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

    pointers = list(map(address_of, arrays))
    layouts = tuple([(array.shape, array.strides) for array in arrays])
    in_place = pointers[len(inputs)] in pointers[: len(inputs)]
    plan = planning.plan(_work(tuple(inputs), nodes, precision, layouts, axis, in_place), target)
    # On the calling thread: the other cores belong to BLAS, whose workers spin between products.
    step: Any = functools.partial(_TileRunner(driver.tile_runner(target)), 0, plan.tiles, plan.job(pointers))
    step.arrays = arrays  # The job holds only their addresses.
    return step  # type: ignore[no-any-return]


@functools.lru_cache(maxsize=512)  # partial_fit asks for the same ones on every call.
def _work(
    leaves: tuple[Node, ...],
    outputs: tuple[Node, ...],
    precision: Precision,
    layouts: tuple[tuple[Shape, Shape], ...],
    axis: int | None,
    in_place: bool,
) -> planning.Work:
    shape, varying = layouts[0][0], varying_along_row(walk(outputs), set(leaves))
    strides = tuple(planning.broadcast_strides(*layout, len(shape)) for layout in layouts)
    reduced = () if axis is None else tuple(output not in varying for output in outputs)
    dtypes = (precision.name,) * len(layouts)
    return planning.Work(leaves, outputs, precision, shape, dtypes, strides, axis, reduced, in_place)
