"""JAX's operations, and the rule that gives it nonlin's slopes."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from nonlin.backends.cpu.signature import precision_of
from nonlin.backends.portable import DIALECT, Library
from nonlin.jax import dialect
from nonlin.staging.computation import Computation, Terms, linearise
from nonlin.staging.framework import Framework


def _power_of_two(k: Any) -> Any:
    """2^k for a whole k, as a bare exponent field: one below its range gives 0, and one above it inf."""
    precision = precision_of(k.dtype.name)
    field = jax.lax.bitcast_convert_type(k + (precision.shifter + precision.bias), f"int{precision.bits}")
    return jax.lax.bitcast_convert_type(field << precision.fraction_bits, k.dtype)


def _counts(x: Any, axis: Any) -> Any:
    """1, 2, 3 and so on along a row. XLA would take seconds to fold a cumulative sum of constants."""
    shape = [length if i == axis else 1 for i, length in enumerate(x.shape)]
    return jax.lax.broadcasted_iota(x.dtype, shape, axis) + 1


_SAME_NAME = ("sqrt", "copysign", "rint", "floor", "isnan", "where", "pow")
_TRANSCENDENTAL = ("exp", "exp2", "expm1", "log", "log1p", "tanh", "sin", "cos", "arctan")
_ELEMENTWISE: dict[str, Any] = {name: getattr(jnp, name) for name in _SAME_NAME + _TRANSCENDENTAL} | {
    "min": jnp.minimum,
    "max": jnp.maximum,
    "power_of_two": _power_of_two,
}


class _Jax(Framework):
    def dtype_name(self, array: Any) -> str:
        return str(array.dtype)

    def cast(self, value: Any, dtype: str) -> Any:
        return jnp.asarray(value, dtype)

    def expand_dims(self, array: Any, axis: int) -> Any:
        return jnp.expand_dims(array, axis)

    def squeeze(self, array: Any, axis: int) -> Any:
        return jnp.squeeze(array, axis)

    def spread(self, value: Any, like: Any, but: int | None = None) -> Any:
        if jax.typeof(value) == jax.typeof(like) and but is None:
            return value
        # Unlike broadcast_to, a product also takes on the sharding. XLA drops it.
        ones = jnp.ones_like(like if but is None else like.sum(but, keepdims=True))
        with jax.numpy_rank_promotion("allow"):
            return value * ones

    def sum_to(self, value: Any, like: Any) -> Any:
        extra = value.ndim - like.ndim
        axes = [axis for axis in range(value.ndim) if axis < extra or like.shape[axis - extra] == 1]
        return value.sum(axes).reshape(like.shape)

    def library(self, x: Any, axis: int | None) -> Library:
        return _ELEMENTWISE | {
            "const": lambda value: jnp.asarray(value, bool if isinstance(value, bool) else x.dtype),
            "row_sum": lambda a: self.spread(a, x).sum(axis, keepdims=True),
            "row_max": lambda a: self.spread(a, x).max(axis, keepdims=True, initial=-jnp.inf),
            "row_sorted": lambda a: jnp.sort(self.spread(a, x), axis, stable=False),
            "row_cumsum": lambda a: jnp.cumsum(self.spread(a, x), axis) if a.ndim else a * _counts(x, axis),
        }

    def differentiable(self, computation: Computation, operands: Sequence[Any]) -> Any:
        rank = max(operand.ndim for operand in operands)
        return _compute(computation, *(jax.lax.broadcast_to_rank(a, rank) if a.ndim else a for a in operands))


JAX = _Jax()


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _compute(computation: Computation, *operands: Any) -> Any:
    return jax.lax.platform_dependent(
        cpu=lambda: JAX.compute(computation, operands, dialect.CPU),
        default=lambda: JAX.compute(computation, operands, DIALECT),
    )


def _push_forward(computation: Computation, operands: Any, tangents: Any) -> tuple[list[Any], list[Any]]:
    """The values and their tangents, by steps that are linear so that JAX can transpose them."""
    changes = dict(zip(computation.leaves, tangents, strict=True))
    fixed = frozenset(leaf for leaf, change in changes.items() if isinstance(change, SymbolicZero))
    linear = linearise(computation._replace(fixed=fixed))
    extended = computation.with_roots(*computation.roots, *linear.slopes)
    values = dict(zip(extended.roots, _compute(extended, *operands), strict=True))

    def product(slope: Any, change: Any) -> Any:
        # An entry that takes no part in its row must not spoil the others' sum.
        return slope * (change if computation.axis is None else jnp.where(slope == 0, 0, change))

    def total(terms: Terms, like: Any) -> Any:
        products = [product(values[slope], changes[source]) for source, slope in terms.items()]
        return JAX.spread(functools.reduce(jnp.add, products), like) if products else jnp.zeros_like(like)

    x = operands[computation.leaves.index(computation.subject)]
    for reduction, terms in linear.summands.items():
        change = total(terms, x)
        changes[reduction] = (
            change if computation.axis is None else change.sum(computation.axis, keepdims=True)
        )
    results = [values[root] for root in computation.roots]
    return results, list(map(total, linear.roots, results))


_compute.defjvp(_push_forward, symbolic_zeros=True)
