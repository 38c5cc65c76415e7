"""JAX's own operations, for the portable back end."""

from typing import Any

import jax
import jax.numpy as jnp

from nonlin.adapters.axes import Reshaping
from nonlin.adapters.staging import xla_forms
from nonlin.adapters.staging.framework import Framework
from nonlin.backends.portable import Library, named_as_in_numpy


def _counts(x: Any, axis: Any) -> Any:
    """1, 2, 3 and so on along a row. XLA would take seconds to fold a cumulative sum of constants."""
    shape = [length if i == axis % x.ndim else 1 for i, length in enumerate(x.shape)]
    return jax.lax.broadcasted_iota(x.dtype, shape, axis % x.ndim) + 1


_ELEMENTWISE = named_as_in_numpy(jnp) | {
    "power_of_two": lambda k: xla_forms.power_of_two(k, jax.lax.bitcast_convert_type, jnp.left_shift),
}


class Operations(Framework):
    reshaping = Reshaping(
        jnp.shape, jnp.reshape, jnp.transpose, jnp.broadcast_to, jnp.sum, jnp.expand_dims, jnp.squeeze
    )

    def cast(self, value: Any, dtype: str) -> Any:
        converted = jnp.asarray(value, dtype)
        if jnp.result_type(value) != jnp.bfloat16 or converted.dtype.itemsize <= 2:
            return converted
        # XLA computes bfloat16 in float32, and would otherwise hand over the value before it was rounded.
        return jax.lax.reduce_precision(converted, exponent_bits=8, mantissa_bits=7)

    def spread(self, value: Any, like: Any, but: int | None = None) -> Any:
        if jax.typeof(value) == jax.typeof(like) and but is None:
            return value
        # Unlike broadcast_to, a product also takes on the sharding. XLA drops it.
        ones = jnp.ones_like(like, value.dtype)
        with jax.numpy_rank_promotion("allow"):
            return value * (ones if but is None else jnp.ones_like(ones.sum(but, keepdims=True)))

    def sum_to(self, value: Any, like: Any) -> Any:
        if jax.typeof(value) == jax.typeof(like):
            return value
        # Leaving it to JAX also sums across the devices that share `like`.
        return jax.vjp(lambda a: self.spread(a, value), self.cast(like, value.dtype))[1](value)[0]

    def library(self, x: Any, axis: int | None) -> Library:
        return _ELEMENTWISE | {
            "const": lambda value: jnp.asarray(value, bool if isinstance(value, bool) else x.dtype),
            "row_sum": lambda a: self.spread(a, x).sum(axis, keepdims=True),
            "row_max": lambda a: self.spread(a, x).max(axis, keepdims=True, initial=-jnp.inf),
            "row_position": lambda _: _counts(x, axis) - 1,
            "row_sorted": lambda a: jnp.sort(self.spread(a, x), axis, stable=False),
            "row_cumsum": lambda a: jnp.cumsum(self.spread(a, x), axis) if a.ndim else a * _counts(x, axis),
        }
