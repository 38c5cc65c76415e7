"""Writes a script: the kernel calls that each tile of a job makes. `interpreter.py` has the format."""

import array
import itertools
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from nonlin.backends.cpu.driver import job_words
from nonlin.backends.cpu.kernels import Kernel
from nonlin.backends.cpu.layers import interpreter
from nonlin.backends.cpu.layers.matrix import COUNTERS, Matrix, Span
from nonlin.backends.cpu.layers.workspace import SLOT_BYTES
from nonlin.backends.cpu.scheduling import Schedule
from nonlin.backends.cpu.targets import Target
from nonlin.backends.layouts import Layout
from nonlin.backends.planner import NO_ARRAY, Plan, Source
from nonlin.graph.precision import Precision

_CACHE_LINE = 64

Cut: TypeAlias = tuple[int, int]  # A length, and that of the pieces that it is cut into.


def _pieces(cut: Cut, counter: int, first_apart: bool = False) -> Iterator[tuple[Span, int]]:
    """Runs of equally long pieces, each with its number of turns."""
    size, step = cut
    start = 0
    for turns in (min(size // step, 1), max(size // step - 1, 0)) if first_apart else (size // step,):
        if turns:
            steps = tuple([step * (number == counter and turns > 1) for number in range(COUNTERS)])
            yield Span(start, step, steps), turns
            start += turns * step
    if start < size:
        yield Span(start, size - start), 1


class Script:
    """The body of a `for` over `tiles` or `loop` is written once for each length that its pieces have."""

    def __init__(self, target: Target, precision: Precision) -> None:
        self.target, self.precision = target, precision
        self.lanes = target.vector_bits // precision.bits
        self._words: list[int] = []
        self._kernels: list[Kernel] = []
        self._tiles, self._counters = 0, 2
        self._sizes: dict[str, int] = {}  # Of each part of the workspace, in bytes.
        self._in_workspace: list[tuple[int, str]] = []  # The words that are offsets into those parts.

    def tiles(self, outer: Cut, inner: Cut) -> Iterator[tuple[Span, Span]]:
        """A double loop whose turns threads share."""
        for (first, across), (second, down) in itertools.product(_pieces(outer, 0), _pieces(inner, 1)):
            start = len(self._words)
            self._words += [across * down, down, 0]
            yield first, second
            self._words[start + 2] = len(self._words) - start
            self._tiles += across * down

    def loop(self, cut: Cut, first_apart: bool = False) -> Iterator[Span]:
        """With `first_apart`, the first piece comes alone, so that it can start what the others add to."""
        counter = self._counters
        self._counters += 1
        for span, turns in _pieces(cut, counter, first_apart):
            start = len(self._words)
            yield span
            if turns > 1:
                self._words += [interpreter.REPEAT, counter, turns, len(self._words) - start]
        self._counters -= 1

    def scratch(self, name: str, dtype: str, shape: tuple[int, int], strides: tuple[int, int]) -> Matrix:
        """A matrix in the workspace. Those with one name share their memory."""
        size = max(length * stride for length, stride in zip(shape, strides, strict=True))
        self._sizes[name] = max(self._sizes.get(name, 0), -(-size // _CACHE_LINE) * _CACHE_LINE)
        return Matrix(name, dtype, shape, strides)

    def call(
        self,
        kernel: Kernel,
        matrices: Sequence[Matrix],
        shape: tuple[int, int],
        row_strides: Sequence[int],
        column_strides: Sequence[int],
    ) -> None:
        self._kernels.append(kernel)
        words = self._words
        words += [kernel.code.address, len(matrices), *shape]
        for matrix in matrices:
            if isinstance(matrix.array, str):
                self._in_workspace.append((len(words) + 1, matrix.array))
                base = interpreter.WORKSPACE
            else:
                base = interpreter.NULL if matrix.array is None else interpreter.FIRST_ARRAY + matrix.array
            words += [base, matrix.offset, *matrix.steps]
        words += [*row_strides, *column_strides]

    def plan(self, operands: int, buffers: list[Layout], tiles_per_thread: int) -> Plan[Schedule] | None:
        """The finished script as a job, or None if it does not fit in the workspace."""
        if sum(self._sizes.values()) > SLOT_BYTES:
            return None
        starts = dict(zip(self._sizes, itertools.accumulate(self._sizes.values(), initial=0), strict=False))
        words = array.array("q", self._words)
        for position, name in self._in_workspace:
            words[position] += starts[name]
        sources = [Source(NO_ARRAY)] * interpreter.FIRST_ARRAY + [
            *map(Source, range(operands + len(buffers)))
        ]
        sources[interpreter.SCRIPT] = Source(NO_ARRAY, words.buffer_info()[0])
        still = [0] * len(sources)
        counting = [int(index == interpreter.TILE) for index in range(len(sources))]
        job = job_words(
            interpreter.interpreter(self.target),
            [source.offset for source in sources],
            [(1, still, 1, still), (self._tiles, still, 1, counting)],
            tiles_per_thread,
        )
        schedule = Schedule(
            (words, self._kernels), array.array("q", job).tobytes(), self._tiles, {}, tiles_per_thread
        )
        return Plan(schedule, self.precision, 0, sources, buffers, {})
