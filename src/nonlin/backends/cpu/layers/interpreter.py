"""The kernel that runs one tile of a script, which is a list of calls to other kernels.

So a new network needs no new machine code. A tile is a run of rows, which it goes through in *blocks*.
The calls for one shape of block are a *part*. Parts do not depend on the number of rows, so a new batch
size needs only a new `Header`. A part is an array of words: its length, and then records of two kinds.

    a call:  the kernel, the numbers of arrays and of moves, the rows and the columns, and whether each of
             those two is ragged;
             for each array, the position of its pointer and an offset;
             for each *move*, an array, a counter, and how far that array moves with that counter;
             the row strides and the column strides (see `signature.py`)
    the end of a loop:  REPEAT, its counter's number, its number of turns, the words back to its start
"""

import itertools
from typing import NamedTuple

from nonlin.backends.cpu import jit
from nonlin.backends.cpu.driver import MOST_OPERANDS
from nonlin.backends.cpu.ir import Value
from nonlin.backends.cpu.layers import workspace
from nonlin.backends.cpu.layers.matrix import COUNTERS, Counter
from nonlin.backends.cpu.signature import ARGUMENTS
from nonlin.backends.cpu.targets import Target

# The positions of the kernel's pointers. A kernel gets nothing but pointers, so the tile's number comes as
# one that moves by a byte for each tile. A fixed address, or a plain number, is an offset from NULL.
HEADER, TILE, NULL, WORKSPACE, FIRST_ARRAY = range(5)
REPEAT = 0
_CALL_WORDS, _REPEAT_WORDS = 7, 4

# Whether a tile has the last units, whether a block is its tile's first, and whether it is short of rows.
BLOCK_CASES = tuple(itertools.product((False, True), repeat=3))


class Header(NamedTuple):
    """How one call's rows and units are cut up.

    In memory, these words are followed by the address of the part for each of the `BLOCK_CASES`.
    """

    rows: int
    tile_rows: int
    block_rows: int
    lanes: int  # A block is padded to a multiple of this many rows.
    unit_tiles: int = 1  # Among how many tiles a wide layer's units are shared.
    tile_units: int = 0  # The units in each of those but the last.


@jit.once
def interpreter(target: Target) -> int:
    """The kernel's address."""
    code = jit.new_function("script", "void", *ARGUMENTS)
    bases, counters = code.arguments[0], code.allocate(f"[{COUNTERS} x i64]")
    header, tile = bases.word(HEADER).load("ptr"), bases.word(TILE).load()
    fields = len(Header._fields)
    rows, tile_rows, block_rows, lanes, unit_tiles, tile_units = (
        header.word(i).load() for i in range(fields)
    )
    row_tile, unit_tile = tile // unit_tiles, tile % unit_tiles
    starts = {Counter.TILE.value: row_tile, Counter.UNIT.value: unit_tile * tile_units}
    for number in range(COUNTERS):
        counters.word(number).store(starts.get(number, 0))

    with workspace.claimed(code) as scratch:
        bases.word(WORKSPACE).store(scratch)
        first = row_tile * tile_rows
        with code.loop(first, code.smaller(first + tile_rows, rows), block_rows) as row:
            length = code.smaller(rows - row, block_rows)
            counters.word(Counter.ROW.value).store(row)
            counters.word(Counter.PADDING.value).store((length * -1) & (lanes - 1))
            case = code.integer(0)
            for flag in unit_tile.equals(unit_tiles - 1), row.equals(first), length < block_rows:
                case = case * 2 + flag.cast("zext", "i64")
            _run_part(header.word(case + fields).load("ptr"), bases, counters)
    return jit.compile_function(code, target)


def _run_part(part: Value, bases: Value, counters: Value) -> None:
    code = part.code
    record, end = code.variable(part.word(1)), part.word(part.load())
    with code.repeat(lambda: ~record.get().equals(end)):
        at = record.get()
        for is_call in code.either(~at.load().equals(REPEAT)):
            record.set(_call(at, bases, counters) if is_call else _repeat(at, counters))


def _call(record: Value, bases: Value, counters: Value) -> Value:
    """Run one kernel, and give the next record."""
    code, count, move_count = record.code, record.word(1).load(), record.word(2).load()
    pointers, places = code.allocate(f"[{MOST_OPERANDS} x ptr]"), record.word(_CALL_WORDS)
    with code.loop(0, count, turns=5) as index:
        place = places.word(index * 2)
        pointers.word(index).store(bases.word(place.load()).load() + place.word(1).load())
    moves = places.word(count * 2)
    with code.loop(0, move_count, turns=1) as index:
        array, counter, step = (moves.word(index * 3 + i).load() for i in range(3))
        pointers.word(array).store(pointers.word(array).load() + counters.word(counter).load() * step)
    strides, padding = moves.word(move_count * 3), counters.word(Counter.PADDING.value).load()
    sizes = [record.word(i).load() - record.word(i + 2).load() * padding for i in (3, 4)]
    code.call("void", record.load("ptr"), pointers, *sizes, strides, strides.word(count))
    return strides.word(count * 2)


def _repeat(record: Value, counters: Value) -> Value:
    """End one turn of a loop, and give the next record."""
    code, counter = record.code, counters.word(record.word(1).load())
    turn = counter.load() + 1
    again = turn < record.word(2).load()
    counter.store(code.select(again, turn, 0))
    return record.word(code.select(again, record.word(3).load() * -1, _REPEAT_WORDS))
