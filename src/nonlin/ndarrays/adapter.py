"""The NumPy adapter, which also takes lists, scalars and whatever speaks the ufunc protocol."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nonlin.graph.program import Program
from nonlin.ndarrays import protocol
from nonlin.ndarrays.arguments import checked_out, prepare
from nonlin.ndarrays.execution import execute
from nonlin.ndarrays.shortcut import through_copy
from nonlin.shapes import half_length


def evaluate(
    program: Program, inputs: Sequence[Any], params: Sequence[Any], axis: int | None, out: Any
) -> Any:
    if out is None and (result := through_copy(program, inputs, params, axis)) is not None:
        return result
    if any(map(protocol.overrides, [*inputs, *params])) and out is None:
        return protocol.delegate(evaluate, program, inputs, params, axis)
    protocol.check_masks(program, inputs)
    call = prepare(program, inputs, params, axis)
    if out is not None:
        execute(call, [checked_out(out, call.result_shapes[0], call.dtype)])
        return protocol.with_masks(out, [*inputs, *params], copy=False)
    results = [protocol.like_inputs(result, inputs, params) for result in execute(call, None)]
    return tuple(results) if len(results) > 1 else results[0]


def uniform(like: Any, rng: Any) -> Any:
    try:
        generator = np.random.default_rng(rng)
    except (TypeError, ValueError) as error:
        raise TypeError(f"rng must be a seed or a numpy.random.Generator, not {rng!r}") from error
    narrow = getattr(like, "dtype", None) is not None and like.dtype.itemsize < 8
    return generator.random(np.shape(like), np.float32 if narrow else np.float64)


def halves(x: Any, axis: int) -> tuple[Any, Any]:
    # Labels along the axis would pair the halves wrongly, so only Dask's arrays stay as they are.
    x = x if protocol.is_chunked(x) else np.asanyarray(x)
    half = half_length(x.shape, axis)
    before = (slice(None),) * (axis % x.ndim)
    return x[(*before, slice(half))], x[(*before, slice(half, None))]


def evaluate_joined(
    program: Program, inputs: Sequence[Any], params: Sequence[Any], axis: int, out: Any
) -> Any:
    if out is None and any(protocol.is_chunked(x) or np.ma.isMaskedArray(x) for x in inputs):
        join = np.concatenate if any(map(protocol.is_chunked, inputs)) else np.ma.concatenate
        return join(evaluate(program, inputs, params, None, None), axis)
    call = prepare(program, inputs, params, None)
    shape = list(call.result_shapes[0])
    shape[axis] *= 2
    joined = np.empty(shape, call.dtype) if out is None else checked_out(out, tuple(shape), call.dtype)
    execute(call, list(halves(joined, axis)))
    return joined if out is None else out
