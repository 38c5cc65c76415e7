"""Translates expanded graphs into vector instructions."""

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

from nonlin.backends.cpu.ir import Function, Integer, Value, mangled, vector
from nonlin.backends.cpu.targets import Target
from nonlin.graph.nodes import Node, walk
from nonlin.graph.precision import Precision

# A node has one vector for each copy of an unrolled loop's body, or a single one that all share.
Values: TypeAlias = dict[Node, list[Value]]

_BINARY = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv", "and": "and", "or": "or"}
_COMPARISONS = {"lt": "fcmp olt", "le": "fcmp ole", "eq": "fcmp oeq", "isnan": "fcmp uno"}
_INTRINSICS = {"abs": "fabs", "rint": "roundeven"} | {op: op for op in ("sqrt", "fma", "copysign", "floor")}
_BITWISE = {
    "bit_add": "add",
    "bit_and": "and",
    "bit_xor": "xor",
    "bit_shift_left": "shl",
    "bit_shift_right": "lshr",
}


def _hexadecimal(value: float) -> str:
    return "0x" + struct.pack(">d", value).hex()


class Vectors:
    """Arithmetic on one target's vectors of one precision."""

    def __init__(self, code: Function, target: Target, precision: Precision) -> None:
        self.code, self.target, self.precision = code, target, precision
        self.lanes = target.vector_bits // precision.bits
        self.scalar = "float" if precision.bits == 32 else "double"
        self.floats = vector(self.lanes, self.scalar)
        self.integers = vector(self.lanes, f"i{precision.bits}")

    def with_lanes(self, lanes: int) -> "Vectors":
        return Vectors(
            self.code, replace(self.target, vector_bits=lanes * self.precision.bits), self.precision
        )

    def evaluate(self, roots: Iterable[Node], values: Values) -> None:
        """Add the roots to `values`. The copies are interleaved, to hide each one's latency."""
        for node in walk(roots, known=values):
            arguments = [values[arg] for arg in node.args]
            values[node] = [
                self._instruction(node, [argument[copy % len(argument)] for argument in arguments])
                for copy in range(max(map(len, arguments), default=1))
            ]

    def _instruction(self, node: Node, arguments: list[Value]) -> Value:
        code, op = self.code, node.op
        if op in _BINARY:
            return code.binary(_BINARY[op], *arguments)
        if op in _COMPARISONS:
            return code.compare(_COMPARISONS[op], arguments[0], arguments[-1])
        if op in _INTRINSICS:
            return code.lanewise(_INTRINSICS[op], *arguments)
        if op in _BITWISE:
            second = node.value if len(arguments) == 1 else self.bits(arguments[1])
            return code.binary(_BITWISE[op], self.bits(arguments[0]), second).cast("bitcast", self.floats)
        match op:
            case "const" if node.is_condition:
                return code.literal(vector(self.lanes, "i1"), int(node.value))
            case "const":
                return self.constant(node.value)
            case "bit_pattern":
                return code.literal(self.integers, node.value).cast("bitcast", self.floats)
            case "neg":
                return code.emit(self.floats, f"fneg {arguments[0]}")
            case "not":
                return ~arguments[0]
            case "where":
                return code.select(*arguments)
            case "row_settled":
                return arguments[0]
            case "lookup":
                return self._lookup(arguments[0], node.value)
            case "permute":
                return self._permute(arguments[0], node.value)
            case "scale":
                return self._scale(*arguments)
        raise NotImplementedError(f"no vector instruction for {op!r}")

    def _lookup(self, index: Value, entries: Sequence[float]) -> Value:
        table = self.code.table(self.scalar, [_hexadecimal(entry) for entry in entries])
        offsets = (self.bits(index) & (len(entries) - 1)) * (self.precision.bits // 8)
        addresses = [table + self.lane(offsets, i).cast("zext", "i64") for i in range(self.lanes)]
        return self.gather(addresses, self.scalar)

    def _permute(self, index: Value, entries: Sequence[float]) -> Value:
        """x86: one of 4 float32 entries, or with AVX-512 of as many as fill one register or two."""
        texts = [_hexadecimal(entry) for entry in entries]
        if len(entries) == 4:
            table = self._listed(self.scalar, texts * 2)
            return self.code.intrinsic(self.floats, "x86.avx.vpermilvar.ps.256", table, self.bits(index))
        if len(entries) == self.lanes:
            table = self._listed(self.scalar, texts)
            return self.code.intrinsic(self.floats, "x86.avx512.permvar.sf.512", table, self.bits(index))
        first, second = (self._listed(self.scalar, texts[start:][: self.lanes]) for start in (0, self.lanes))
        name = f"x86.avx512.vpermi2var.{'ps' if self.precision.bits == 32 else 'pd'}.512"
        return self.code.intrinsic(self.floats, name, first, self.bits(index), second)

    def _scale(self, x: Value, exponent: Value) -> Value:
        """AVX-512: x * 2^floor(exponent)."""
        name = f"x86.avx512.mask.scalef.{'ps' if self.precision.bits == 32 else 'pd'}.512"
        every_lane, current_rounding = self.code.literal(f"i{self.lanes}", -1), self.code.literal("i32", 4)
        return self.code.intrinsic(self.floats, name, x, exponent, x, every_lane, current_rounding)

    def constant(self, value: float) -> Value:
        return self.code.literal(self.floats, _hexadecimal(value))

    def constants(self, values: Sequence[float]) -> Value:
        return self._listed(self.scalar, [_hexadecimal(value) for value in values])

    def bits(self, value: Value) -> Value:
        return value.cast("bitcast", self.integers)

    def _listed(self, element: str, entries: Sequence[object]) -> Value:
        text = ", ".join(f"{element} {entry}" for entry in entries)
        return Value(self.code, vector(len(entries), element), f"<{text}>")

    def lane(self, value: Value, index: int) -> Value:
        return self.code.emit(value.type[:-1].split(" x ")[1], f"extractelement {value}, i32 {index}")

    def shuffle(self, value: Value, order: Sequence[int], second: Value | None = None) -> Value:
        type = vector(len(order), value.type[:-1].split(" x ")[1])
        return self.code.emit(type, f"shufflevector {value}, {second or value}, {self._listed('i32', order)}")

    def splat(self, scalar: Value) -> Value:
        type = vector(self.lanes, scalar.type)
        first = self.code.emit(type, f"insertelement {type} poison, {scalar}, i32 0")
        return self.shuffle(first, [0] * self.lanes)

    def gather(self, addresses: Sequence[Value], element: str) -> Value:
        result = Value(self.code, vector(self.lanes, element), "poison")
        for lane, address in enumerate(addresses):
            result = self.code.emit(
                result.type, f"insertelement {result}, {address.load(element)}, i32 {lane}"
            )
        return result

    def counting(self, start: Value, offsets: Sequence[int]) -> Value:
        """An integer in each lane."""
        width = f"i{self.precision.bits}"
        return self.splat(start.cast("trunc", width)) + self._listed(width, offsets)

    def first_lanes(self, count: Integer) -> Value:
        return self.counting(self.code.integer(count), range(0, -self.lanes, -1)) > 0

    def any(self, condition: Value) -> Value:
        return self.code.intrinsic("i1", f"vector.reduce.or.{mangled(condition.type)}", condition)

    def across_lanes(self, value: Value, combine: Callable[[Value, Value], Value]) -> Value:
        """All lanes combined pairwise into one scalar."""
        return self.lane(self.folded(value, combine, 1), 0)

    def folded(self, value: Value, combine: Callable[[Value, Value], Value], period: int) -> Value:
        """Each lane combined pairwise with those that are a multiple of `period` away."""
        for partners in self.pairings(period):
            value = combine(value, self.shuffle(value, partners))
        return value

    def pairings(self, period: int) -> Iterator[list[int]]:
        """For each step of such a fold, every lane's partner."""
        half = self.lanes
        while (half := half // 2) >= period:
            yield [lane ^ half for lane in range(self.lanes)]


def pairwise(values: Sequence[Value], combine: Callable[[Value, Value], Value]) -> Value:
    half = len(values) // 2
    return combine(pairwise(values[:half], combine), pairwise(values[half:], combine)) if half else values[0]
