"""What the generators of built-in functions share: calls into Python's C interface, and declining."""

from nonlin.backends.cpu import jit
from nonlin.backends.cpu.ir import WORD, Integer, Value
from nonlin.backends.cpu.pool import python_function
from nonlin.graph.precision import Precision


class BuiltinBuilder:
    """The code's arguments are (self, arguments, count), as `builtin.define` wants them."""

    def __init__(self, purpose: str) -> None:
        self.code = jit.new_function(purpose, "ptr", "ptr", "ptr", "i64")
        self.declined = self.code.label()

    def python(self, returns: str, name: str, *arguments: Integer) -> Value:
        return self.code.call(returns, python_function(self.code, name), *arguments)

    def items(self, values: Value, count: int) -> list[Value]:
        """The first `count` items of a tuple."""
        return [self.python("ptr", "PyTuple_GetItem", values, i) for i in range(count)]

    def has_type(self, value: Value, kind: type) -> Value:
        return (value + (object.__basicsize__ - WORD)).load().equals(id(kind))

    def require(self, condition: Value) -> None:
        self.code.jump_if(~condition, self.declined)

    def store_float(self, value: Value, slot: Value, precision: Precision) -> None:
        number = self.python("double", "PyFloat_AsDouble", value)
        slot.store(number.cast("fptrunc", "double" if precision.bits == 64 else "float"))

    def copy_of(self, words: Value) -> Value:
        """The words of a bytes object, on the stack."""
        length = self.python("i64", "PyBytes_Size", words) // WORD
        source, copy = (
            self.python("ptr", "PyBytes_AsString", words),
            self.code.emit("ptr", f"alloca i64, {length}"),
        )
        with self.code.loop(0, length) as index:
            copy.word(index).store(source.word(index).load())
        return copy

    def return_none(self) -> None:
        self.python("void", "Py_IncRef", self.code.address(id(None)))
        self.code.ret(self.code.address(id(None)))
