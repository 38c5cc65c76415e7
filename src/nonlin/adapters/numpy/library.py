"""NumPy's operations, as the portable back end asks for them."""

from typing import Any

import numpy as np

from nonlin.adapters.numpy.arguments import Array, DType
from nonlin.backends.layouts import Shape
from nonlin.backends.portable import Library, named_as_in_numpy

_ELEMENTWISE = named_as_in_numpy(np)


def library(dtype: DType, shape: Shape, axis: int | None) -> Library:
    def const(value: float) -> Any:
        return np.bool_(value) if isinstance(value, bool) else dtype.type(value)

    if axis is None:
        return _ELEMENTWISE | {"const": const}

    after_row = [1] * (len(shape) - 1 - axis)

    def full(x: Any) -> Array:
        return np.broadcast_to(x, shape)

    def row_sum(x: Any) -> Array:
        # NumPy sums pairwise only along a contiguous axis.
        rows = np.ascontiguousarray(np.moveaxis(full(x), axis, -1))
        return np.expand_dims(rows.sum(-1), axis)

    return _ELEMENTWISE | {
        "const": const,
        "row_sum": row_sum,
        "row_max": lambda x: full(x).max(axis, keepdims=True, initial=-np.inf),
        "row_position": lambda _: np.arange(shape[axis], dtype=dtype).reshape(-1, *after_row),
        "row_sorted": lambda x: np.sort(full(x), axis),
        "row_cumsum": lambda x: np.cumsum(full(x), axis, np.float64).astype(dtype),
    }
