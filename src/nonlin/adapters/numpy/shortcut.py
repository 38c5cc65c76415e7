"""The common call without Python's overhead: a built-in function, generated for each kind of call.

    shortcut(inputs, params, out)

It takes ndarrays of one shape and dtype that are contiguous, or column slices of ones that are,
and parameters that are Python floats. For anything else it returns None, having written nothing,
and the general path takes over.
"""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy._core._multiarray_umath import _ARRAY_API  # type: ignore[import-not-found]

from nonlin.adapters.numpy.arguments import FLOATS, DType, name_of
from nonlin.adapters.numpy.fields import ArrayFields
from nonlin.backends import selection
from nonlin.backends.cpu import builtin, jit, kernels, threads
from nonlin.backends.cpu.driver import TILES_PER_THREAD, job_words
from nonlin.backends.cpu.ir import Integer, Value
from nonlin.backends.cpu.python_calls import BuiltinBuilder
from nonlin.backends.cpu.signature import FEW_COLUMNS, SCRATCH_BYTES, SHORT_ROW, Signature, Stash, Sweep
from nonlin.backends.cpu.targets import Target
from nonlin.backends.launches import LAUNCHES
from nonlin.backends.layouts import ITEM_BYTES, precision_of
from nonlin.backends.work import Access, Argument
from nonlin.graph.extent import Extent
from nonlin.graph.program import Program, Role

Shortcut = Callable[[tuple[Any, ...], tuple[Any, ...], Any], Any]

# NumPy's C interface, which its ABI keeps fixed: an array's flags, and one function.
_C_ORDER, _FORTRAN_ORDER, _WRITEABLE = 0x1, 0x2, 0x400
_NEW_LIKE_ARRAY, _LAY_OUT_AS_C, _KEEP_ORDER = 277, 0, 2

_WORTH_RELEASING_GIL = 4096  # elements
_WORTH_COPYING = 2048


class _Kind(NamedTuple):
    inputs: int
    params: int
    outputs: int
    dtype: str
    rowwise: bool


