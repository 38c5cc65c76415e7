"""A matrix product as dot products, with the lanes along the depth. It suits a few rows of input."""

from dataclasses import dataclass

from nonlin.backends.cpu.ir import Function, Integer, Value
from nonlin.backends.cpu.layers.product import Product, ProductArguments, stream
from nonlin.backends.cpu.memory import Stream
from nonlin.backends.cpu.targets import Target
from nonlin.backends.cpu.vectors import Vectors, pairwise
from nonlin.backends.work import Access, Argument

_COLUMNS = 4


def tallest(target: Target) -> int:
    """The most rows in a tile. Each takes a register for a, and one for each of its sums."""
    return (target.registers - 1) // (_COLUMNS + 1)


@dataclass(frozen=True)
class DotProduct(Product):
    """A tile is `height` rows of a by four columns of b. At the edges it repeats its last row or column.

    The four columns are a quarter of b apart. Each is then followed in memory by that of the next tile, and
    four long runs come from main memory twice as fast as short ones do.
    """

    height: int

    def emit(self, code: Function, target: Target) -> None:
        at = ProductArguments(code, target, self)
        width = min(_COLUMNS, at.vectors.lanes)
        narrow = at.vectors.with_lanes(width)
        apart, origin = (at.columns + width - 1) // width, code.integer(0)

        def spaced(argument: Argument, pointer: Value, across: Integer) -> Stream:
            """A tile's places in one row of start or of c."""
            if argument.access is not Access.UNIFORM:
                argument = argument._replace(access=Access.STRIDED)
            return Stream(narrow, argument, pointer + column * across, apart * across)

        with code.loop(0, apart) as column:
            places = [column + apart * i for i in range(width)]
            b = [at.b + code.smaller(place, at.columns - 1) * at.b_across for place in places]
            count = pairwise([(place < at.columns).cast("zext", "i64") for place in places], Value.__add__)
            with code.loop(0, at.rows, self.height, turns=2) as first:
                rows = [code.smaller(first + i, at.rows - 1) for i in range(self.height)]
                sums = self._sums(at, [at.a + row * at.a_down for row in rows], b)
                # Every start is read before any result is stored, since a repeated row would see its own.
                starts = [
                    spaced(self.start, at.start + row * at.start_down, at.start_across).load(origin, count)
                    for row in rows
                ]
                for row, start, own in zip(rows, starts, sums, strict=True):
                    c = spaced(at.sums, at.c + row * at.c_down, self.precision.bits // 8)
                    c.store(origin, code.binary("fadd", _totals(at.vectors, own), start), count)

    def _sums(self, at: ProductArguments, a: list[Value], b: list[Value]) -> list[list[Value]]:
        """For each row of a and column of b, a vector whose lanes add up to their dot product."""
        code, vectors, zero = at.code, at.vectors, at.vectors.constant(0.0)
        rows = [stream(vectors, self.a, pointer) for pointer in a]
        columns = [stream(vectors, self.b, pointer) for pointer in b]
        sums = [[code.variable(zero) for _ in b] for _ in a]

        def add(index: Value, count: Value | None) -> None:
            def present(value: Value) -> Value:
                return value if count is None else code.select(vectors.first_lanes(count), value, zero)

            factors = [present(row.load(index, count)) for row in rows]
            for position, column in enumerate(columns):
                term = present(column.load(index, count))
                for factor, own in zip(factors, sums, strict=True):
                    own[position].set(code.lanewise("fma", factor, term, own[position].get()))

        whole = at.depth & -vectors.lanes
        with code.loop(0, whole, vectors.lanes, turns=100) as index:
            add(index, None)
        with code.when(whole < at.depth):
            add(whole, at.depth - whole)
        return [[total.get() for total in own] for own in sums]


def _totals(vectors: Vectors, sums: list[Value]) -> Value:
    """A short vector with each of these vectors' totals. Each step adds pairs of lanes, a step apart."""
    code, lanes, count, step = vectors.code, range(vectors.lanes), len(sums), 1
    while len(sums) > 1:
        own = [lane + len(lanes) * bool(lane & step) for lane in lanes]
        partners = [lane ^ step for lane in own]
        sums = [
            code.binary("fadd", vectors.shuffle(first, own, second), vectors.shuffle(first, partners, second))
            for first, second in zip(sums[::2], sums[1::2], strict=True)
        ]
        step *= 2
    total, half = sums[0], len(lanes) // 2
    while half >= count:
        lower, upper = (vectors.shuffle(total, range(start, start + half)) for start in (0, half))
        total, half = code.binary("fadd", lower, upper), half // 2
    return total
