"""What the two kernels for c = start + a @ b share: their signature, and how they are called.

Their arrays are a, b, start and c, and `rows` and `columns` are c's. The depth, the length of each sum, comes
as a fifth pointer, whose row stride is b's pitch (see `calls.multiply`). `start` may be c itself.
"""

from dataclasses import dataclass

from nonlin.backends.cpu.ir import Function, Value
from nonlin.backends.cpu.memory import Stream
from nonlin.backends.cpu.targets import Target
from nonlin.backends.cpu.vectors import Vectors
from nonlin.backends.layouts import ITEM_BYTES
from nonlin.backends.work import Access, Argument
from nonlin.graph.precision import Precision


@dataclass(frozen=True)
class Product:
    a: Argument
    b: Argument
    start: Argument
    precision: Precision


class ProductArguments:
    """Reads a product's arguments in generated code."""

    def __init__(self, code: Function, target: Target, signature: Product) -> None:
        self.code, self.vectors = code, Vectors(code, target, signature.precision)
        pointers, self.rows, self.columns, row_strides, column_strides = code.arguments
        self.a, self.b, self.start, self.c = (pointers.word(i).load("ptr") for i in range(4))
        self.depth = pointers.word(4).load()
        self.a_down, self.b_down, self.start_down, self.c_down, self.b_pitch = (
            row_strides.word(i).load() for i in range(5)
        )
        self.a_across, self.b_across, self.start_across = (column_strides.word(i).load() for i in range(3))
        self.sums = Argument(signature.precision.name, Access.DENSE)


def stream(vectors: Vectors, argument: Argument, pointer: Value, stride: Value | None = None) -> Stream:
    is_strided = stride is not None and argument.access is Access.STRIDED
    return Stream(vectors, argument, pointer, stride if is_strided and stride else ITEM_BYTES[argument.dtype])
