"""Remembers how a call was run, so that the next one with the same layouts skips checks and planning."""

import ctypes
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from nonlin.backends.cpu import jit, threads
from nonlin.backends.cpu.planning import Plan
from nonlin.backends.cpu.targets import Target
from nonlin.graph.caching import cached_property
from nonlin.graph.precision import Precision
from nonlin.ndarrays.arguments import DATA_OFFSET, Array, DType
from nonlin.ndarrays.launcher import launcher
from nonlin.shapes import Shape

_MOST_RECIPES = 1024
_word_at = ctypes.c_ssize_t.from_address


def address_of(array: Array) -> int:
    """The data pointer. `array.ctypes` takes five times as long."""
    return _word_at(id(array) + DATA_OFFSET).value


class Total(NamedTuple):
    """How to make a gradient of the kernel's partial sums."""

    axes: tuple[int, ...]
    shape: Shape
    dtype: DType

    @np.errstate(all="ignore")
    def of(self, partial: Array) -> Array:
        total: Array = np.add.reduce(partial, self.axes, np.float64, keepdims=True)
        return total.astype(self.dtype).reshape(self.shape)


@dataclass
class Recipe:
    plan: Plan
    precision: Precision
    target: Target
    conversions: dict[int, DType]  # By position, for the operands that the kernel cannot read as they are.
    outputs: list[tuple[Shape, DType, Shape]]  # The shape, dtype and strides of what the kernel writes.
    totals: dict[int, Total]

    @cached_property
    def _launch(self) -> Callable[..., None]:
        return launcher(self.plan, self.precision, self.target)

    def follow(self, operands: Sequence[Any], outs: Sequence[Array] | None) -> Sequence[Array]:
        if outs is None:
            outs = [ndarray(shape, dtype, None, 0, strides) for shape, dtype, strides in self.outputs]
        if self.conversions:
            operands = [_converted(a, self.conversions.get(i)) for i, a in enumerate(operands)]
        try:
            threads.prepare(self.plan.tiles, self.target)
            self._launch(*operands, *outs)
        except jit.Forbidden:
            RECIPES.clear()  # The call is about to be repeated, and must not come here again.
            raise
        if self.totals:
            return [self.totals[i].of(out) if i in self.totals else out for i, out in enumerate(outs)]
        return outs


@np.errstate(all="ignore")
def _converted(value: Any, dtype: DType | None) -> Any:
    return value if dtype is None or type(value) is float else value.astype(dtype)


RECIPES: dict[Hashable, Recipe] = {}


def key_of(context: Hashable, operands: Sequence[Any], out: Any) -> Hashable | None:
    """All that checking and planning look at, or None if the call is not of the plain kind."""
    key = [context]
    for value in operands:
        if type(value) is ndarray:
            key.append((value.shape, value.strides, value.dtype))
        elif type(value) is float:
            key.append(None)
        else:
            return None
    if out is None:
        return tuple(key)
    if type(out) is not ndarray or not out.flags.writeable:
        return None
    for value in operands:
        if value is not out and type(value) is ndarray and np.may_share_memory(value, out):
            return None
        key.append(value is out)
    return (*key, out.shape, out.strides, out.dtype)


def remember(key: Hashable | None, recipe: Recipe | None) -> None:
    if key is not None and recipe is not None:
        if len(RECIPES) >= _MOST_RECIPES:
            RECIPES.clear()
        RECIPES[key] = recipe
