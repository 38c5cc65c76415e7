"""Loads and stores vectors of any dtype and layout, never touching a byte past an array's end."""

import math
from dataclasses import dataclass, replace

from nonlin.backends.cpu.ir import Integer, Value, mangled, vector
from nonlin.backends.cpu.signature import Signature, Sweep
from nonlin.backends.cpu.vectors import Vectors
from nonlin.backends.layouts import ITEM_BYTES
from nonlin.backends.work import Access, Argument

_ELEMENTS = {dtype: f"i{8 * size}" for dtype, size in ITEM_BYTES.items()} | {
    "float32": "float",
    "float64": "double",
}


@dataclass(frozen=True)
class Stream:
    """One array along the lanes. A `count` says that only so many lanes may exist, at least one."""

    vectors: Vectors
    argument: Argument
    pointer: Value
    stride: Integer
    paired: bool = False  # See `pairs_up`.

    @property
    def uniform(self) -> bool:
        return self.argument.access is Access.UNIFORM

    def moved(self, distance: Integer) -> "Stream":
        return replace(self, pointer=self.pointer + distance)

    def load_scalar(self) -> Value:
        """The first element, in every lane."""
        return self._with_plain_nan(self._widened(self.vectors.splat(self.pointer.load(self._element))))

    def load(self, index: Value, count: Value | None = None) -> Value:
        code = self.vectors.code
        if self.uniform:
            return self.load_scalar()
        if self.argument.access is Access.STRIDED:
            return self._with_plain_nan(self._widened(self._read(index, count)))
        if count is None:
            return self._widened(self._read(index, None))
        stored = code.variable(Value(code, self._type, "poison"))
        for whole in code.either(count >= self.vectors.lanes):
            stored.set(self._read(index, None if whole else count))
        return self._widened(stored.get())

    def _with_plain_nan(self, value: Value) -> Value:
        """A parameter, whose NaN must have no low bits if vectors are paired: see `pairs_up`."""
        if not self.paired:
            return value
        code = self.vectors.code
        return code.select(code.compare("fcmp uno", value, value), self.vectors.constant(math.nan), value)

    def store(self, index: Value, value: Value, count: Value | None = None) -> None:
        code, stored = self.vectors.code, self._narrowed(value)
        if count is None or self.argument.access is Access.STRIDED:
            self._write(index, stored, count)
            return
        for whole in code.either(count >= self.vectors.lanes):
            self._write(index, stored, None if whole else count)

    def load_all(self, indices: list[Value], count: Value | None = None) -> list[Value]:
        """Consecutive vectors."""
        if self.uniform or not self.paired or len(indices) % 2:
            return [self.load(index, count) for index in indices]
        vectors = self.vectors
        pairs = [(self.pointer + index * self.stride).load(vectors.integers) for index in indices[::2]]
        halves = [half for pair in pairs for half in (vectors.code.binary("shl", pair, 16), pair & -0x10000)]
        return [half.cast("bitcast", vectors.floats) for half in halves]

    def lane_order(self, count: int) -> list[range]:
        """For so many consecutive vectors, the element that each lane holds."""
        lanes, step = self.vectors.lanes, 2 if self.paired and not count % 2 else 1
        starts = [first + odd for first in range(0, count * lanes, step * lanes) for odd in range(step)]
        return [range(start, start + step * lanes, step) for start in starts]

    def store_all(self, indices: list[Value], values: list[Value], count: Value | None = None) -> None:
        """Consecutive vectors, or one value in all of them."""
        values = (values * len(indices))[: len(indices)]
        if not self.paired or len(indices) % 2:
            for index, value in zip(indices, values, strict=True):
                self.store(index, value, count)
            return
        for index, even, odd in zip(indices[::2], values[::2], values[1::2], strict=True):
            (self.pointer + index * self.stride).store(self._rounded_pair(even, odd))

    def load_columns(self, row: Value, count: Value | None, length: int) -> list[Value]:
        """A vector for each column of packed rows."""
        vectors, address = self.vectors, self.pointer + row * self.stride
        size = vectors.lanes * length
        if count is not None:
            padded = vectors.code.allocate(vector(size, self._element))
            self._copy(padded, address, size, last=count * length - 1)
            address = padded
        rows = address.load(vector(size, self._element))
        return [self._widened(vectors.shuffle(rows, range(column, size, length))) for column in range(length)]

    def store_columns(self, row: Value, count: Value | None, columns: list[Value]) -> None:
        vectors, address, length = self.vectors, self.pointer + row * self.stride, len(columns)
        parts, width = list(map(self._narrowed, columns)), vectors.lanes
        while len(parts) > 1:  # A shuffle joins two vectors of one width, so an odd one out gets a filler.
            pairs = zip(parts[::2], [*parts[1::2], parts[0]], strict=False)
            parts, width = [vectors.shuffle(a, range(2 * width), b) for a, b in pairs], 2 * width
        order = [column * vectors.lanes + lane for lane in range(vectors.lanes) for column in range(length)]
        rows = vectors.shuffle(parts[0], order)
        if count is None:
            return address.store(rows)
        (padded := vectors.code.allocate(rows.type)).store(rows)
        self._copy(address, padded, count * length, last=count * length - 1)

    def _copy(self, to: Value, source: Value, count: Integer, last: Value) -> None:
        """Elements past the source's `last` repeat that one."""
        code, item = self.vectors.code, ITEM_BYTES[self.argument.dtype]
        with code.loop(0, count) as index:
            (to + index * item).store((source + code.smaller(index, last) * item).load(self._element))

    def _rounded_pair(self, even: Value, odd: Value) -> Value:
        """Both vectors rounded to bfloat16 at once, on 16-bit lanes, with ties to even."""
        code, lanes = self.vectors.code, self.vectors.lanes
        words = vector(2 * lanes, "i16")
        even, odd = self.vectors.bits(even), self.vectors.bits(odd)
        alternating = [lane + 2 * lanes * (lane % 2) for lane in range(2 * lanes)]

        def blend(first: Value, second: Value) -> Value:
            return self.vectors.shuffle(
                first.cast("bitcast", words), alternating, second.cast("bitcast", words)
            )

        kept, dropped = blend(code.binary("lshr", even, 16), odd), blend(even, code.binary("shl", odd, 16))
        return kept - code.compare("icmp ugt", dropped | (kept & 1), 0x8000).cast("sext", words)

    def prefetch(self, index: Value, elements: int, level: int = 1) -> None:
        if self.argument.access is Access.DENSE:
            start = self.pointer + index * self.stride
            for line in range(0, elements * ITEM_BYTES[self.argument.dtype], 64):
                prefetch_line(start + line, level)

    def store_scalar(self, value: Value) -> None:
        self.pointer.store(self.vectors.lane(self._narrowed(value), 0))

    @property
    def _element(self) -> str:
        return _ELEMENTS[self.argument.dtype]

    @property
    def _type(self) -> str:
        return vector(self.vectors.lanes, self._element)

    @property
    def _has_masks(self) -> bool:
        return ITEM_BYTES[self.argument.dtype] >= self.vectors.target.masked_bytes

    def _addresses(self, index: Value, count: Value | None) -> list[Value]:
        """Each lane's address. Lanes that do not exist get the last one's."""
        code, start = self.vectors.code, self.pointer + index * self.stride
        lanes = [code.integer(lane) for lane in range(self.vectors.lanes)]
        if count is not None:
            last = count - 1
            lanes[1:] = [code.smaller(last, lane) for lane in lanes[1:]]
        return [start + lane * self.stride for lane in lanes]

    def _read(self, index: Value, count: Value | None) -> Value:
        code = self.vectors.code
        if self.argument.access is Access.STRIDED and count is None:
            return self._read_strided(index)
        if self.argument.access is Access.STRIDED or (count is not None and not self._has_masks):
            return self.vectors.gather(self._addresses(index, count), self._element)
        address = self.pointer + index * self.stride
        if count is None:
            return address.load(self._type)
        mask, zeros = self.vectors.first_lanes(count), Value(code, self._type, "zeroinitializer")
        name = f"masked.load.{mangled(self._type)}.p0"
        return code.intrinsic(self._type, name, address, code.literal("i32", 1), mask, zeros)

    def _read_strided(self, index: Value) -> Value:
        """Every second element is common, as in rows of two, and takes only two loads and a shuffle."""
        code, lanes, item = self.vectors.code, self.vectors.lanes, ITEM_BYTES[self.argument.dtype]
        found = code.variable(Value(code, self._type, "poison"))
        for is_second in code.either(code.integer(self.stride).equals(2 * item)):
            if is_second:  # The second load starts one element early, so that it ends at the last one.
                start = self.pointer + index * self.stride
                low, high = start.load(self._type), (start + (lanes - 1) * item).load(self._type)
                order = [2 * lane + (2 * lane >= lanes) for lane in range(lanes)]
                found.set(self.vectors.shuffle(low, order, high))
            else:
                found.set(self.vectors.gather(self._addresses(index, None), self._element))
        return found.get()

    def _write(self, index: Value, stored: Value, count: Value | None) -> None:
        code = self.vectors.code
        if self.argument.access is Access.STRIDED:
            # Backwards, so that the last real lane overwrites those that do not exist.
            for lane, address in reversed(list(enumerate(self._addresses(index, count)))):
                address.store(self.vectors.lane(stored, lane))
            return
        address = self.pointer + index * self.stride
        if count is None:
            address.store(stored)
        elif self.vectors.target.masked_bytes == 1:
            name, mask = f"masked.store.{mangled(self._type)}.p0", self.vectors.first_lanes(count)
            code.intrinsic("void", name, stored, address, code.literal("i32", 1), mask)
        else:  # A piece for each bit of the count. AVX2's masked store is slow on AMD's processors.
            spilled, width = code.allocate(self._type), self.vectors.lanes
            spilled.store(stored)
            while width := width // 2:
                with code.when((count & width) > 0):
                    offset = (count & -2 * width) * self.stride
                    (address + offset).store((spilled + offset).load(vector(width, self._element)))

    def _widened(self, stored: Value) -> Value:
        """In the compute type, or as a condition if it is a mask."""
        vectors, dtype = self.vectors, self.argument.dtype
        singles = vector(vectors.lanes, "float")
        if dtype == "bool":
            return vectors.code.compare("icmp ne", stored, 0)
        if "int" in dtype:
            return stored.cast("uitofp" if dtype.startswith("u") else "sitofp", vectors.floats)
        if dtype == "float16":
            stored = stored.cast("bitcast", vector(vectors.lanes, "half")).cast("fpext", singles)
        elif dtype == "bfloat16":
            bits = vectors.code.binary("shl", stored.cast("zext", vector(vectors.lanes, "i32")), 16)
            stored = bits.cast("bitcast", singles)
        return stored.cast("fptrunc" if dtype == "float64" else "fpext", vectors.floats)

    def _narrowed(self, value: Value) -> Value:
        vectors, code = self.vectors, self.vectors.code
        match self.argument.dtype:
            case "float16":
                return value.cast("fptrunc", vector(vectors.lanes, "half")).cast("bitcast", self._type)
            case "bfloat16":
                bits = vectors.bits(value)
                to_even = bits + 0x7FFF + (code.binary("lshr", bits, 16) & 1)
                # Rounding could carry a NaN's payload into the sign. All ones is a NaN too.
                nan = code.compare("fcmp uno", value, value).cast("sext", vectors.integers)
                return code.binary("lshr", to_even | nan, 16).cast("trunc", self._type)
        return value


