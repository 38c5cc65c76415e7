"""The NumPy adapter, which also takes lists, scalars and whatever speaks the ufunc protocol."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nonlin.backends import selection
from nonlin.graph.program import Program
from nonlin.ndarrays import protocol
from nonlin.ndarrays.arguments import checked_out, prepare, real_array
from nonlin.ndarrays.execution import execute
from nonlin.ndarrays.labels import check_labels
from nonlin.ndarrays.recipes import RECIPES, key_of, remember
from nonlin.ndarrays.shortcut import through_copy
from nonlin.shapes import Shape, half_length


@selection.chooses_path
def evaluate(
    program: Program, inputs: Sequence[Any], params: Sequence[Any], axis: int | None, out: Any
) -> Any:
    if out is None and (result := through_copy(program, inputs, params, axis)) is not None:
        return result
    operands = [*inputs, *params]
    key = key_of((program, axis), operands, out)
    if key is None and any(type(value) in (list, tuple) for value in inputs):
        pairs = zip(program.inputs, inputs, strict=True)
        inputs = [real_array(leaf, a) if type(a) in (list, tuple) else a for leaf, a in pairs]
        return evaluate(program, inputs, params, axis, out)
    if recipe := RECIPES.get(key):
        results = recipe.follow(operands, None if out is None else [out])
    elif out is None and any(map(protocol.overrides, operands)):
        return protocol.delegate(evaluate, program, inputs, params, axis)
    else:
        protocol.check_masks(program, operands)
        if out is not None:
            check_labels(program, operands, axis)
        call = prepare(program, inputs, params, axis)
        results, recipe = execute(
            call, None if out is None else [checked_out(out, call.result_shapes[0], call.result_types[0])]
        )
        remember(key, recipe)
    plain = key is not None  # Only ndarrays and floats, so there is no mask or subclass to hand on.
    if out is not None and plain:
        return out
    if out is not None:
        return protocol.with_masks(out[0] if isinstance(out, tuple) else out, operands, copy=False)
    results = [y if plain and y.ndim else protocol.like_inputs(y, inputs, params) for y in results]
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
    x = x if type(x) is np.ndarray or protocol.is_chunked(x) else np.asanyarray(x)
    half = half_length(x.shape, axis)
    before = (slice(None),) * (axis % x.ndim)
    return x[(*before, slice(half))], x[(*before, slice(half, None))]


@selection.chooses_path
def evaluate_joined(
    program: Program, inputs: Sequence[Any], params: Sequence[Any], axis: int, out: Any
) -> Any:
    operands = [*inputs, *params]
    key = key_of((program, axis, "joined"), operands, None) if out is None else None
    if key is None and out is None and any(protocol.is_chunked(x) or np.ma.isMaskedArray(x) for x in inputs):
        join = np.concatenate if any(map(protocol.is_chunked, inputs)) else np.ma.concatenate
        return join(evaluate(program, inputs, params, None, None), axis)
    if recipe := RECIPES.get(key):
        joined = np.empty(_doubled(recipe.outputs[0][0], axis), recipe.outputs[0][1])
        recipe.follow(operands, halves(joined, axis))
        return joined
    call = prepare(program, inputs, params, None)
    shape = _doubled(call.result_shapes[0], axis)
    joined = np.empty(shape, call.dtype) if out is None else checked_out(out, shape, call.dtype)
    remember(key, execute(call, list(halves(joined, axis)))[1])
    return joined if out is None else out


def _doubled(shape: Shape, axis: int) -> Shape:
    return tuple([2 * size if i == axis % len(shape) else size for i, size in enumerate(shape)])
