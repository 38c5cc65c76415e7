"""Reads an ndarray from generated code. NumPy's ABI keeps PyArrayObject_fields fixed."""

from nonlin.adapters.numpy.arguments import DATA_OFFSET
from nonlin.backends.cpu.ir import Integer, Value

_DATA, _NDIM, _SHAPE, _STRIDES, _BASE, _DTYPE, _FLAGS = range(7)


class ArrayFields:
    def __init__(self, pointer: Value) -> None:
        self.pointer = pointer

    def _field(self, index: int, type: str = "ptr") -> Value:
        return (self.pointer + DATA_OFFSET).word(index).load(type)

    @property
    def data(self) -> Value:
        return self._field(_DATA)

    @property
    def ndim(self) -> Value:
        return self._field(_NDIM, "i32").cast("sext", "i64")

    @property
    def dtype(self) -> Value:
        return self._field(_DTYPE)

    @property
    def flags(self) -> Value:
        return self._field(_FLAGS, "i32").cast("sext", "i64")

    def length(self, axis: Integer) -> Value:
        return self._field(_SHAPE).word(axis).load()

    def stride(self, axis: Integer) -> Value:
        return self._field(_STRIDES).word(axis).load()
