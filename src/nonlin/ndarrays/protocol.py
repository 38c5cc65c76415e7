"""Arrays that are more than an ndarray: pandas, Polars, xarray and Dask objects, and subclasses."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nonlin.graph.program import Program
from nonlin.ndarrays.arguments import Array, prepare
from nonlin.ndarrays.labels import check_labels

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


def _run(evaluate: Evaluate, program: Program, operands: Sequence[Any], axis: int | None = None) -> Any:
    count = len(program.inputs)
    return evaluate(program, operands[:count], operands[count:], axis, None)


def _fill_in(evaluate: Evaluate, program: Program, numbers: dict[int, float], *arrays: Any) -> Any:
    remaining = iter(arrays)
    values = [numbers[i] if i in numbers else next(remaining) for i in range(len(program.operands))]
    return _run(evaluate, program, values)


def delegate(
    evaluate: Evaluate, program: Program, inputs: Sequence[Any], params: Sequence[Any], axis: int | None
) -> Any:
    """Let the arguments' own library align labels or schedule chunks."""
    arguments = [*inputs, *params]
    given = dict(zip(program.operands, arguments, strict=True))
    summing = any(np.shape(given[n]) != np.shape(given[program.subject]) for n in program.summed_to.values())
    if axis is not None or summing:
        return _whole(evaluate, program, arguments, axis)
    # pandas keeps each column's dtype only if the frame is the one argument, so numbers are bound.
    numbers = {i: value for i, value in enumerate(arguments) if type(value) in (float, int)}
    arrays = [value for i, value in enumerate(arguments) if i not in numbers]
    parts = [replace(program, outputs=(output,), summed_to={}) for output in program.outputs]
    results = [_offer(functools.partial(_fill_in, evaluate, part, numbers), arrays) for part in parts]
    return tuple(results) if len(results) > 1 else results[0]


def _whole(evaluate: Evaluate, program: Program, arguments: list[Any], axis: int | None) -> Any:
    """Calls that are not elementwise. Operands pair up by position, and x lends its labels."""
    check_labels(program, arguments, axis)
    x = arguments[program.inputs.index(program.subject)]
    if is_chunked(x) and axis is not None and len(program.outputs) == 1 and not program.summed_to:
        return _by_chunks(evaluate, program, arguments, x, axis)
    plain = [np.asarray(value) if overrides(value) else value for value in arguments]
    results = _run(evaluate, program, plain, axis)

    def labelled(result: Any) -> Any:
        fits = overrides(x) and not is_chunked(x) and result.shape == x.shape
        return _offer(lambda _, values: np.asarray(values), [x, result]) if fits else result

    return tuple(map(labelled, results)) if isinstance(results, tuple) else labelled(results)


def _by_chunks(evaluate: Evaluate, program: Program, arguments: list[Any], x: Any, axis: int) -> Any:
    """A row-wise function of a Dask array, lazily, in chunks of whole rows."""
    count = len(program.inputs)
    hollow = [np.broadcast_to(np.zeros((), a.dtype), a.shape) if overrides(a) else a for a in arguments]
    call = prepare(program, hollow[:count], hollow[count:], axis)
    x = x.rechunk({call.axis: -1})
    zeros: Any = np.zeros_like(x, dtype=bool)

    def chunked(leaf: Any, value: Any) -> Any:
        if type(value) in (float, int):
            return value
        value = np.expand_dims(value, axis) if leaf in program.row_inputs else value
        return (zeros + (value if overrides(value) else np.asarray(value))).rechunk(x.chunks)

    operands = [chunked(leaf, value) for leaf, value in zip(program.operands, arguments, strict=True)]
    plain = replace(program, row_inputs=frozenset())

    def block(_: Array, *pieces: Any) -> Any:
        return _run(evaluate, plain, pieces, axis)

    dropped = call.axis if program.reduced[0] else None
    return zeros.map_blocks(block, *operands, dtype=call.dtype, drop_axis=dropped)


def _is_masked(value: Any) -> bool:
    return isinstance(value, np.ndarray) and type(value) is not np.ndarray and np.ma.isMaskedArray(value)


def check_masks(program: Program, operands: Sequence[Any]) -> None:
    sums = program.rowwise or any(program.parameter_gradients)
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


def like_inputs(result: Array, inputs: Sequence[Any], params: Sequence[Any]) -> Any:
    """What a ufunc would return: a scalar for no axes, and a subclass for a subclass."""
    if any(map(_is_masked, [*inputs, *params])):
        return with_masks(result, [*inputs, *params], copy=True)
    for value in inputs:
        if isinstance(value, np.ndarray) and type(value) is not np.ndarray and value.shape == result.shape:
            return value.__array_wrap__(result, None, False)
    return result if result.ndim else result[()]
