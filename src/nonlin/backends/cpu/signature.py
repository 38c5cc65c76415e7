"""What a kernel is compiled for, and how every kernel is called.

    kernel(pointers, rows, columns, row_strides, column_strides)

It works on one tile of `rows` by `columns`. Each of the three tables has an entry in bytes for every
array: those of the graph's leaves, and then those of its outputs.
"""

import enum
from typing import NamedTuple

from nonlin.backends.work import Argument
from nonlin.graph.extent import Extent
from nonlin.graph.nodes import Node
from nonlin.graph.precision import Precision

ARGUMENTS = ("ptr", "i64", "i64", "ptr", "ptr")

SCRATCH_BYTES = 32 * 1024  # On the stack, and about the size of the first-level cache.
FEW_COLUMNS = 100  # Below this, a cheap elementwise kernel spends its time on the ends of rows.
SHORT_ROW = 12  # Below this, the lanes are better spent on different rows.


class Sweep(enum.Enum):
    """What the lanes of a vector are."""

    ELEMENTS = enum.auto()  # An elementwise kernel.
    FEW_ELEMENTS = enum.auto()  # The same, for many rows of one to a few vectors.
    ALONG_ROWS = enum.auto()  # Neighbours in one row.
    ACROSS_ROWS = enum.auto()  # The same column of neighbouring rows.
    WHOLE_ROWS = enum.auto()  # The same, for rows of a fixed length, whose columns all stay in registers.


class Stash(enum.Enum):
    """Where a row-wise kernel keeps its costliest value from one pass over a row to the next."""

    STACK = enum.auto()
    OUTPUT = enum.auto()
    NOWHERE = enum.auto()


class Signature(NamedTuple):
    leaves: tuple[Node, ...]
    outputs: tuple[Node, ...]
    arguments: tuple[Argument, ...]
    precision: Precision
    sweep: Sweep = Sweep.ELEMENTS
    stash: Stash = Stash.NOWHERE
    # For each array of a row-wise kernel. An output with one value for each column is summed over the rows.
    extents: tuple[Extent, ...] = ()
    # With the lanes along rows: how many rows take turns in memory, as the columns of a narrow matrix do.
    interleaved: int = 1
    row_length: int = 0  # For whole rows.
