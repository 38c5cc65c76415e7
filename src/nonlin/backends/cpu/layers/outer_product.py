"""A matrix product as a sum of outer products: an element of a, in every lane, times a row of b.

So a is read where it lies, whatever its strides. A tile of c stays in registers for the whole depth, and each
of its sums is added up in order.
"""

import enum
import functools
from dataclasses import dataclass
from typing import NamedTuple

from nonlin.backends.cpu.ir import Function, Integer, Value
from nonlin.backends.cpu.layers.product import Product, ProductArguments, stream
from nonlin.backends.cpu.memory import prefetch_line
from nonlin.backends.cpu.targets import Target
from nonlin.backends.work import Access, Argument

_TALLEST = 8  # Each row of a tile takes a general register for its pointer.
MOST_DEPTH = 384  # A longer sum would be less accurate than a matrix library's, and must come in pieces.


def widest(target: Target) -> int:
    """The vectors in one row of a full tile. Six rows of them take three quarters of the registers."""
    return target.registers // 8


class Staging(enum.Enum):
    """Whether a *strip*, the rows of a that one row of tiles reads, is first put on the stack, and how."""

    NONE = enum.auto()
    BY_ROW = enum.auto()  # For 16 bits, so that whole vectors are widened, and only once.
    BY_COLUMN = enum.auto()  # Columns with a round stride would evict each other from the first-level cache.


class _Strip(NamedTuple):
    element: Argument
    rows: list[Value]  # Their addresses.
    across: Integer


@dataclass(frozen=True)
class OuterProduct(Product):
    """c's columns go in *panels* of `width` vectors.

    Only a product of one panel may be `partial`, which says that its last vector is not full.
    """

    width: int
    partial: bool
    # If set, a is too large to be in the cache, and what lies this many rows further down is fetched early.
    rows_ahead: int
    staging: Staging
    # Whether `start` is a running total. If so it is added last, which spares the terms its rounding.
    accumulates: bool
    streams_b: bool  # Whether b comes from main memory. If so, the next call's rows are fetched early.

    def emit(self, code: Function, target: Target) -> None:
        at = ProductArguments(code, target, self)
        tallest = min((target.registers - self.width - 1) // self.width, _TALLEST)
        numbers = 0 if self.staging is Staging.NONE else _TALLEST * MOST_DEPTH
        row, stack = code.variable(0), code.allocate(f"[{numbers} x {at.vectors.scalar}]")

        def fits(height: int) -> Value:
            """Eight rows go as four and four, since a tile of two has too few sums to hide their latency."""
            left = at.rows - row.get()
            return (left >= height) & ~left.equals(8 if height == 6 else -1)

        for height in tallest, 4, 2, 1:
            with code.repeat(functools.partial(fits, height)):
                rows = [row.get() + i for i in range(height)]
                strip = self._strip(at, [at.a + own * at.a_down for own in rows], stack)
                with code.loop(0, at.columns, self.width * at.vectors.lanes, turns=4) as column:
                    self._tile(at, strip, rows, column)
                row.set(row.get() + height)

    def _strip(self, at: ProductArguments, rows: list[Value], stack: Value) -> _Strip:
        if self.staging is Staging.NONE:
            return _Strip(self.a, rows, at.a_across)
        code, item, origin = at.code, self.precision.bits // 8, at.code.integer(0)
        dense, staged = self.a._replace(access=Access.DENSE), at.sums._replace(access=Access.UNIFORM)
        if self.staging is Staging.BY_ROW:
            places = [stack + i * MOST_DEPTH * item for i in range(len(rows))]
            with code.loop(0, at.depth, at.vectors.lanes) as index:
                count = code.smaller(at.depth - index, at.vectors.lanes)
                for row, place in zip(rows, places, strict=True):
                    values = stream(at.vectors, dense, row).load(index, count)
                    stream(at.vectors, at.sums, place).store(index, values)
            return _Strip(staged, places, item)
        short = at.vectors.with_lanes(len(rows))
        with code.loop(0, at.depth) as index:
            column = stream(short, dense, rows[0] + index * at.a_across).load(origin)
            stream(short, at.sums, stack + index * (_TALLEST * item)).store(origin, column)
        return _Strip(staged, [stack + i * item for i in range(len(rows))], _TALLEST * item)

    def _tile(self, at: ProductArguments, strip: _Strip, rows: list[Value], column: Value) -> None:
        code, vectors, lanes = at.code, at.vectors, at.vectors.lanes
        places: list[tuple[Value, Value | None]] = [(column + i * lanes, None) for i in range(self.width)]
        if self.partial:
            places[-1] = places[-1][0], at.columns - places[-1][0]

        starts = [
            stream(vectors, self.start, at.start + row * at.start_down, at.start_across) for row in rows
        ]
        sums = [
            [
                code.variable(vectors.constant(0.0) if self.accumulates else start.load(*place))
                for place in places
            ]
            for start in starts
        ]
        ahead = code.variable(at.a + (rows[0] + self.rows_ahead) * at.a_down)
        b_row = code.variable(at.b + column * at.b_pitch)
        with code.loop(0, at.depth, turns=200) as turn:
            b = stream(vectors, self.b, b_row.get(), at.b_across)
            terms = [b.load(code.integer(i * lanes), count) for i, (_, count) in enumerate(places)]
            if self.streams_b:
                b.moved(at.b_down * at.depth).prefetch(code.integer(0), self.width * lanes, level=2)
            if self.rows_ahead:  # One line in each turn, going round the rows of a strip.
                prefetch_line(ahead.get() + (turn & _TALLEST - 1) * at.a_down, level=2)
                ahead.set(ahead.get() + at.a_across)
            offset = turn * strip.across
            for pointer, own in zip(strip.rows, sums, strict=True):
                factor = stream(vectors, strip.element, pointer + offset).load(turn)
                for total, term in zip(own, terms, strict=True):
                    total.set(code.lanewise("fma", factor, term, total.get()))
            b_row.set(b_row.get() + at.b_down)

        for row, own in zip(rows, sums, strict=True):
            c = stream(vectors, at.sums, at.c + row * at.c_down)
            for (index, count), total in zip(places, own, strict=True):
                if self.accumulates:
                    total.set(code.binary("fadd", c.load(index, count), total.get()))
                c.store(index, total.get(), count)
