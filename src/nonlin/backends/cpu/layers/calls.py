"""What a script does with matrices: multiply, copy and run a program. Each picks its own kernel."""

import ctypes
import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from nonlin.backends.cpu import kernels
from nonlin.backends.cpu.layers import dot_product, outer_product
from nonlin.backends.cpu.layers.dot_product import DotProduct
from nonlin.backends.cpu.layers.interpreter import FIRST_ARRAY, NULL
from nonlin.backends.cpu.layers.matrix import Counter, Matrix, Span, moving
from nonlin.backends.cpu.layers.outer_product import MOST_DEPTH, OuterProduct, Staging
from nonlin.backends.cpu.layers.part import Part, divided_up, evened, rounded_up
from nonlin.backends.cpu.layers.transposition import Transposition
from nonlin.backends.cpu.scheduling import kernel_and_axes
from nonlin.backends.cpu.signature import Signature
from nonlin.backends.work import Access, Argument, Work
from nonlin.graph.extent import Extent
from nonlin.graph.network.nodes import ADD, IDENTITY
from nonlin.graph.program import Program

_ZERO_AND_ONE: dict[str, Any] = {
    "float32": (ctypes.c_float * 2)(0, 1),
    "float64": (ctypes.c_double * 2)(0, 1),
}

_STREAMS = 8  # The rows of b that a processor can fetch from memory side by side.
_MOST_DOT_DEPTH = 4096
_MOST_PIECES = 128  # No more are added to one total, since each addition rounds and the errors pile up.


def constant(part: Part, value: Literal[0, 1], shape: tuple[int, int]) -> Matrix:
    name = part.precision.name
    return Matrix(NULL, name, shape, (0, 0), ctypes.addressof(_ZERO_AND_ONE[name]) + value * part.item)


def _argument(matrix: Matrix, axis: int) -> Argument:
    """How the matrix lies, if the lanes are along this axis."""
    if not matrix.strides[axis]:
        return Argument(matrix.dtype, Access.UNIFORM)
    return Argument(matrix.dtype, Access.DENSE if matrix.is_dense(axis) else Access.STRIDED)


def pieces(
    part: Part, depth: int, most: int, start: Matrix, c: Matrix
) -> Iterator[tuple[Span, Matrix, Matrix]]:
    """Cuts the sums of a product into pieces. Gives each one's span, with its own `start` and `c`.

    Very many pieces are added up in groups, which keeps a long sum accurate.
    """
    count = divided_up(depth, most)
    length = min(rounded_up(evened(depth, most), part.lanes), most)
    if count <= _MOST_PIECES:
        for span in part.loop(depth, length):
            yield span, start if span.is_first else c, c
        return
    is_by_row = c.strides[1] == c.item
    strides = (c.shape[1] * c.item, c.item) if is_by_row else (c.item, c.shape[0] * c.item)
    subtotal = part.scratch(c.dtype, c.shape, strides)
    for group in part.loop(depth, length * math.isqrt(count)):
        for span in part.loop(group.length, length):
            yield span.within(group), constant(part, 0, c.shape) if span.is_first else subtotal, subtotal
        evaluate(part, ADD, [start if group.is_first else c, subtotal], [c])
    part.release(subtotal)


