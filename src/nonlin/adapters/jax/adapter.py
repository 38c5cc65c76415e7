"""The JAX adapter. A call becomes one primitive, with nonlin's derivatives, under JAX's rules for types."""

import functools
import secrets
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core.primitives import convert_element_type_p

from nonlin.adapters.axes import Axes
from nonlin.adapters.jax.primitive import JAX
from nonlin.adapters.staging.framework import refuse_out
from nonlin.backends.shapes import half_length, in_groups, ungrouped
from nonlin.graph.program import Program

_READY = (jax.Array, float)  # A tuple, since `isinstance` is slow on a union.


def evaluate(program: Program, operands: Sequence[Any], axis: Axes | None, out: Any) -> Any:
    refuse_out(out)
    operands = [v if isinstance(v, _READY) else jnp.asarray(v) for v in operands]
    return _jitted(program, axis)(*operands)


@functools.lru_cache(maxsize=1024)
def _jitted(program: Program, axis: Axes | None) -> Any:
    return jax.jit(functools.partial(_staged, program, axis), inline=True)


def _staged(program: Program, axis: Axes | None, *operands: Any) -> Any:
    operands = tuple(map(jnp.asarray, operands))  # Floats stay floats under disable_jit.
    dtype, weak = jax.dtypes.result_type(*(operands[i] for i in program.inputs), return_weak_type_flag=True)
    if not jnp.issubdtype(dtype, jnp.floating):
        dtype = jnp.result_type(float)
    results = JAX.stage(program, operands, dtype.name, axis)
    if weak:
        results = [
            convert_element_type_p.bind(result, new_dtype=result.dtype, weak_type=True, sharding=None)
            for result in results
        ]
    return tuple(results) if len(results) > 1 else results[0]


def uniform(like: Any, rng: Any) -> Any:
    like = jnp.asarray(like)
    if rng is None:
        rng = jax.random.key(secrets.randbits(31))
        if isinstance(like, jax.core.Tracer) or isinstance(rng, jax.core.Tracer):
            raise ValueError(
                "under a JAX transformation, a random activation would repeat one draw: pass rng= a key "
                "(in Keras, use nonlin.keras.Layer, which keeps its own seed)"
            )
    elif isinstance(rng, bool) or not isinstance(rng, int | np.integer | jax.Array):
        raise TypeError(f"rng must be a seed or a JAX key, not {rng!r}")
    elif jnp.ndim(rng) == 0 and jnp.issubdtype(jnp.result_type(rng), jnp.integer):
        rng = jax.random.key(rng)
    return jax.random.uniform(rng, like.shape, "float64" if like.dtype == "float64" else "float32")


def on_host(array: Any) -> Any:
    if isinstance(array, jax.core.Tracer) or not array.is_fully_addressable:
        return None
    return np.asarray(array) if all(device.platform == "cpu" for device in array.devices()) else None


def halves(x: Any, axis: int) -> tuple[Any, Any]:
    half_length(x.shape, axis)
    first, second = jnp.split(x, 2, axis)
    return first, second


def concatenate(halves: Sequence[Any], axis: int, out: Any) -> Any:
    refuse_out(out)
    return jnp.concatenate(halves, axis)


def split_axis(x: Any, axis: int, size: int) -> Any:
    return x.reshape(in_groups(x.shape, axis, size))


def join_axes(x: Any, axis: int, out: Any) -> Any:
    refuse_out(out)
    return x.reshape(ungrouped(x.shape, axis))


def unstack(array: Any) -> Sequence[Any]:
    return list(array)


def stack(arrays: Sequence[Any], out: Any) -> Any:
    refuse_out(out)
    return jnp.stack(arrays)
