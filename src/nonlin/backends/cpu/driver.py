"""Runs a kernel over the tiles of a job, in generated code, so that threads never need Python.

A job is an array of words:

    kernel, operands, axes, the fewest tiles that are worth a thread, then a pointer for each operand,
    then for each axis, outermost first: its size, a tile's size, each operand's stride, and
    each operand's distance from one tile to the next.

The last two axes are the kernel's rows and columns. Along the others a tile's size is 1.
"""

from collections.abc import Sequence
from typing import TypeVar

from nonlin.backends.cpu import jit
from nonlin.backends.cpu.ir import Integer, Value
from nonlin.backends.cpu.targets import Target

HEADER = 4
_I = TypeVar("_I", bound=Integer)

MOST_OPERANDS = 256  # Of a kernel.
MOST_ARRAYS = 4096  # Of a job. A script passes only a few of them to each of its kernels.
TILES_PER_THREAD = 3  # Of the usual size. With less work than this, a thread costs more than it gives.


def job_words(
    kernel: _I,
    pointers: Sequence[_I],
    axes: Sequence[tuple[_I, Sequence[_I], _I, Sequence[_I]]],
    tiles_per_thread: int = TILES_PER_THREAD,
) -> list[_I | int]:
    """Each axis is given as a `work.Axis` has it."""
    words: list[_I | int] = [kernel, len(pointers), len(axes), tiles_per_thread, *pointers]
    for size, strides, tile, tile_strides in axes:
        words += [size, tile, *strides, *tile_strides]
    return words


class Job:
    """Reads a job from generated code."""

    def __init__(self, words: Value) -> None:
        self.code = words.code
        self.kernel, self.operands, self.axes = words.load("ptr"), words.word(1).load(), words.word(2).load()
        self.tiles_per_thread, self.pointers = words.word(3).load(), words.word(HEADER)

    def axis(self, from_last: Integer) -> tuple[Value, Value, Value]:
        """An axis's size, its tile's size, and the address of its strides, which its tile strides follow."""
        start = self.pointers.word(self.operands + (self.axes - 1 - from_last) * (self.operands * 2 + 2))
        return start.load(), start.word(1).load(), start.word(2)

    def tiles(self) -> Value:
        total = self.code.variable(1)
        with self.code.loop(0, self.axes) as index:
            size, tile, _ = self.axis(index)
            total.set(total.get() * ((size + tile - 1) // tile))
        return total.get()


@jit.once
def tile_runner(target: Target) -> int:
    """The address of run(begin, end, job), which runs that range of the job's tiles."""
    code = jit.new_function("tiles", "void", "i64", "i64", "ptr")
    begin, end, words = code.arguments
    job = Job(words)
    pointers = code.emit("ptr", f"alloca ptr, {job.operands}")
    columns, rows = code.variable(0), code.variable(0)
    tile_number = code.variable(begin)
    with code.repeat(lambda: tile_number.get() < end):
        with code.loop(0, job.operands) as operand:
            pointers.word(operand).store(job.pointers.word(operand).load())
        rest = code.variable(tile_number.get())
        with code.loop(0, job.axes) as index:
            size, tile, strides = job.axis(index)
            tiles = (size + tile - 1) // tile
            position = rest.get() % tiles
            rest.set(rest.get() // tiles)
            with code.loop(0, job.operands) as operand:
                pointer = pointers.word(operand)
                pointer.store(pointer.load() + position * strides.word(job.operands + operand).load())
            extent = code.smaller(size - position * tile, tile)
            columns.set(code.select(index.equals(0), extent, columns.get()))
            rows.set(code.select(index.equals(1), extent, rows.get()))
        code.call("void", job.kernel, pointers, rows.get(), columns.get(), job.axis(1)[2], job.axis(0)[2])
        tile_number.set(tile_number.get() + 1)
    return jit.compile_function(code, target)
