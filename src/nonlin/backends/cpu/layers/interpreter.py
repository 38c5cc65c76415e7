"""The kernel that runs one tile of a script, which is a list of calls to other kernels.

So a new network, or a new batch size, needs no new machine code. A script is an array of words, in *parts*.
Each part serves the tiles of one shape:

    tiles, tiles along the second axis, length in words, then records

and a record is one of:

    kernel, arrays, rows, columns, then for each array: its pointer's position, an offset and a step for
        each counter, then the row strides and the column strides (see `signature.py`)
    REPEAT, a counter's number, its number of turns, how many words back the loop's body starts
"""

from nonlin.backends.cpu import jit
from nonlin.backends.cpu.driver import MOST_OPERANDS
from nonlin.backends.cpu.ir import Value
from nonlin.backends.cpu.layers import workspace
from nonlin.backends.cpu.layers.matrix import COUNTERS
from nonlin.backends.cpu.signature import ARGUMENTS
from nonlin.backends.cpu.targets import Target

# The kernel's first pointers. The tile's number comes as a pointer that moves by one byte for each tile.
SCRIPT, TILE, NULL, WORKSPACE, FIRST_ARRAY = range(5)
REPEAT = 0
PART_HEADER, RECORD_HEADER, POINTER_WORDS = 3, 4, 2 + COUNTERS


@jit.once
def interpreter(target: Target) -> int:
    """The kernel's address."""
    code = jit.new_function("script", "void", *ARGUMENTS)
    bases = code.arguments[0]
    part, tile = code.variable(bases.word(SCRIPT).load("ptr")), code.variable(bases.word(TILE).load())
    with code.repeat(lambda: tile.get() >= part.get().load()):
        tile.set(tile.get() - part.get().load())
        part.set(part.get().word(part.get().word(2).load()))
    counters, inner = code.allocate(f"[{COUNTERS} x i64]"), part.get().word(1).load()
    starts = [tile.get() // inner, tile.get() % inner] + [code.integer(0)] * (COUNTERS - 2)
    for number, value in enumerate(starts):
        counters.word(number).store(value)

    with workspace.claimed(code) as scratch:
        bases.word(WORKSPACE).store(scratch)
        record, end = code.variable(part.get().word(PART_HEADER)), part.get().word(part.get().word(2).load())
        with code.repeat(lambda: ~record.get().equals(end)):
            at = record.get()
            for is_call in code.either(~at.load().equals(REPEAT)):
                record.set(_call(at, bases, counters) if is_call else _repeat(at, counters))
    return jit.compile_function(code, target)


def _call(record: Value, bases: Value, counters: Value) -> Value:
    """Run one kernel, and give the next record."""
    code, count = record.code, record.word(1).load()
    pointers = code.allocate(f"[{MOST_OPERANDS} x ptr]")
    turns = [counters.word(number).load() for number in range(COUNTERS)]
    with code.loop(0, count) as index:
        words = record.word(index * POINTER_WORDS + RECORD_HEADER)
        address = bases.word(words.load()).load() + words.word(1).load()
        for number, turn in enumerate(turns):
            address += turn * words.word(2 + number).load()
        pointers.word(index).store(address)
    strides = record.word(count * POINTER_WORDS + RECORD_HEADER)
    rows, columns = record.word(2).load(), record.word(3).load()
    code.call("void", record.load("ptr"), pointers, rows, columns, strides, strides.word(count))
    return strides.word(count * 2)


def _repeat(record: Value, counters: Value) -> Value:
    """End one turn of a loop, and give the next record."""
    code, counter = record.code, counters.word(record.word(1).load())
    turn = counter.load() + 1
    again = turn < record.word(2).load()
    counter.store(code.select(again, turn, 0))
    return record.word(code.select(again, record.word(3).load() * -1, RECORD_HEADER))
