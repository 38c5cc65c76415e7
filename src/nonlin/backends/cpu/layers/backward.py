"""The script for a small chain's gradients. Each block of rows goes back through all the layers, and each
activation is computed again from the tape, together with its slope."""

from collections.abc import Sequence

from nonlin.backends.cpu.layers import rules, steps
from nonlin.backends.cpu.layers.blocks import Block, block_rows, rounded_up
from nonlin.backends.cpu.layers.forward import new_batch, operands_of, round_to
from nonlin.backends.cpu.layers.matrix import Matrix, Span
from nonlin.backends.cpu.layers.script import Script
from nonlin.backends.cpu.layers.task import LayerMatrices
from nonlin.backends.layouts import Layout
from nonlin.graph.adjoint import pullback

# Each tile has its own partial sums, whatever the number of threads. More would take long to add up.
_MOST_TILES, _FEWEST_ROWS = 16, 256
_NARROW = 4  # A gradient with no more rows or columns than this is quickest as dot products.


def write_backward(
    script: Script,
    wanted: Sequence[int],
    layouts: Sequence[Layout],
    x: Matrix,
    grad: Matrix,
    layers: Sequence[LayerMatrices],
    dtype: str,
) -> tuple[list[Layout], int]:
    """Returns the results to allocate, and the multiplications in one tile."""
    rows = x.shape[1]
    few = rules.has_few_rows(layers, rows)
    height = rows if few else block_rows(script, rows)
    tile = rounded_up(-(-rows // min(max(rows // _FEWEST_ROWS, 1), _MOST_TILES)), height)
    made = {}
    for index, position in enumerate(wanted, len(layouts)):
        made[position] = (
            _partial_sums(script, index, position, layers, -(-rows // tile))
            if position
            else new_batch(index, layouts[0].shape, rows, dtype)
        )
    for own_rows, _ in script.tiles((rows, tile), (1, 1)):
        for span in script.loop((own_rows.length, height), first_apart=True):
            gradients = {
                position: matrix.moved(own_rows.number(tile), layout.strides[0])
                if position
                else matrix.columns(own_rows).columns(span)
                for position, (layout, matrix) in made.items()
            }
            block = Block(script, span.length, few)
            tape = block.on_tape(len(layouts) - 2, layers, own_rows, span)
            backward = _Backward(block, layers, tape, gradients, dtype, span.is_first)
            backward.write(x.columns(own_rows).columns(span), grad.columns(own_rows).columns(span))
    return [layout for layout, _ in made.values()], 2 * tile * sum(layer.size for layer in layers)


def _partial_sums(
    script: Script, array: int, position: int, layers: Sequence[LayerMatrices], count: int
) -> tuple[Layout, Matrix]:
    """The layout of one operand's `count` partial gradients, and the first of them as a matrix."""
    layer = next(layer for layer in layers if position < layer.positions.parameters.stop)
    name, item, units, inputs = script.precision.name, script.precision.bits // 8, layer.units, layer.inputs
    first = 1 if count == 1 else 0  # A single one needs no axis to be added up along.
    if position not in layer.positions.weights:
        layout = Layout((count, units)[first:], (units * item, item)[first:], name)
        return layout, Matrix(array, name, (units, 1), (item, 0))
    # In the weight's own order, as an optimiser will read the two side by side.
    down, across = map(abs, layer.weights[layer.positions.weights.index(position)].strides)
    by_column = units > 1 and (inputs == 1 or down < across)
    strides = (item, units * item) if by_column else (inputs * item, item)
    layout = Layout((count, units, inputs)[first:], (units * inputs * item, *strides)[first:], name)
    return layout, Matrix(array, name, (units, inputs), strides)


class _Backward:
    """Writes the steps for one block. `gradients` has a matrix for each operand whose gradient is wanted."""

    def __init__(
        self,
        block: Block,
        layers: Sequence[LayerMatrices],
        tape: list[list[Matrix]],
        gradients: dict[int, Matrix],
        dtype: str,
        is_first: bool,
    ) -> None:
        self.block, self.script, self.layers, self.tape = block, block.script, layers, tape
        self.gradients, self.dtype, self.is_first = gradients, dtype, is_first

    def write(self, x: Matrix, grad: Matrix) -> None:
        block, count = self.block, len(self.layers)
        deltas, _ = self._through_activation(count - 1, block.load(f"delta 0 {(count - 1) % 2}", grad))
        for index, layer in reversed(list(enumerate(self.layers))):
            below: list[Matrix] = []
            if index:
                below, values = self._through_activation(index - 1, self._through_weights(index, deltas))
                inputs = block.unpadded(values)
            else:
                inputs = x
                if 0 in self.gradients:
                    steps.copy(
                        self.script, block.unpadded(self._through_weights(0, deltas)), self.gradients[0]
                    )
            for delta, weight, bias in zip(
                deltas, layer.positions.weights, layer.positions.biases, strict=True
            ):
                if weight in self.gradients:
                    self._add_product(block.unpadded(delta), inputs.T, self.gradients[weight])
                if bias is not None and bias in self.gradients:
                    self._add_rows(delta, self.gradients[bias])
            deltas = below

    def _through_weights(self, index: int, deltas: list[Matrix]) -> Matrix:
        """The gradient for a layer's input, from its *deltas*, the gradients for its sums."""
        layer = self.layers[index]
        result = self.block.scratch(f"delta 0 {(index - 1) % 2}", layer.inputs)
        start = steps.constant(self.script, False, result.shape)
        for weight, delta in zip(layer.weights, deltas, strict=True):
            steps.multiply(self.script, weight.T, delta, start, result)
            start = result
        return result

    def _through_activation(self, index: int, grad: Matrix) -> tuple[list[Matrix], Matrix]:
        """A layer's deltas, from the gradient for its values, and those values unless it is the last."""
        block, layer, sums = self.block, self.layers[index], self.tape[index]
        program, is_last = layer.layer.program, layer is self.layers[-1]
        values = grad if is_last else block.scratch("values", layer.units)
        if layer.layer.is_linear:
            return [grad], values if is_last else round_to(block, self.dtype, sums[0], values)
        learned = {
            i: at for i, at in enumerate(layer.positions.parameters, len(sums)) if at in self.gradients
        }
        backward = pullback(program, (*range(len(sums)), *learned))
        deltas = [block.scratch(f"delta {i} {index % 2}", layer.units) for i in range(len(sums))]
        terms = [block.scratch(f"terms {i}", layer.units) for i in range(len(learned))]
        outputs = list(zip(backward.roots, deltas + terms, strict=True))
        inputs = [grad, *operands_of(block, layer, Span(0, layer.units), sums)]
        steps.evaluate(
            self.script,
            dict(zip(backward.leaves, inputs, strict=True)),
            outputs if is_last else [*outputs, (program.roots[0], values)],
            program.rowwise,
        )
        for own, position in zip(terms, learned.values(), strict=True):
            self._add_rows(own, self.gradients[position])
        return deltas, values if is_last else round_to(block, self.dtype, values, values)

    def _add_rows(self, terms: Matrix, total: Matrix) -> None:
        ones = steps.constant(self.script, True, (self.block.rows, 1))
        steps.multiply(self.script, self.block.unpadded(terms), ones, self._so_far(total), total)

    def _add_product(self, a: Matrix, b: Matrix, total: Matrix) -> None:
        """total += a @ b, whose sums run over the block's rows."""
        if total.strides[1] != total.item:
            a, b, total = b.T, a.T, total.T
        if min(total.shape) <= _NARROW and not self.block.few:
            a, b = self._with_dense_rows("left", a), self._with_dense_rows("right", b.T).T
        else:
            b = self._with_dense_rows("right", b)
        steps.multiply(self.script, a, b, self._so_far(total), total)

    def _with_dense_rows(self, name: str, matrix: Matrix) -> Matrix:
        if matrix.is_dense(1):
            return matrix
        item, lanes = self.script.precision.bits // 8, self.script.lanes
        strides = (-(-matrix.shape[1] // lanes) | 1) * lanes * item, item  # Odd, to use all the cache's sets.
        copied = self.script.scratch(name, self.script.precision.name, matrix.shape, strides)
        steps.copy(self.script, matrix, copied)
        return copied

    def _so_far(self, total: Matrix) -> Matrix:
        return steps.constant(self.script, False, total.shape) if self.is_first else total