class _Builder(BuiltinBuilder):
    """Generates the built-in function. It is bound to (kernel address, elements in a task, kernel)."""

    def __init__(self, kind: _Kind) -> None:
        super().__init__("shortcut")
        self.kind, self.item = kind, ITEM_BYTES[kind.dtype]

    def require_type(self, value: Value, kind: type) -> None:
        self.require(self.has_type(value, kind))

    def emit(self) -> None:
        code, kind = self.code, self.kind
        own, arguments, _ = code.arguments
        out = arguments.word(2).load("ptr")
        inputs = [ArrayFields(value) for value in self.items(arguments.load("ptr"), kind.inputs)]
        numbers = [self.number(value) for value in self.items(arguments.word(1).load("ptr"), kind.params)]
        x = inputs[-1]
        size = self.size_of(x)
        for other in inputs[:-1]:
            self.require_like(other, x)
        given, orders = ~out.equals(code.address(id(None))), self.shared_orders(inputs)
        contiguous = orders > 0
        with code.when(given):
            self.require_writable(ArrayFields(out), inputs, size, orders)

        kernel, grain = (self.python("i64", "PyLong_AsLongLong", value) for value in self.items(own, 2))
        columns = x.length(x.ndim - 1)
        if kind.rowwise:
            self.require(columns <= SCRATCH_BYTES * 8 // precision_of(kind.dtype).bits)
        else:
            columns = code.select(contiguous, size, columns)
            self.require((columns >= FEW_COLUMNS) | (size <= _WORTH_COPYING))
        self.require((columns >= SHORT_ROW) | (size <= columns * columns))
        row_strides = [self.row_stride(array, columns, contiguous) for array in inputs]
        large = size >= grain * (2 * TILES_PER_THREAD)
        share = code.address(ctypes.addressof(threads.ready_caller)).load("ptr")
        self.require(~(large & share.equals(code.address(0))))

        result = code.variable(out)
        with code.when(given):
            self.python("void", "Py_IncRef", out)
        with code.when(~given):
            result.set(
                self.allocate(x, code.select(contiguous, code.literal("i32", _KEEP_ORDER), _LAY_OUT_AS_C))
            )
        outputs = (
            [ArrayFields(result.get())]
            if kind.outputs == 1
            else map(ArrayFields, self.items(result.get(), kind.outputs))
        )
        pointers = [a.data for a in inputs] + numbers + [a.data for a in outputs]
        self.run(kernel, grain, pointers, row_strides, size, columns, large, share)
        code.ret(result.get())

        code.place(self.declined)
        self.return_none()

    def number(self, value: Value) -> Value:
        """The address of a parameter, rounded to the compute type."""
        self.require_type(value, float)
        slot = self.code.allocate("i64")
        self.store_float(value, slot, precision_of(self.kind.dtype))
        return slot

    def size_of(self, x: ArrayFields) -> Value:
        self.require_type(x.pointer, np.ndarray)
        size = self.code.variable(1)
        with self.code.loop(0, x.ndim) as axis:
            size.set(size.get() * x.length(axis))
        self.require((size.get() > 0) & (x.ndim > 0))
        return size.get()

    def require_like(self, other: ArrayFields, x: ArrayFields) -> None:
        self.require_type(other.pointer, np.ndarray)
        self.require(other.dtype.equals(x.dtype))
        self.require(other.ndim.equals(x.ndim))
        with self.code.loop(0, x.ndim) as axis:
            self.require(other.length(axis).equals(x.length(axis)))

    def shared_orders(self, arrays: list[ArrayFields]) -> Value:
        orders = self.code.integer(_C_ORDER if self.kind.rowwise else _C_ORDER | _FORTRAN_ORDER)
        for array in arrays:
            orders &= array.flags
        return orders

    def row_stride(self, array: ArrayFields, columns: Value, contiguous: Value) -> Value:
        """The rows of a slice must be dense and evenly spaced."""
        stride, last = self.code.variable(columns * self.item), array.ndim - 1
        with self.code.when(~contiguous):
            self.require((last > 0) & array.stride(last).equals(self.item))
            with self.code.loop(1, last) as axis:
                self.require(array.stride(axis - 1).equals(array.stride(axis) * array.length(axis)))
            stride.set(array.stride(last - 1))
        return stride.get()

    def require_writable(
        self, out: ArrayFields, inputs: list[ArrayFields], size: Value, orders: Value
    ) -> None:
        self.require(self.code.literal("i1", int(self.kind.outputs == 1)))
        self.require_like(out, inputs[-1])
        flags = out.flags
        self.require(((flags & _WRITEABLE) > 0) & ((flags & orders) > 0))
        for array in inputs:
            gap = out.data.cast("ptrtoint", "i64") - array.data.cast("ptrtoint", "i64")
            self.require(gap.equals(0) | (self.code.larger(gap, gap * -1) >= size * self.item))

    def allocate(self, x: ArrayFields, order: Value) -> Value:
        """A new array like x, or a tuple of them. Returns from the function if memory runs out."""
        code, null = self.code, self.code.address(0)
        several = self.python("ptr", "PyTuple_New", self.kind.outputs) if self.kind.outputs > 1 else None
        if several is not None:
            with code.when(several.equals(null)):
                code.ret(null)
        for index in range(self.kind.outputs):
            new_like = code.address(builtin.capsule_function(_ARRAY_API, None, _NEW_LIKE_ARRAY))
            array = code.call("ptr", new_like, x.pointer, order, null, code.literal("i32", 0))
            with code.when(array.equals(null)):
                self.python("void", "Py_DecRef", several or null)
                code.ret(null)
            if several is not None:
                self.python("i32", "PyTuple_SetItem", several, index, array)
        return several or array

    def run(
        self,
        kernel: Value,
        grain: Value,
        pointers: list[Value],
        row_strides: list[Value],
        size: Value,
        columns: Value,
        large: Value,
        share: Value,
    ) -> None:
        code, kind = self.code, self.kind
        steps = [self.item] * kind.inputs + [0] * kind.params + [self.item] * kind.outputs
        rows = size // columns
        row_strides = row_strides + [columns * step for step in steps[kind.inputs :]]
        height, width = code.larger(grain // columns, 1), columns if kind.rowwise else grain
        axes: list[tuple[Integer, Sequence[Integer], Integer, Sequence[Integer]]] = [
            (rows, row_strides, height, [height * stride for stride in row_strides]),
            (columns, steps, width, [width * step for step in steps]),
        ]
        words = job_words(kernel, pointers, axes)
        job = code.allocate(f"[{len(words)} x i64]")
        for index, word in enumerate(words):
            job.word(index).store(word)

        releasing, thread = size >= _WORTH_RELEASING_GIL, code.variable(code.address(0))
        with code.when(releasing):
            thread.set(self.python("ptr", "PyEval_SaveThread"))
        with code.when(large):
            code.call("void", share, code.address(ctypes.addressof(threads.state)), job)
        with code.when(~large):
            count = len(steps)
            first, row_steps, column_steps = (
                job.word(len(words) - n) for n in (5 * count + 4, 4 * count + 2, 2 * count)
            )
            code.call("void", kernel.cast("inttoptr", "ptr"), first, rows, columns, row_steps, column_steps)
        with code.when(releasing):
            self.python("void", "PyEval_RestoreThread", thread.get())


@jit.once
def _definition(kind: _Kind, target: Target) -> builtin.Definition:
    builder = _Builder(kind)
    builder.emit()
    return builtin.define(b"shortcut", builder.code, target)


def _decline(inputs: tuple[Any, ...], params: tuple[Any, ...], out: Any) -> None:
    return None


@selection.chooses_path
def _build(program: Program, dtype: DType) -> Shortcut:
    target, name = selection.cpu_target(), name_of(dtype)
    inputs, outputs = len(program.inputs), len(program.results)
    params = len(program.operands) - inputs
    same_shapes = not any(r.extent == Extent.ROW or r.is_parameter_gradient for r in program.results) and all(
        (o.role, o.extent) == (Role.INPUT, Extent.ELEMENT) or o.role is Role.PARAMETER
        for o in program.operands
    )
    if target is None or name not in FLOATS or not dtype.isnative or not same_shapes:
        return _decline
    precision, array = precision_of(name), Argument(name, Access.DENSE)
    arguments = (array,) * inputs + (Argument(precision.name, Access.UNIFORM),) * params + (array,) * outputs
    signature = Signature(program.leaves, program.roots, arguments, precision)
    if program.rowwise:
        extents = tuple(Extent.ELEMENT if argument == array else Extent.ROW for argument in arguments)
        signature = signature._replace(sweep=Sweep.ALONG_ROWS, stash=Stash.STACK, extents=extents)
    kernel, kind = kernels.compiled(signature, target), _Kind(inputs, params, outputs, name, program.rowwise)
    return builtin.bound(_definition(kind, target), (kernel.code.address, kernel.grain, kernel))


def new_shortcut(program: Program, dtype: DType) -> Shortcut:
    """It is kept in `LAUNCHES` under (program, dtype), and takes that dtype of its last input on trust."""
    return LAUNCHES.add((program, dtype), _build(program, dtype))


def through_copy(program: Program, operands: Sequence[Any], axis: Any) -> Any:
    """For a number, or a small array that is not contiguous, a copy is quicker than the general path."""
    x = operands[0]
    if len(program.inputs) > 1 or len(program.results) > 1 or axis not in (None, -1):
        return None
    if type(x) is np.ndarray and x.size <= _WORTH_COPYING and not x.flags.c_contiguous:
        copy = x.copy(order="K")
    elif isinstance(x, float | np.floating) and axis is None:
        copy = np.array([x])
    else:
        return None
    shortcut = LAUNCHES.get((program, copy.dtype)) or new_shortcut(program, copy.dtype)
    result = shortcut((copy,), tuple(operands[1:]), None)
    return result if result is None or type(x) is np.ndarray else result[0]
