"""Writes one part of a script: its kernel calls, its loops and its scratch space. See `interpreter.py`."""

import array
import itertools
from collections.abc import Iterator, Sequence

from nonlin.backends.cpu.kernels import Kernel
from nonlin.backends.cpu.layers.interpreter import REPEAT, WORKSPACE
from nonlin.backends.cpu.layers.matrix import Counter, Matrix, Span, moving
from nonlin.backends.cpu.targets import Target
from nonlin.graph.precision import Precision

_CACHE_LINE = 64


def divided_up(size: int, step: int) -> int:
    """The quotient, rounded up."""
    return -(-size // step)


def rounded_up(size: int, step: int) -> int:
    return -(-size // step) * step


def evened(size: int, most: int) -> int:
    """The length of each piece, if `size` is cut evenly into the fewest that are no longer than `most`."""
    return divided_up(size, divided_up(size, most))


class Part:
    def __init__(self, target: Target, precision: Precision) -> None:
        self.target, self.precision = target, precision
        self.lanes, self.item = target.vector_bits // precision.bits, precision.bits // 8
        self.words = array.array("q", [1])  # The first word counts them all.
        self.scratch_bytes = 0
        self._kernels: set[Kernel] = set()  # Held so that their code, which the words point to, is not freed.
        self._counter: int = Counter.LOOP
        self._sizes: dict[int, int] = {}  # Of each piece of the scratch space, by its offset.
        self._free: list[int] = []

    def loop(self, size: int, step: int) -> Iterator[Span]:
        """The body of a `for` over this is written once for each length that the pieces have.

        The first piece comes alone, so that it can start what the others add to.
        """
        counter, turns = self._counter, size // step - 1
        self._counter += 1
        yield Span(0, min(size, step))
        if turns > 0:
            start = len(self.words)
            yield Span(step, step, moving(counter, step))
            self._add([REPEAT, counter, turns, len(self.words) - start])
        if turns >= 0 and size % step:
            yield Span(size - size % step, size % step)
        self._counter -= 1

    def scratch(self, dtype: str, shape: tuple[int, int], strides: tuple[int, int]) -> Matrix:
        """A matrix in the workspace. It takes the smallest free piece that fits, and the latest of those."""
        size = rounded_up(max(shape[0] * strides[0], shape[1] * strides[1]), _CACHE_LINE)
        if fitting := [offset for offset in reversed(self._free) if self._sizes[offset] >= size]:
            self._free.remove(offset := min(fitting, key=self._sizes.__getitem__))
        else:
            # Pieces that started at like addresses would compete for the same few sets of the cache.
            offset, gap = self.scratch_bytes, 3 * _CACHE_LINE if size % 512 == 0 else 0
            self._sizes[offset] = size
            self.scratch_bytes += size + gap
        return Matrix(WORKSPACE, dtype, shape, strides, offset)

    def release(self, matrix: Matrix) -> None:
        """Later calls may overwrite it, if it is in the workspace."""
        if matrix.array == WORKSPACE:
            self._free.append(matrix.offset)

    def call(
        self, kernel: Kernel, matrices: Sequence[Matrix], shape: Sequence[int], ragged: Sequence[bool]
    ) -> None:
        """`ragged` says, for each axis, whether the block's padding is to be taken off its length."""
        self._kernels.add(kernel)
        moves = [(i, *move) for i, a in enumerate(matrices) for move in enumerate(a.steps) if move[1]]
        words = [kernel.code.address, len(matrices), len(moves), *shape, *ragged]
        words += itertools.chain(*[(matrix.array, matrix.offset) for matrix in matrices], *moves)
        self._add(words + [matrix.strides[axis] for axis in (0, 1) for matrix in matrices])

    def _add(self, record: list[int]) -> None:
        self.words.extend(record)
        self.words[0] = len(self.words)
