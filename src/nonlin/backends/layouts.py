"""Dtypes, by name, and how an array lies in memory."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self, TypeAlias

from nonlin.graph.precision import DOUBLE, SINGLE, Precision

Shape: TypeAlias = tuple[int, ...]

ITEM_BYTES = {"bool": 1, "float16": 2, "bfloat16": 2, "float32": 4, "float64": 8}
ITEM_BYTES |= {f"{kind}{8 * size}": size for kind in ("int", "uint") for size in (1, 2, 4, 8)}  # Read only.


def precision_of(dtype: str) -> Precision:
    """The compute type for arrays of this dtype."""
    return DOUBLE if dtype == "float64" else SINGLE


class Layout(NamedTuple):
    shape: Shape
    strides: Shape  # In bytes.
    dtype: str

    @classmethod
    def of_elements(cls, shape: Sequence[int], strides: Sequence[int], dtype: str) -> Self:
        """From strides that count elements."""
        return cls(tuple(shape), tuple([stride * ITEM_BYTES[dtype] for stride in strides]), dtype)

    @property
    def element_strides(self) -> Shape:
        return tuple([stride // ITEM_BYTES[self.dtype] for stride in self.strides])

    def broadcast_strides(self, rank: int) -> Shape:
        """A stride for each of so many axes, which is 0 wherever the array broadcasts."""
        own = [stride if size != 1 else 0 for size, stride in zip(self.shape, self.strides, strict=True)]
        return (0,) * (rank - len(own)) + tuple(own)


def span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """The elements from an array's first to its last, by strides that count elements and are not negative."""
    return 1 + sum([(size - 1) * stride for size, stride in zip(shape, strides, strict=True)])


def dense_strides(shape: Shape, like: Shape = ()) -> Shape:
    """Element strides without gaps, with the axes in the order of the strides `like`, or else in C order."""
    order = list(range(len(shape)))
    if len(like) == len(shape) and 0 not in like:
        order.sort(key=lambda axis: (-abs(like[axis]), shape[axis] == 1))
    return tuple(math.prod([shape[a] for a in order[order.index(axis) + 1 :]]) for axis in range(len(shape)))
