"""The NumPy adapter, which also takes lists, scalars and whatever speaks the ufunc protocol."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from nonlin.adapters.axes import Axes, along_several_axes
from nonlin.adapters.numpy import protocol
from nonlin.adapters.numpy.arguments import RESHAPING, checked_out, prepare, real_array
from nonlin.adapters.numpy.execution import execute
from nonlin.adapters.numpy.labels import check_labels
from nonlin.adapters.numpy.launch import key_of
from nonlin.adapters.numpy.shortcut import through_copy
from nonlin.backends.launches import LAUNCHES, Launch
from nonlin.backends.shapes import doubled, half_length, in_groups, ungrouped
from nonlin.graph.program import Program


def evaluate(program: Program, operands: Sequence[Any], axis: Axes | None, out: Any) -> Any:
    if out is None and (result := through_copy(program, operands, axis)) is not None:
        return result
    key = key_of((program, axis), operands, out)
    if key is None and any(type(value) in (list, tuple) for value in operands):
        pairs = zip(program.operands, operands, strict=True)
        return evaluate(
            program, [real_array(o, a) if type(a) in (list, tuple) else a for o, a in pairs], axis, out
        )
    if launch := LAUNCHES.get(key):
        results = launch(*operands) if out is None else launch(*operands, out)
    elif out is None and any(map(protocol.overrides, operands)):
        return protocol.delegate(evaluate, program, operands, axis)
    else:
        protocol.check_masks(program, operands)
        if out is not None:
            check_labels(program, operands, axis)
        if isinstance(axis, int | None):
            call = prepare(program, operands, axis)
            results, launch = execute(
                call, [] if out is None else [checked_out(out, call.shapes.results[0], call.result_types[0])]
            )
        else:
            results = _along_several_axes(program, operands, axis, out)
        if key and launch:
            LAUNCHES.add(key, launch)
    plain = key is not None  # Only ndarrays and floats, so there is no mask or subclass to hand on.
    if out is not None:
        return (
            out
            if plain
            else protocol.with_masks(out[0] if isinstance(out, tuple) else out, operands, copy=False)
        )
    results = [y if plain and y.ndim else protocol.like_inputs(y, program, operands) for y in results]
    return tuple(results) if len(results) > 1 else results[0]


def _along_several_axes(program: Program, operands: Sequence[Any], axes: Axes, out: Any) -> Sequence[Any]:
    def run(program: Program, joined: list[Any], axis: int) -> Sequence[Any]:
        results = evaluate(program, joined, axis, None)
        return [*map(np.asarray, results if isinstance(results, tuple) else [results])]

    pairs = zip(program.operands, operands, strict=True)
    arrays = [a if type(a) is float and o.leaf is not program.x else real_array(o, a) for o, a in pairs]
    results = along_several_axes(RESHAPING, run, program, arrays, axes)
    _into(out, results[0])
    return results


def uniform(like: Any, rng: Any) -> Any:
    try:
        generator = np.random.default_rng(rng)
    except (TypeError, ValueError) as error:
        raise TypeError(f"rng must be a seed or a numpy.random.Generator, not {rng!r}") from error
    narrow = getattr(like, "dtype", None) is not None and like.dtype.itemsize < 8
    return generator.random(np.shape(like), np.float32 if narrow else np.float64)


def on_host(array: Any) -> Any:
    return None if protocol.is_chunked(array) else np.asarray(array)


def halves(x: Any, axis: int) -> tuple[Any, Any]:
    # Labels along the axis would pair the halves wrongly, so only Dask's arrays stay as they are.
    x = x if type(x) is np.ndarray or protocol.is_chunked(x) else np.asanyarray(x)
    half = half_length(x.shape, axis)
    before = (slice(None),) * (axis % x.ndim)
    return x[(*before, slice(half))], x[(*before, slice(half, None))]


def evaluate_joined(program: Program, operands: Sequence[Any], axis: int, out: Any) -> Any:
    key = key_of((program, axis, "joined"), operands, None) if out is None else None
    if (
        key is None
        and out is None
        and any(protocol.is_chunked(x) or np.ma.isMaskedArray(x) for x in operands)
    ):
        join = np.concatenate if any(map(protocol.is_chunked, operands)) else np.ma.concatenate
        return join(evaluate(program, operands, None, None), axis)
    if known := LAUNCHES.get(key):
        return known(*operands)
    call = prepare(program, operands, None)
    shape, dtype = doubled(call.shapes.results[0], axis), call.dtype
    joined = np.empty(shape, dtype) if out is None else checked_out(out, shape, dtype)
    if (launch := execute(call, halves(joined, axis))[1]) and key:
        LAUNCHES.add(key, functools.partial(_launch_joined, launch, shape, dtype, axis))
    return joined if out is None else out


def _launch_joined(launch: Launch, shape: Sequence[int], dtype: Any, axis: int, *operands: Any) -> Any:
    launch(*operands, *halves(joined := np.empty(shape, dtype), axis))
    return joined


def split_axis(x: Any, axis: int, size: int) -> Any:
    x = x if protocol.is_chunked(x) else np.asanyarray(x)
    return x.reshape(in_groups(x.shape, axis, size))


def join_axes(x: Any, axis: int, out: Any) -> Any:
    return _into(out, x.reshape(ungrouped(x.shape, axis)))


def unstack(array: Any) -> Sequence[Any]:
    array = np.asarray(array)
    return array.tolist() if array.ndim == 1 else list(array)  # Python's numbers are the quickest operands.


def stack(arrays: Sequence[Any], out: Any) -> Any:
    return _into(out, np.stack(arrays))


def _into(out: Any, result: Any) -> Any:
    if out is None:
        return result
    checked_out(out, result.shape, result.dtype)[...] = result
    return out
