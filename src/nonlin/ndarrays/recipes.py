"""Remembers how a call was run, so that the next one with the same layouts skips checks and planning."""

import ctypes
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from nonlin.backends.cpu import threads
from nonlin.backends.cpu.planning import Plan
from nonlin.backends.cpu.targets import Target
from nonlin.ndarrays.arguments import Array, DType, Shape

_MOST_RECIPES = 1024
_word_at = ctypes.c_ssize_t.from_address


def address_of(array: Array) -> int:
    """The data pointer, which is an ndarray's first field. `array.ctypes` takes five times as long."""
    return _word_at(id(array) + object.__basicsize__).value


class Recipe(NamedTuple):
    plan: Plan
    target: Target
    conversions: tuple[DType | None, ...]  # For each operand that the kernel cannot read as it is.
    outputs: tuple[tuple[Shape, DType, Shape], ...]  # Shape, dtype and strides.

    def follow(self, operands: Sequence[Any], outs: Sequence[Array] | None) -> Sequence[Array]:
        if outs is None:
            outs = [ndarray(shape, dtype, None, 0, strides) for shape, dtype, strides in self.outputs]
        arrays = [
            a if d is None else _converted(a, d) for a, d in zip(operands, self.conversions, strict=True)
        ]
        arrays += outs
        threads.run(self.plan.job([address_of(array) for array in arrays]), self.plan.tiles, self.target)
        return outs


def _converted(value: Any, dtype: DType) -> Array:
    if type(value) is float and 1e-4 < abs(value) < 1e4:  # Cannot warn, and errstate is slow.
        return np.array(value, dtype)
    with np.errstate(all="ignore"):
        return np.asarray(value).astype(dtype)


RECIPES: dict[Hashable, Recipe] = {}


def key_of(context: Hashable, operands: Sequence[Any], out: Any) -> Hashable | None:
    """All that checking and planning look at, or None if the call is not of the plain kind."""
    key = [context]
    for value in operands:
        if type(value) is ndarray:
            if type(out) is ndarray and np.may_share_memory(value, out):
                return None
            key.append((value.shape, value.strides, value.dtype))
        elif type(value) is not float:
            return None
        else:
            key.append(None)
    if out is None:
        return tuple(key)
    return (*key, out.shape, out.strides, out.dtype) if type(out) is ndarray and out.flags.writeable else None


def remember(key: Hashable | None, operands: Sequence[Any], recipe: Recipe | None) -> None:
    if key is None or recipe is None:
        return
    if len(RECIPES) >= _MOST_RECIPES:
        RECIPES.clear()
    conversions = [
        None if type(value) is ndarray and value.dtype == dtype else dtype
        for value, dtype in zip(operands, recipe.conversions, strict=True)
    ]
    RECIPES[key] = recipe._replace(conversions=tuple(conversions))
