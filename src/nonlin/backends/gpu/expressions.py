"""Translates expanded graphs into Triton statements.

Triton's own float32 exp, division and square root are approximate, so none of them is used.
"""

import contextlib
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import TypeAlias

from nonlin.graph.approximations import fused
from nonlin.graph.expansion import Dialect
from nonlin.graph.nodes import Node, walk
from nonlin.graph.precision import Precision

Names: TypeAlias = dict[Node, str]  # The variable that holds each node.
Table: TypeAlias = tuple[float, ...]

_ARITHMETIC = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "neg": "{0} * -1.0",  # Triton's -x is 0 - x, which loses the sign of zero.
    "abs": "tl.abs({0})",
    "floor": "tl.floor({0})",
    "fma": "tl.fma({0}, {1}, {2})",
    "min": "tl.minimum({0}, {1}, propagate_nan=tl.PropagateNan.ALL)",
    "max": "tl.maximum({0}, {1}, propagate_nan=tl.PropagateNan.ALL)",
    "lt": "{0} < {1}",
    "le": "{0} <= {1}",
    "eq": "{0} == {1}",
    "isnan": "{0} != {0}",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "not": "~{0}",
    "where": "tl.where({0}, {1}, {2})",
}
_ROUNDED_ONCE = {
    32: {"div": "tl.div_rn({0}, {1})", "sqrt": "tl.sqrt_rn({0})"},
    64: {"div": "{0} / {1}", "sqrt": "tl.sqrt({0})"},
}
_BITWISE = {"bit_add": "+", "bit_and": "&", "bit_xor": "^", "bit_shift_left": "<<", "bit_shift_right": ">>"}

DIALECT = Dialect(frozenset({"fma", "min", "max", "lookup", "bit_pattern", *_BITWISE}), fused.APPROXIMATIONS)


class Code:
    """The body of a kernel. Variables are numbered, so no name of a user's reaches it."""

    def __init__(self, precision: Precision) -> None:
        self.precision = precision
        self.float, self._unsigned = f"tl.{precision.name}", f"tl.uint{precision.bits}"
        self.lines: list[str] = []
        self.tables: dict[Table, str] = {}  # Each is an argument of the kernel.
        self._numbers, self._depth = itertools.count(), 1

    def line(self, text: str) -> None:
        self.lines.append("    " * self._depth + text)

    @contextlib.contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.line(f"{head}:")
        self._depth += 1
        yield
        self._depth -= 1

    def assign(self, expression: str, prefix: str = "v") -> str:
        name = f"{prefix}{next(self._numbers)}"
        self.line(f"{name} = {expression}")
        return name

    def evaluate(self, roots: Iterable[Node], names: Names) -> list[str]:
        """The variables that hold the roots. Whatever is computed on the way is added to `names`."""
        roots = list(roots)
        for node in walk(roots, known=names):
            names[node] = self.assign(self._expression(node, [names[arg] for arg in node.args]))
        return [names[root] for root in roots]

    def constant(self, value: float, shape: str = "()") -> str:
        """A bare literal would be float32, and Triton reads -0.0 as 0.0."""
        if math.isfinite(value) and (value or math.copysign(1, value) > 0):
            return f"tl.full({shape}, {float(value)!r}, {self.float})"
        return self._as_float(self._pattern(self.precision.to_bits(value), shape))

    def _expression(self, node: Node, arguments: list[str]) -> str:
        op = node.op
        if template := _ARITHMETIC.get(op) or _ROUNDED_ONCE[self.precision.bits].get(op):
            return template.format(*arguments)
        if op in _BITWISE:
            second = self._pattern(node.value) if len(arguments) == 1 else self._bits(arguments[1])
            return self._as_float(f"({self._bits(arguments[0])} {_BITWISE[op]} {second})")
        match op:
            case "const" if node.is_condition:
                return f"tl.full((), {int(node.value)}, tl.int1)"
            case "const":
                return self.constant(node.value)
            case "bit_pattern":
                return self._as_float(self._pattern(node.value))
            case "copysign":
                return self._copysign(*arguments)
            case "rint":
                return self._rint(arguments[0])
            case "lookup":
                table = self.tables.setdefault(node.value, f"table{len(self.tables)}")
                index = f"{self._bits(arguments[0])} & {self._pattern(len(node.value) - 1)}"
                return f"tl.load({table} + ({index}).to(tl.int32))"
        raise NotImplementedError(f"no Triton expression for {op!r}")

    def _copysign(self, size: str, sign: str) -> str:
        sign_bit = f"{self._bits(sign)} & {self._pattern(1 << self.precision.bits - 1)}"
        return self._as_float(f"({self._bits(f'tl.abs({size})')} | ({sign_bit}))")

    def _rint(self, x: str) -> str:
        """Triton has this only in libdevice, which its interpreter lacks."""
        size, whole = self.assign(f"tl.abs({x})"), self.assign(self.constant(1 / self.precision.eps))
        return self._copysign(f"tl.where({size} < {whole}, ({size} + {whole}) - {whole}, {size})", x)

    def _pattern(self, bits: int, shape: str = "()") -> str:
        return f"tl.full({shape}, {bits % (1 << self.precision.bits):#x}, {self._unsigned})"

    def _bits(self, value: str) -> str:
        return f"{value}.to({self._unsigned}, bitcast=True)"

    def _as_float(self, bits: str) -> str:
        return f"{bits}.to({self.float}, bitcast=True)"
