"""What a kernel is generated for. It holds no size, stride or parameter value: those are arguments."""

from typing import NamedTuple

from nonlin.backends.work import Access, Argument
from nonlin.graph.nodes import Node
from nonlin.graph.precision import Precision

NUMBER = "number"  # The dtype of an operand that is passed by value.

# Triton moves 16 bytes at once only where it can prove them aligned. So where sizes and strides
# allow it, they are passed in groups of this many elements, and the kernel multiplies them back.
GROUP = 8


class Rows(NamedTuple):
    """How a kernel with reductions covers its rows."""

    reduced: tuple[bool, ...]  # For each output: one value for each row?
    across: bool  # Whether the lane axis is the last of those that count rows, rather than the row itself.
    looped: bool  # Whether a row is longer than a tile, and so is read once for each round of reductions.
    pieces: bool  # Whether each tile of a row gives its own partial sum.


class Signature(NamedTuple):
    leaves: tuple[Node, ...]
    outputs: tuple[Node, ...]
    arguments: tuple[Argument, ...]  # For the leaves, then the outputs.
    precision: Precision
    rank: int  # With `rows`, the last axis is the row.
    grouped: bool
    rows: Rows | None = None

    @property
    def lane(self) -> int:
        return self.rank - 2 if self.rows and self.rows.across else self.rank - 1

    def is_reduced(self, index: int) -> bool:
        return bool(self.rows and index >= len(self.leaves) and self.rows.reduced[index - len(self.leaves)])


class Integer(NamedTuple):
    """An argument: a size (no operand), an operand's stride, or its start (no axis)."""

    operand: int | None
    axis: int | None
    grouped: bool

    @property
    def name(self) -> str:
        if self.operand is None:
            return f"size{self.axis}"
        return f"start{self.operand}" if self.axis is None else f"stride{self.operand}_{self.axis}"


def integers(signature: Signature) -> list[Integer]:
    """A kernel's integer arguments, in order."""
    lane, axes = signature.lane, range(signature.rank)
    flat = signature.rank == 1  # Its whole tiles need no mask, and so are aligned at any size.
    found = [Integer(None, axis, signature.grouped and axis == lane and not flat) for axis in axes]
    for index, argument in enumerate(signature.arguments):
        if argument.dtype == NUMBER:
            continue
        grouped = signature.grouped and argument.access is Access.DENSE
        passed = [axis for axis in axes if axis != lane or argument.access is Access.STRIDED]
        found += [Integer(index, axis, grouped) for axis in passed]
        found += [Integer(index, None, grouped)] * argument.shifted
    return found
