"""How a block of rows lies in the workspace, and the products and totals on it. Shapes are (units, rows).

Usually the rows are in the lanes, so that weights can be read one at a time from where they lie, and one
layer's result is laid out as the next one's input. With only a few rows, the units are in the lanes.
"""

from nonlin.backends.cpu.layers import calls, outer_product
from nonlin.backends.cpu.layers.matrix import Counter, Matrix, Span, moving
from nonlin.backends.cpu.layers.outer_product import MOST_DEPTH
from nonlin.backends.cpu.layers.part import Part, divided_up, rounded_up
from nonlin.backends.cpu.layers.rules import BLOCK_BYTES
from nonlin.backends.layouts import ITEM_BYTES

_THIN = 4  # A matrix with no more rows or columns than this is quickest to compute as dot products.
_FEWEST_DOT_INPUTS = 64  # With fewer, even a thin layer is not worth dot products.
_INPUT_BYTES = 400 << 10  # With few rows, so much of x is brought into the workspace at a time.


class Block:
    def __init__(self, part: Part, columns: int, has_few_rows: bool, is_padded: bool) -> None:
        """`columns` counts the rows with their padding."""
        self.part, self.columns = part, columns
        self.has_few_rows, self.is_padded = has_few_rows, is_padded
        self.rows = Span(0, columns, moving(Counter.ROW))

    def strides(self, units: int, dtype: str) -> tuple[int, int]:
        item, lanes = ITEM_BYTES[dtype], self.part.lanes
        if self.has_few_rows:
            return item, rounded_up(units, lanes) * item
        # With a long stride that is a power of two, a panel would use few of the cache's sets.
        is_wide = self.columns * item > BLOCK_BYTES
        return ((self.columns // lanes | 1) * lanes if is_wide else self.columns) * item, item

    def scratch(self, units: int, dtype: str | None = None) -> Matrix:
        dtype = dtype or self.part.precision.name
        return self.part.scratch(dtype, (units, self.columns), self.strides(units, dtype))

    def unpadded(self, matrix: Matrix) -> Matrix:
        """The same view, marked so that a kernel stops at the block's last real row."""
        return matrix._replace(ragged=(False, not self.has_few_rows))

    def of(self, batch: Matrix) -> Matrix:
        """This block's rows of a whole batch."""
        return self.unpadded(batch.columns(self.rows))

    def load(self, source: Matrix, into: Matrix) -> Matrix:
        self._clear_padding(into)
        calls.copy(self.part, source, into)
        return into

    def _clear_padding(self, matrix: Matrix) -> None:
        """Stale numbers in the padding could slow the arithmetic down."""
        if self.is_padded:
            last = matrix.columns(Span(matrix.shape[1] - self.part.lanes, self.part.lanes))
            calls.copy(self.part, self.zeros(last), last)

    def zeros(self, like: Matrix) -> Matrix:
        return calls.constant(self.part, 0, like.shape)

    def round(self, matrix: Matrix, dtype: str) -> None:
        """Leave only the digits that this dtype has."""
        narrow = self.scratch(matrix.shape[0], dtype)
        calls.copy(self.part, matrix, narrow)
        calls.copy(self.part, narrow, matrix)
        self.part.release(narrow)

    def multiply(self, weight: Matrix, batch: Matrix, start: Matrix, sums: Matrix, is_loaded: bool) -> None:
        """sums = start + weight @ batch. A batch from outside is brought in a few of its inputs at a time."""
        part, inputs = self.part, batch.shape[0]
        is_thin = not weight.steps[Counter.UNIT] and sums.shape[0] <= _THIN and inputs >= _FEWEST_DOT_INPUTS
        lie_along_inputs = weight.is_dense(1) and batch.is_dense(0) and not batch.is_dense(1)
        if is_loaded or (self.has_few_rows and batch.is_dense(0) and batch.dtype == sums.dtype):
            calls.multiply(part, weight, batch, start, sums)
        elif (
            is_thin and lie_along_inputs and not self.has_few_rows
        ):  # Dot products read the batch where it lies.
            self._clear_padding(sums)
            calls.multiply(part, weight, batch, start, sums)
        else:
            most = _INPUT_BYTES // part.item // self.columns // 16 * 16 if self.has_few_rows else MOST_DEPTH
            for depth, so_far, total in calls.pieces(part, inputs, most, start, sums):
                loaded, pitch = self._packed(batch.rows(depth))
                calls.multiply(part, weight.columns(depth), loaded, so_far, total, pitch)
                part.release(loaded)

    def _packed(self, source: Matrix) -> tuple[Matrix, int | None]:
        """A copy in which each panel is contiguous, so that a product reads it in order, and its pitch."""
        part, depth = self.part, source.shape[0]
        if self.has_few_rows:
            return self.load(source, self.scratch(depth)), None
        panel = min(outer_product.widest(part.target) * part.lanes, self.columns)
        packed = part.scratch(
            part.precision.name,
            (depth * divided_up(self.columns, panel), panel),
            (panel * part.item, part.item),
        )._replace(shape=source.shape)

        def own(span: Span) -> Matrix:
            return packed.moved(span, depth * part.item).columns(Span(0, span.length))

        before = (self.columns - 1) // panel * panel
        for span in part.loop(before, panel) if before else ():
            calls.copy(part, source.columns(span), own(span))
        last = Span(before, self.columns - before)
        self.load(source.columns(last), own(last))
        return packed, depth * part.item

    def add_rows(self, terms: Matrix, start: Matrix, total: Matrix) -> None:
        """total = start + the sum of the block's rows. A total that is one number takes all the units too."""
        if total.shape[0] < terms.shape[0]:
            each, ones = self.scratch(1), calls.constant(self.part, 1, (1, terms.shape[0]))
            self.multiply(ones, terms, self.zeros(each), each, is_loaded=True)
            self.add_rows(each, start, total)
            self.part.release(each)
        else:
            ones = calls.constant(self.part, 1, (self.columns, 1))
            calls.multiply(self.part, self.unpadded(terms), ones, start, total)

    def add_product(self, a: Matrix, b: Matrix, start: Matrix, total: Matrix) -> None:
        """total = start + a @ b.T, whose sums run over the block's rows."""
        a, b = self.unpadded(a), self.unpadded(b)
        if total.strides[1] != total.item:
            a, b, start, total = b, a, start.T, total.T
        copies: list[Matrix] = []

        def with_dense_rows(matrix: Matrix) -> Matrix:
            if matrix.is_dense(1):
                return matrix
            item, lanes = self.part.item, self.part.lanes
            vectors = divided_up(matrix.shape[1], lanes) | 1  # An odd number uses all the cache's sets.
            strides = vectors * lanes * item, item
            copies.append(self.part.scratch(self.part.precision.name, matrix.shape, strides))
            calls.copy(self.part, matrix, copies[-1])
            return copies[-1]._replace(ragged=matrix.ragged)

        if min(total.shape) <= _THIN and not self.has_few_rows:
            calls.multiply(self.part, with_dense_rows(a), with_dense_rows(b).T, start, total)
        else:
            calls.multiply(self.part, a, with_dense_rows(b.T), start, total)
        for matrix in copies:
            self.part.release(matrix)
