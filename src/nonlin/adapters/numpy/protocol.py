"""Arrays that are more than an ndarray: pandas, Polars, xarray and Dask objects, and subclasses."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nonlin.adapters.axes import Axes, axes_among
from nonlin.adapters.numpy.arguments import Array, float_type, prepare
from nonlin.adapters.numpy.labels import check_labels
from nonlin.graph.extent import Extent
from nonlin.graph.program import Operand, Program, Result

Evaluate = Callable[..., Any]  # The adapter's, which imports this module.


def overrides(value: Any) -> bool:
    handler = getattr(type(value), "__array_ufunc__", None)
    return handler is not None and handler is not np.ndarray.__array_ufunc__


def is_chunked(value: Any) -> bool:
    return hasattr(type(value), "map_blocks") and hasattr(type(value), "rechunk")


@dataclass(frozen=True, repr=False)
class _Ufunc:
    """Enough of a ufunc for `__array_ufunc__`, which unwraps its arguments and calls back."""

    function: Callable[..., Any]
    nin: int
    nout = 1
    signature = None
    types = ("f->f", "d->d")  # Polars allocates the result itself, with the first of these that fits.
    __name__ = "nonlin"

    def __call__(self, *arguments: Any, out: Any = None, dtype: Any = None) -> Any:
        result = self.function(*arguments)
        if out is None:
            return result
        out[...] = result
        return out

    def __repr__(self) -> str:
        return "<nonlin activation>"


def _offer(function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    ufunc = _Ufunc(function, len(arguments))
    for argument in filter(overrides, arguments):
        result = type(argument).__array_ufunc__(argument, ufunc, "__call__", *arguments)
        if result is not NotImplemented:
            return result
    kinds = ", ".join(type(argument).__name__ for argument in arguments)
    raise TypeError(f"nonlin cannot be applied to {kinds}: convert to NumPy arrays first")


def _fill_in(evaluate: Evaluate, program: Program, numbers: dict[int, float], *arrays: Any) -> Any:
    remaining = iter(arrays)
    values = [numbers[i] if i in numbers else next(remaining) for i in range(len(program.operands))]
    return evaluate(program, values, None, None)


def delegate(evaluate: Evaluate, program: Program, operands: Sequence[Any], axis: Axes | None) -> Any:
    """Let the operands' own library align labels or schedule chunks."""
    given, x = dict(zip(program.operands, operands, strict=True)), operands[program.subject]
    summing = any(np.shape(given[r.gradient_of]) != np.shape(x) for r in program.results if r.gradient_of)
    if axis is not None or summing:
        return _whole(evaluate, program, operands, axis)
    # pandas keeps each column's dtype only if the frame is the one argument, so numbers are bound.
    numbers = {i: value for i, value in enumerate(operands) if type(value) in (float, int)}
    arrays = [value for i, value in enumerate(operands) if i not in numbers]
    parts = [replace(program, results=(Result(result.node),)) for result in program.results]
    results = [_offer(functools.partial(_fill_in, evaluate, part, numbers), arrays) for part in parts]
    return tuple(results) if len(results) > 1 else results[0]


def _whole(evaluate: Evaluate, program: Program, operands: Sequence[Any], axis: Axes | None) -> Any:
    """Calls that are not elementwise. Operands pair up by position, and x lends its labels."""
    check_labels(program, operands, axis)
    x = operands[program.subject]
    if is_chunked(x) and axis is not None and len(program.results) == 1 and not program.has_sums:
        return _by_chunks(evaluate, program, operands, x, axis)
    results = evaluate(
        program, [np.asarray(value) if overrides(value) else value for value in operands], axis, None
    )

    def labelled(result: Any) -> Any:
        fits = overrides(x) and not is_chunked(x) and result.shape == x.shape
        return _offer(lambda _, values: np.asarray(values), [x, result]) if fits else result

    return tuple(map(labelled, results)) if isinstance(results, tuple) else labelled(results)


def _by_chunks(evaluate: Evaluate, program: Program, operands: Sequence[Any], x: Any, axis: Axes) -> Any:
    """A row-wise function of a Dask array, lazily, in chunks of whole rows."""
    axes = axes_among(axis, x.ndim)
    hollow = [np.broadcast_to(np.zeros((), a.dtype), a.shape) if overrides(a) else a for a in operands]
    dtype = prepare(program, hollow, axis).dtype if isinstance(axis, int) else float_type(program, hollow)
    x = x.rechunk(dict.fromkeys(axes, -1))

    def chunked(operand: Operand, value: Any) -> Any:
        """In x's chunks. What has one value for each row has one chunk of one entry along the row."""
        if type(value) in (float, int):
            return value
        like: Any = np.zeros_like(x, dtype=bool)
        if operand.extent == Extent.ROW:
            like = like.any(tuple(axes), keepdims=not program.lacks_axis(operand))
        value = (like + (value if overrides(value) else np.asarray(value))).rechunk(like.chunks)
        return np.expand_dims(value, axes) if program.lacks_axis(operand) else value

    def block(_: Array, *pieces: Any) -> Any:
        return evaluate(program.keeping_axis, pieces, axis, None)

    (result,) = program.results
    chunks = [
        (1,) if i in axes and result.extent == Extent.ROW else sizes for i, sizes in enumerate(x.chunks)
    ]
    y = x.map_blocks(block, *map(chunked, program.operands, operands), dtype=dtype, chunks=tuple(chunks))
    return y.squeeze(tuple(axes)) if program.lacks_axis(result) else y


def _is_masked(value: Any) -> bool:
    return isinstance(value, np.ndarray) and type(value) is not np.ndarray and np.ma.isMaskedArray(value)


def check_masks(program: Program, operands: Sequence[Any]) -> None:
    sums = program.rowwise or any(result.is_parameter_gradient for result in program.results)
    if sums and any(map(_is_masked, operands)):
        raise TypeError("a masked array's hidden values would be summed: pass x.data, with where=~x.mask")


def with_masks(result: Any, arguments: Sequence[Any], copy: bool) -> Any:
    """The result, masked wherever an argument is."""
    masks = [np.ma.getmaskarray(argument) for argument in arguments if _is_masked(argument)]
    if not masks or not (copy or _is_masked(result)):
        return result
    result = np.ma.asarray(result)
    result.mask = np.broadcast_to(functools.reduce(np.logical_or, masks), result.shape)
    return result


def like_inputs(result: Array, program: Program, operands: Sequence[Any]) -> Any:
    """What a ufunc would return: a scalar for no axes, and a subclass for a subclass."""
    if any(map(_is_masked, operands)):
        return with_masks(result, operands, copy=True)
    for value in (operands[index] for index in program.inputs):
        if isinstance(value, np.ndarray) and type(value) is not np.ndarray and value.shape == result.shape:
            return value.__array_wrap__(result, None, False)
    return result if result.ndim else result[()]
