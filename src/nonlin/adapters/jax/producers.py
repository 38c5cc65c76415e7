"""Looks through the cheap operations that made a kernel's operand.

XLA cannot fuse them into a custom call, so each would cost a pass over memory. A kernel reads a slice
or a broadcast in place, and adds a bias as it goes.
"""

import math
from typing import Any, NamedTuple

import ml_dtypes

from nonlin.adapters.jax.internals import made_by
from nonlin.backends.layouts import dense_strides
from nonlin.graph.approximations import bits
from nonlin.graph.nodes import Node
from nonlin.graph.precision import SINGLE


class View(NamedTuple):
    """An array inside the buffer of an MLIR value. The offset and strides count elements."""

    holder: Any
    offset: int
    strides: tuple[int, ...]


def terms(value: Any) -> list[View]:
    """The views whose sum is the value: two if one is a bias, and else one."""
    if add := made_by(value, "stablehlo.add"):
        views = [_view(term) for term in add.operands]
        if any(math.prod(view.holder.type.shape) < math.prod(value.type.shape) for view in views):
            return views
    return [_view(value)]


def rounded_sum(a: Node, b: Node, dtype: Any) -> Node:
    """a + b as JAX gives it in this dtype, though a kernel adds 16-bit floats in float32."""
    total, info = a + b, ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    if info.bits >= SINGLE.bits:
        return total
    # Round to nearest, ties to even. A sum that is subnormal in the dtype is exact, so it needs no care.
    dropped = SINGLE.fraction_bits - info.nmant
    odd = bits.masked(bits.shift_right(total, dropped), 1)
    raised = bits.add(bits.add(total, odd), bits.pattern((1 << (dropped - 1)) - 1))
    rounded = bits.shift_left(bits.shift_right(raised, dropped), dropped)
    # Scaling up to the top of float32's range and back makes what overflows the dtype infinite.
    headroom = 2.0 ** (SINGLE.bias + 1 - info.maxexp)
    return rounded * headroom * (1 / headroom)


def _view(value: Any) -> View:
    shape = tuple(value.type.shape)
    if broadcast := made_by(value, "stablehlo.broadcast_in_dim"):
        inner = _view(broadcast.operands[0])
        placed = dict(zip(broadcast.attributes["broadcast_dimensions"], inner.strides, strict=True))
        return inner._replace(strides=tuple(placed.get(axis, 0) for axis in range(len(shape))))
    if (part := made_by(value, "stablehlo.slice")) and set(part.attributes["strides"]) == {1}:
        holder, offset, strides = _view(part.operands[0])
        offset += sum(a * b for a, b in zip(part.attributes["start_indices"], strides, strict=True))
        return View(holder, offset, tuple(s * (size > 1) for s, size in zip(strides, shape, strict=True)))
    return View(value, 0, tuple(s * (size > 1) for s, size in zip(dense_strides(shape), shape, strict=True)))
