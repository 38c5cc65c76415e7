"""How a block of rows lies in the workspace and on the tape. Every matrix here has shape (units, rows).

Usually the rows are in the lanes, so that weights can be read one at a time from where they lie, and one
layer's result is laid out as the next one's input. With only a few rows, the units are in the lanes.
"""

from collections.abc import Sequence

from nonlin.backends.cpu.layers import outer_product, steps
from nonlin.backends.cpu.layers.matrix import Matrix, Span
from nonlin.backends.cpu.layers.script import Script
from nonlin.backends.cpu.layers.task import LayerMatrices
from nonlin.backends.layouts import ITEM_BYTES

_BLOCK_BYTES = 256  # Of one unit's values, in a block that goes through several layers or onto the tape.


def rounded_up(size: int, step: int) -> int:
    return -(-size // step) * step


def block_rows(script: Script, rows: int, row_bytes: int = _BLOCK_BYTES) -> int:
    """The rows in each block, if a unit's values for a block take at most so many bytes.

    They are evened out, so that the last block is not nearly empty.
    """
    vectors, most = -(-rows // script.lanes), row_bytes * 8 // script.target.vector_bits
    each = -(-vectors // -(-vectors // most))
    panel = outer_product.widest(script.target)
    return (rounded_up(each, panel) if each > panel else each) * script.lanes


class Block:
    def __init__(self, script: Script, rows: int, few: bool) -> None:
        self.script, self.rows, self.few = script, rows, few
        self.columns = rows if few else rounded_up(rows, script.lanes)  # The rows with their padding.

    def _strides(self, units: int, dtype: str) -> tuple[int, int]:
        item, lanes = ITEM_BYTES[dtype], self.script.lanes
        if self.few:
            return item, rounded_up(units, lanes) * item
        # With a long stride that is a power of two, a panel would use few of the cache's sets.
        is_wide = self.columns * item > _BLOCK_BYTES
        return ((self.columns // lanes | 1) * lanes if is_wide else self.columns) * item, item

    def scratch(self, name: str, units: int, dtype: str | None = None) -> Matrix:
        dtype = dtype or self.script.precision.name
        return self.script.scratch(name, dtype, (units, self.columns), self._strides(units, dtype))

    def unpadded(self, matrix: Matrix) -> Matrix:
        return matrix.shaped(matrix.shape[0], self.rows)

    def spread(self, column: Matrix) -> Matrix:
        """A bias or a parameter, the same for every row."""
        return column.shaped(column.shape[0], self.columns)

    def load(self, name: str, source: Matrix) -> Matrix:
        """A copy in the workspace. Its padding is cleared, since stale numbers can slow arithmetic down."""
        loaded = self.scratch(name, source.shape[0])
        if self.columns > self.rows:
            last = loaded.columns(Span(self.columns - self.script.lanes, self.script.lanes))
            steps.copy(self.script, steps.constant(self.script, False, last.shape), last)
        steps.copy(self.script, source, self.unpadded(loaded))
        return loaded

    def on_tape(self, tape: int, layers: Sequence[LayerMatrices], *spans: Span) -> list[list[Matrix]]:
        """Each layer's sums, for the block that starts at the total of the spans' starts."""
        dtype, found = self.script.precision.name, []
        start = Matrix(tape, dtype, (0, 0), (0, 0))
        for span in spans:
            start = start.moved(span, tape_width(self.script, layers, self.few) * start.item)
        for units, count in _kept(self.script, layers, self.few):
            sums = []
            for _ in range(count):
                sums.append(start._replace(strides=self._strides(units, dtype)))
                start = start.moved(Span(units * self.columns, 0), start.item)
            found.append(sums)
        return [
            [matrix.shaped(layer.units, self.columns) for matrix in sums]
            for layer, sums in zip(layers, found, strict=True)
        ]


def _kept(script: Script, layers: Sequence[LayerMatrices], few: bool) -> list[tuple[int, int]]:
    """For each layer, its units with any padding, and its sums on the tape: none if last and linear."""
    return [
        (
            rounded_up(layer.units, script.lanes) if few else layer.units,
            0 if layer is layers[-1] and layer.layer.is_linear else len(layer.weights),
        )
        for layer in layers
    ]


def tape_width(script: Script, layers: Sequence[LayerMatrices], few: bool) -> int:
    """The numbers on the tape for each row."""
    return sum(units * count for units, count in _kept(script, layers, few))
