"""Vectors of coefficients at run time. A program takes each coefficient as an operand of its own."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from nonlin.adapters.dispatch import adapter_for

# For each parameter that is a vector, the names of its operands: "a[0]", "a[1]" and so on.
Vectors: TypeAlias = Mapping[str, tuple[str, ...]]

MOST_COEFFICIENTS = 100  # The time to compile a formula's gradients grows faster than their number.


def coefficient_names(name: str, length: int) -> tuple[str, ...]:
    return tuple([f"{name}[{index}]" for index in range(length)])


def length_of(vector: Any) -> int:
    """The size of the first axis, or 0 if there is none."""
    if isinstance(vector, tuple | list):
        return len(vector)
    shape: Any = getattr(vector, "shape", ())
    return int(shape[0] or 0) if len(shape) else 0


def unstacked(vector: Any) -> Sequence[Any]:
    """The coefficients. A framework's autograd puts their gradients together again."""
    return vector if isinstance(vector, tuple) else adapter_for(vector).unstack(vector)


def operand_names(vectors: Vectors, names: Iterable[str]) -> tuple[str, ...]:
    """The names, with each vector's replaced by those of its coefficients."""
    return tuple([operand for name in names for operand in vectors.get(name, (name,))])


def stacked(vectors: Vectors, names: Iterable[str], gradients: Iterable[Any], out: Any = None) -> list[Any]:
    """One gradient for each name, from those for its `operand_names`."""
    remaining, results = iter(gradients), []
    for name in names:
        parts = [next(remaining) for _ in vectors.get(name, (name,))]
        results.append(adapter_for(*parts).stack(parts, out) if name in vectors else parts[0])
    return results
