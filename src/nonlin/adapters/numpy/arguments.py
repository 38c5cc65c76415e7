"""Checks a call's arguments and makes them arrays. Nothing is written until all of it has passed."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nonlin.adapters.axes import Reshaping
from nonlin.backends.layouts import Shape, precision_of
from nonlin.backends.shapes import Shapes, checked_shapes
from nonlin.graph.program import Operand, Program, Role

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
DType: TypeAlias = np.dtype[Any]

DATA_OFFSET = object.__basicsize__  # An ndarray's first field is its data pointer.

FLOATS = ("float16", "bfloat16", "float32", "float64")
FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
RESHAPING = Reshaping(np.shape, np.reshape, np.transpose, np.broadcast_to, np.sum, np.expand_dims, np.squeeze)


class Checked(NamedTuple):
    program: Program
    operands: list[Array]
    numbers: set[int]  # The positions of those that were given as Python floats.
    dtype: DType
    shapes: Shapes

    @property
    def result_types(self) -> list[DType]:
        return [
            compute_type(self.dtype) if r.is_parameter_gradient else self.dtype for r in self.program.results
        ]

    def is_summed(self, index: int) -> bool:
        return self.shapes.is_summed(self.program, index)


def name_of(dtype: DType) -> str:
    # dtype.name takes microseconds, but only it gives every integer type its width.
    return dtype.name if dtype.kind in "iu" else dtype.type.__name__


def compute_type(dtype: DType) -> DType:
    return np.dtype(precision_of(name_of(dtype)).name)


def real_array(operand: Operand, value: Any) -> Array:
    try:
        array = np.asarray(float(value) if type(value) is int and operand.has_gradient else value)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{operand.name} is not an array of floats: {error}") from error
    if operand.role is Role.MASK:
        if array.dtype.kind != "b":
            raise TypeError(f"{operand.name} must be a boolean mask, not of dtype {array.dtype}")
    elif operand.role is Role.LABEL and array.dtype.kind not in "iu":
        raise TypeError(f"{operand.name} must be integers, not of dtype {array.dtype}")
    elif array.dtype.kind not in "biu" and name_of(array.dtype) not in FLOATS:
        found = repr(value) if array.ndim == 0 and array.dtype.kind in "OUS" else f"dtype {array.dtype}"
        raise TypeError(f"{operand.name} must be real ({', '.join(FLOATS)}, integer or boolean), not {found}")
    return array


def float_type(program: Program, operands: Sequence[Any]) -> DType:
    """The inputs' common float type. As in NumPy, a Python number takes that of the array beside it."""
    strong = [np.asarray(operands[i]) for i in program.inputs if type(operands[i]) not in (float, int, bool)]
    return common_float(strong)


def common_float(arrays: Sequence[Array]) -> DType:
    types = {a.dtype.type for a in arrays if a.dtype.kind not in "biu"}
    if types:  # Integers of one byte fit in any float, and of two in float32.
        types |= {
            np.float32 if a.dtype.itemsize == 2 else np.float64
            for a in arrays
            if a.dtype.kind in "iu" and a.dtype.itemsize > 1
        }
    if len(types) == 1:
        return np.dtype(types.pop())
    return FLOAT64 if np.float64 in types or not types else FLOAT32


def prepare(program: Program, operands: Sequence[Any], axis: int | None) -> Checked:
    arrays = list(map(real_array, program.operands, operands))
    dtype = float_type(
        program, [a if type(a) in (float, int, bool) else b for a, b in zip(operands, arrays, strict=True)]
    )
    numbers = {index for index, value in enumerate(operands) if type(value) is float}
    return Checked(program, arrays, numbers, dtype, checked_shapes(program, [a.shape for a in arrays], axis))


def checked_out(out: Any, shape: Shape, dtype: DType) -> Array:
    if isinstance(out, tuple) and len(out) == 1:
        (out,) = out
    if not isinstance(out, np.ndarray):
        raise TypeError(f"out must be a NumPy array, not {type(out).__name__} (pass parameters by keyword)")
    if out.dtype.type is not dtype.type:
        raise TypeError(f"out has dtype {out.dtype}, but the result has dtype {dtype}")
    if out.shape != shape:
        raise ValueError(f"out has shape {out.shape}, but the result has shape {shape}")
    if not out.flags.writeable:
        raise ValueError("out is read-only")
    if out.size and any(size > 1 and not stride for size, stride in zip(out.shape, out.strides, strict=True)):
        raise ValueError("out is broadcast, so several results would go to one place in memory")
    return np.asarray(out)
