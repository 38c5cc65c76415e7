"""What a script does with matrices: multiply, copy and evaluate a graph. Each step picks its own kernel."""

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any

from nonlin.backends.cpu import kernels
from nonlin.backends.cpu.layers import dot_product, outer_product
from nonlin.backends.cpu.layers.dot_product import DotProduct
from nonlin.backends.cpu.layers.matrix import Matrix, Span
from nonlin.backends.cpu.layers.outer_product import STAGED_DEPTH, OuterProduct, Staging
from nonlin.backends.cpu.layers.script import Script
from nonlin.backends.cpu.layers.transposition import Transposition
from nonlin.backends.cpu.scheduling import kernel_and_axes
from nonlin.backends.work import Access, Argument, Work
from nonlin.graph.chain import IDENTITY
from nonlin.graph.nodes import Node

_ZERO_AND_ONE: dict[str, Any] = {
    "float32": (ctypes.c_float * 2)(0, 1),
    "float64": (ctypes.c_double * 2)(0, 1),
}

_CACHED_BYTES = 128 << 10  # A larger matrix is taken to come from beyond the second-level cache.
_STREAMS = 8  # The rows of b that a processor can fetch from memory side by side.


def constant(script: Script, value: bool, shape: tuple[int, int]) -> Matrix:
    """Zeros or ones."""
    name = script.precision.name
    return Matrix(
        None, name, shape, (0, 0), ctypes.addressof(_ZERO_AND_ONE[name]) + value * script.precision.bits // 8
    )


def _argument(matrix: Matrix, axis: int) -> Argument:
    """How the matrix lies, if the lanes are along this axis."""
    if not matrix.strides[axis]:
        return Argument(matrix.dtype, Access.UNIFORM)
    return Argument(matrix.dtype, Access.DENSE if matrix.is_dense(axis) else Access.STRIDED)


def _is_large(matrix: Matrix) -> bool:
    return isinstance(matrix.array, int) and matrix.shape[0] * matrix.shape[1] * matrix.item > _CACHED_BYTES


def multiply(script: Script, a: Matrix, b: Matrix, start: Matrix, c: Matrix) -> None:
    """c = start + a @ b. The lanes go along whichever of c's axes is dense, or along the depth."""
    if c.strides[1] != c.item:
        a, b, start, c = b.T, a.T, start.T, c.T
    along_depth = b.is_dense(0) and _argument(a, 1).access is not Access.STRIDED
    if along_depth and (not b.is_dense(1) or c.shape[1] < min(script.lanes, a.shape[1])):
        tiles = -(-c.shape[0] // dot_product.tallest(script.target))
        arguments = _argument(a, 1), Argument(b.dtype, Access.DENSE), _argument(start, 1), script.precision
        _product(script, DotProduct(*arguments, -(-c.shape[0] // tiles)), a, b, start, c)
        return
    staging, piece = _staging(script, a, c), _STREAMS if _is_large(b) else b.shape[0]
    if staging is not Staging.NONE:
        piece = -(-b.shape[0] // -(-b.shape[0] // STAGED_DEPTH))
    rows_ahead = (6 if a.is_dense(1) else 128 // a.item) if _is_large(a) else 0
    panel = outer_product.widest(script.target) * script.lanes
    whole = c.shape[1] // panel * panel
    for depth in script.loop((b.shape[0], piece), first_apart=True):
        so_far = start if depth.is_first else c
        arguments = Argument(a.dtype, Access.UNIFORM), _argument(b, 1), _argument(so_far, 1), script.precision
        for span in Span(0, whole), Span(whole, c.shape[1] - whole):
            if span.length:
                width, ragged = -(-min(span.length, panel) // script.lanes), bool(span.length % script.lanes)
                signature = OuterProduct(*arguments, width, ragged, rows_ahead, staging)
                others = (matrix.columns(span) for matrix in (b.rows(depth), so_far, c))
                _product(script, signature, a.columns(depth), *others)


def _staging(script: Script, a: Matrix, c: Matrix) -> Staging:
    if not _is_large(a):
        return Staging.NONE
    if a.is_dense(1):
        return Staging.BY_ROW if a.item == 2 else Staging.NONE
    # With wide vectors, a tile has so much arithmetic for each column that the second-level cache keeps up.
    is_hurried = script.target.vector_bits < 512 and c.shape[1] > 4 * script.lanes
    return Staging.BY_COLUMN if a.is_dense(0) and (a.item == 2 or is_hurried) else Staging.NONE


def _product(script: Script, signature: OuterProduct | DotProduct, *matrices: Matrix) -> None:
    a, *_, c = matrices
    given = [*matrices, Matrix(None, "int64", (1, 1), (0, 0), offset=a.shape[1])]
    row_strides, column_strides = zip(*(matrix.strides for matrix in given), strict=True)
    script.call(kernels.compiled(signature, script.target), given, c.shape, row_strides, column_strides)


def copy(script: Script, source: Matrix, destination: Matrix) -> None:
    if not source.is_dense(1):
        source, destination = source.T, destination.T
    if min(source.shape) > 1 and source.is_dense(1) and destination.is_dense(0):
        outwards = isinstance(destination.array, int)
        signature = Transposition(source.dtype, destination.dtype, script.precision, outwards)
        kernel = kernels.compiled(signature, script.target)
        strides = zip(source.strides, destination.strides, strict=True)
        script.call(kernel, (source, destination), source.shape, *strides)
    else:
        evaluate(script, {IDENTITY.x: source}, [(IDENTITY.x, destination)])


def evaluate(
    script: Script,
    inputs: Mapping[Node, Matrix],
    outputs: Sequence[tuple[Node, Matrix]],
    rowwise: bool = False,
) -> None:
    """Compute each node into its matrix, with an array's kernel. A row-wise one works along axis 0."""
    matrices, (nodes, written) = [*inputs.values(), *(m for _, m in outputs)], zip(*outputs, strict=True)
    work = Work(
        tuple(inputs),
        nodes,
        script.precision,
        written[0].shape,
        tuple([matrix.dtype for matrix in matrices]),
        tuple([matrix.strides for matrix in matrices]),
        row_axis=0 if rowwise else None,
        per_row=frozenset(),
        summed=frozenset(),
        in_place=True,
    )
    kernel, (*_, rows, columns), _ = kernel_and_axes(script.target, work)
    script.call(kernel, matrices, (rows.size, columns.size), rows.strides, columns.strides)