def multiply(part: Part, a: Matrix, b: Matrix, start: Matrix, c: Matrix, pitch: int | None = None) -> None:
    """c = start + a @ b. The lanes go along whichever of c's axes is dense, or along the depth.

    If b is packed into panels, the one that starts at column n is n times `pitch` bytes from the first.
    """
    if c.strides[1] != c.item:
        a, b, start, c = b.T, a.T, start.T, c.T
    along_depth = b.is_dense(0) and _argument(a, 1).access is not Access.STRIDED
    along_depth &= not b.is_dense(1) or c.shape[1] < min(part.lanes, a.shape[1])
    staging = _staging(part, a, c)
    most = _MOST_DOT_DEPTH if along_depth else _STREAMS if b.is_cold else MOST_DEPTH
    rows_ahead = (6 if a.is_dense(1) else 128 // a.item) if a.is_cold else 0
    panel = outer_product.widest(part.target) * part.lanes
    whole, pitch = c.shape[1] // panel * panel, b.strides[1] if pitch is None else pitch

    for depth, so_far, total in pieces(part, b.shape[0], most, start, c):
        left, right = a.columns(depth), b.rows(depth)
        if along_depth:
            arguments = _argument(a, 1), Argument(b.dtype, Access.DENSE), _argument(so_far, 1), part.precision
            height = evened(c.shape[0], dot_product.tallest(part.target))
            _product(part, DotProduct(*arguments, height), left, right, so_far, total, 0)
            continue
        arguments = Argument(a.dtype, Access.UNIFORM), _argument(b, 1), _argument(so_far, 1), part.precision
        for span in Span(0, whole), Span(whole, c.shape[1] - whole):
            if span.length:
                signature = OuterProduct(
                    *arguments,
                    width=divided_up(min(span.length, panel), part.lanes),
                    partial=bool(span.length % part.lanes),
                    rows_ahead=rows_ahead,
                    staging=staging,
                    accumulates=so_far == total,
                    streams_b=b.is_cold and c.shape[0] > 1,
                )
                own = right.moved(span, pitch).columns(Span(0, span.length))
                _product(part, signature, left, own, so_far.columns(span), total.columns(span), pitch)


def _staging(part: Part, a: Matrix, c: Matrix) -> Staging:
    if not a.is_cold:
        return Staging.NONE
    if a.is_dense(1):
        return Staging.BY_ROW if a.item == 2 else Staging.NONE
    # With wide vectors, a tile has so much arithmetic for each column that the second-level cache keeps up.
    is_hurried = part.target.vector_bits < 512 and c.shape[1] > 4 * part.lanes
    return Staging.BY_COLUMN if a.is_dense(0) and (a.item == 2 or is_hurried) else Staging.NONE


def _product(
    part: Part,
    signature: OuterProduct | DotProduct,
    a: Matrix,
    b: Matrix,
    start: Matrix,
    c: Matrix,
    pitch: int,
) -> None:
    # The depth travels as a pointer from NULL, so that it can shrink by the block's padding.
    steps = moving(Counter.PADDING, -(a.ragged[1] or b.ragged[0]))
    depth = Matrix(NULL, "int64", (1, 1), (pitch, 0), a.shape[1], steps)
    kernel = kernels.compiled(signature, part.target)
    part.call(kernel, (a, b, start, c, depth), c.shape, (a.ragged[0], b.ragged[1]))


def copy(part: Part, source: Matrix, destination: Matrix) -> None:
    if not source.is_dense(1) or source.shape[1] == 1:
        source, destination = source.T, destination.T
    if min(source.shape) > 1 and source.is_dense(1) and destination.is_dense(0):
        outwards = destination.array >= FIRST_ARRAY
        signature: Any = Transposition(source.dtype, destination.dtype, part.precision, outwards)
    elif any(source.ragged + destination.ragged):  # `evaluate` picks its kernel for one exact shape.
        if source.shape[1] == 1 or (source.shape[0] > 1 and not destination.is_dense(1)):
            source, destination = source.T, destination.T
        arguments = _argument(source, 1), _argument(destination, 1)
        signature = Signature(IDENTITY.leaves, IDENTITY.roots, arguments, part.precision)
    else:
        evaluate(part, IDENTITY, [source], [destination])
        return
    ragged = list(map(max, source.ragged, destination.ragged))
    part.call(kernels.compiled(signature, part.target), (source, destination), source.shape, ragged)


def evaluate(part: Part, program: Program, inputs: Sequence[Matrix], outputs: Sequence[Matrix]) -> None:
    """Run a program with the kernel that arrays get. A row-wise one works along axis 0."""
    shape = inputs[0].shape
    matrices = [matrix.broadcast(*shape) for matrix in (*inputs, *outputs)]
    work = Work(
        program.leaves,
        program.roots,
        part.precision,
        shape,
        tuple([matrix.dtype for matrix in matrices]),
        tuple([matrix.strides for matrix in matrices]),
        row_axis=0 if program.rowwise else None,
        per_row=frozenset(
            i for i, own in enumerate(program.results, len(inputs)) if own.extent == Extent.ROW
        ),
        summed=frozenset(),
        in_place=True,
    )
    kernel, (*_, rows, columns), _ = kernel_and_axes(part.target, work)
    strides = zip(rows.strides, columns.strides, strict=True)
    arranged = [matrix._replace(strides=own) for matrix, own in zip(matrices, strides, strict=True)]
    part.call(kernel, arranged, (rows.size, columns.size), (False, False))