def prefetch_line(address: Value, level: int = 1) -> None:
    """A hint to bring it into this level of the cache. It cannot fault, wherever it points."""
    read, locality, data = (address.code.literal("i32", flag) for flag in (0, 4 - level, 1))
    address.code.intrinsic("void", "prefetch.p0", address, read, locality, data)


def pairs_up(signature: Signature) -> bool:
    """Whether to take two vectors as the even and the odd elements of one load, which needs no shuffle.

    Every array must then be dense bfloat16. Its NaNs have no low bits that rounding could carry
    into the sign, and a parameter's NaN is replaced by one that has none.
    """
    arrays = {argument for argument in signature.arguments if argument.access is not Access.UNIFORM}
    masks = any(argument.dtype == "bool" for argument in signature.arguments)
    return (
        arrays == {Argument("bfloat16", Access.DENSE)}
        and signature.sweep not in (Sweep.ACROSS_ROWS, Sweep.WHOLE_ROWS)
        and signature.interleaved == 1
        and not masks
    )


def open_streams(vectors: Vectors, signature: Signature, pointers: Value, strides: Value) -> list[Stream]:
    """The kernel's arrays, with `strides` the distances between lanes."""
    return [
        Stream(
            vectors,
            argument,
            pointers.word(i).load("ptr"),
            ITEM_BYTES[argument.dtype] if argument.access is Access.DENSE else strides.word(i).load(),
            pairs_up(signature),
        )
        for i, argument in enumerate(signature.arguments)
    ]
