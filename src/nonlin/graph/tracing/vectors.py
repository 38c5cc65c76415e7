"""The stand-in for a vector of coefficients: a fixed number of stand-ins, each a parameter of its own."""

from __future__ import annotations

import functools
import itertools
import numbers
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from nonlin.graph.extent import Extent
from nonlin.graph.tracing.composed import OF_VECTORS
from nonlin.graph.tracing.refusals import FormulaError, refuse


class Vector(NDArrayOperatorsMixin):
    """It acts as an array does along its first axis. Any further axes are those of its entries."""

    def __init__(self, name: str, entries: Sequence[Any]) -> None:
        self.name, self.entries = name, tuple(entries)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), *(np.shape(self.entries[0]) if self.entries else ()))

    ndim = property(lambda self: len(self.shape))
    size = property(lambda self: int(np.prod(self.shape)))

    def __len__(self) -> int:
        return len(self.entries)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.entries)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return type(self)(self.name, self.entries[index])
        if not issubclass(type(index), numbers.Integral):
            raise FormulaError(
                f"{self.name} takes one index, a constant integer or a slice: to look a value up by x, "
                f"write np.interp(x, knots, {self.name}) or np.select"
            )
        if not -len(self) <= index < len(self):
            raise IndexError(f"there is no {self.name}[{index}]")
        return self.entries[index]

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or options:
            raise FormulaError(f"a formula cannot change {self.name} in place, or give its ufuncs options")
        return self.mapped(ufunc, inputs)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        name = function.__name__
        if name in OF_VECTORS:
            return OF_VECTORS[name](*args, **options)
        if name in ("shape", "ndim", "size"):
            return getattr(self, name)
        if name in ("where", "clip") and not options:
            return self.mapped(function, args)
        if name not in ALONG_VECTOR:
            refuse(f"{name} of a vector")
        return self._along(name, *args, **options)

    def __getattr__(self, name: str) -> Any:
        if name in ALONG_VECTOR or name == "clip":
            return functools.partial(getattr(np, name), self)
        raise AttributeError(f"a vector of coefficients has no attribute {name!r}")

    def __array__(self, *args: Any, **options: Any) -> NoReturn:
        raise FormulaError(
            f"{self.name} cannot become a NumPy array: index it, loop over it, or give it to np.polyval "
            "(whose first coefficient is that of the highest power) or np.interp"
        )

    def _along(self, name: str, a: Any, axis: int | None = None, keepdims: bool = False) -> Any:
        if axis != 0 and (self.ndim > 1 or axis not in (None, -1)):
            raise FormulaError(f"{name} of {self.name} works along its first axis only: write axis=0")
        result = ALONG_VECTOR[name](list(a))
        return Vector(self.name, result) if type(result) is list else result

    def mapped(self, function: Callable[..., Any], operands: Sequence[Any]) -> Vector:
        """An elementwise operation, entry by entry."""
        columns = []
        for operand in operands:
            extent = getattr(operand, "extent", None)  # Only the stand-in for a number has one.
            if extent is not None and Extent.ROW in extent:
                self.refuse_whole()
            is_single = extent is not None or operand is None or np.ndim(operand) == 0
            columns.append([operand] * len(self) if is_single else list(operand))
        if any(len(column) != len(self) for column in columns):
            raise ValueError(f"{self.name} has {len(self)} entries, but meets a vector of another length")
        return Vector(self.name, [function(*row) for row in zip(*columns, strict=True)])

    def refuse_whole(self) -> NoReturn:
        raise FormulaError(
            f"{self.name} is used as a vector of coefficients, so only its entries can meet the input: "
            f"write {self.name}[0] and so on"
        )


class TupleVector(Vector):
    """For a parameter whose default is a tuple, which Python's + and * join and repeat."""

    def __add__(self, other: Any) -> Any:
        if type(other) in (tuple, TupleVector):
            return TupleVector(self.name, (*self, *other))
        return np.add(self, other)

    def __radd__(self, other: Any) -> Any:
        return TupleVector(self.name, (*other, *self)) if type(other) is tuple else np.add(other, self)

    def __mul__(self, other: Any) -> Any:
        return (
            TupleVector(self.name, self.entries * other) if type(other) is int else np.multiply(self, other)
        )

    __rmul__ = __mul__


# NumPy's functions along a vector. Each takes a list of the entries, and gives one value or another list.
ALONG_VECTOR: dict[str, Callable[[list[Any]], Any]] = {
    "sum": sum,
    "mean": lambda entries: sum(entries) / len(entries),
    "prod": lambda entries: functools.reduce(operator.mul, entries, 1.0),
    "max": lambda entries: functools.reduce(np.maximum, entries),
    "min": lambda entries: functools.reduce(np.minimum, entries),
    "cumsum": lambda entries: list(itertools.accumulate(entries)),
    "flip": lambda entries: entries[::-1],
    "copy": list,
    "concatenate": lambda parts: [entry for part in parts for entry in part],
}
