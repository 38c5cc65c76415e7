"""The script for a chain's value: each block of rows goes through all the layers while it is in cache."""

from collections.abc import Sequence

from nonlin.backends.cpu.layers import rules, steps
from nonlin.backends.cpu.layers.blocks import Block, block_rows, rounded_up, tape_width
from nonlin.backends.cpu.layers.matrix import Matrix, Span
from nonlin.backends.cpu.layers.script import Script
from nonlin.backends.cpu.layers.task import Goal, LayerMatrices
from nonlin.backends.layouts import Layout, Shape, dense_strides

_INPUT_BYTES = 400 << 10  # Of x in the workspace at a time. Every weight meets it, so it must stay in cache.


def new_batch(position: int, shape: Shape, rows: int, dtype: str) -> tuple[Layout, Matrix]:
    """A result in C order, and its view of shape (units, rows)."""
    layout = Layout.of_elements(shape, dense_strides(shape), dtype)
    item = layout.strides[-1]
    return layout, Matrix(position, dtype, (shape[-1], rows), (item, shape[-1] * item))


def write_forward(
    script: Script,
    goal: Goal,
    layouts: Sequence[Layout],
    x: Matrix,
    layers: Sequence[LayerMatrices],
    dtype: str,
    threads: int,
) -> tuple[list[Layout], int]:
    """Returns the results to allocate, and the multiplications in one tile."""
    rows, last, compute = x.shape[1], layers[-1], script.precision.name
    few, size = rules.has_few_rows(layers, rows), sum(layer.size for layer in layers)
    height, width = rows if few else block_rows(script, rows), last.units
    if len(layers) == 1 and size > rules.SMALL:
        height, width = rules.tile_shape(script, last, rows, threads)

    dtypes = [compute if goal is Goal.UNROUNDED else dtype]
    dtypes += [dtype] * len(last.weights) * (goal is Goal.VALUE_AND_SUMS)
    shape = (*layouts[0].shape[:-1], last.units)
    made = [new_batch(len(layouts) + i, shape, rows, own) for i, own in enumerate(dtypes)]
    buffers, (y, *kept_sums) = [layout for layout, _ in made], [matrix for _, matrix in made]
    if goal is Goal.VALUE_AND_TAPE:
        length = tape_width(script, layers, few) * (rows if few else rounded_up(rows, script.lanes))
        buffers.append(Layout.of_elements([max(length, 1)], [1], compute))

    for own_rows, own_units in script.tiles((rows, height), (last.units, width)):
        block = Block(script, own_rows.length, few)
        tape = block.on_tape(len(layouts) + 1, layers, own_rows) if goal is Goal.VALUE_AND_TAPE else None
        values = x.columns(own_rows)
        for index, layer in enumerate(layers):
            units = own_units if layer is last else Span(0, layer.units)
            scratch = [block.scratch(f"sum {i} {index % 2}", units.length) for i in range(len(layer.weights))]
            sums = (tape and tape[index]) or scratch
            _multiply(block, layer, units, values, sums, is_loaded=index > 0)
            for own, kept in zip(sums, kept_sums, strict=False):
                steps.copy(script, block.unpadded(own), kept.rows(units).columns(own_rows))
            values = activate(block, layer, units, sums, scratch[0])
            if layer is not last:
                values = round_to(block, dtype, values, scratch[0])
        steps.copy(script, block.unpadded(values), y.rows(own_units).columns(own_rows))
    # With few rows, the time goes in reading the weights.
    return buffers, size * min(width, last.units) // last.units * max(height, 8)


def _multiply(
    block: Block, layer: LayerMatrices, units: Span, values: Matrix, sums: list[Matrix], is_loaded: bool
) -> None:
    script, depth = block.script, layer.inputs
    if not is_loaded:
        pieces = -(-depth * block.columns * script.precision.bits // 8 // _INPUT_BYTES)
        depth = rounded_up(-(-depth // pieces), 16)
    for piece in script.loop((layer.inputs, depth), first_apart=True):
        inputs = values if is_loaded else block.load("x", values.rows(piece))
        for weight, bias, own in zip(layer.weights, layer.biases, sums, strict=True):
            start = block.spread(bias.rows(units)) if bias else steps.constant(script, False, own.shape)
            steps.multiply(
                script, weight.rows(units).columns(piece), inputs, start if piece.is_first else own, own
            )


def operands_of(block: Block, layer: LayerMatrices, units: Span, sums: list[Matrix]) -> list[Matrix]:
    """For the layer's program."""
    return [*sums, *(block.spread(parameter.rows(units)) for parameter in layer.parameters)]


def activate(block: Block, layer: LayerMatrices, units: Span, sums: list[Matrix], into: Matrix) -> Matrix:
    if layer.layer.is_linear:
        return sums[0]
    program = layer.layer.program
    inputs = dict(zip(program.leaves, operands_of(block, layer, units, sums), strict=True))
    steps.evaluate(block.script, inputs, [(program.roots[0], into)], program.rowwise)
    return into


def round_to(block: Block, dtype: str, values: Matrix, into: Matrix) -> Matrix:
    """A hidden layer's result has only the digits of the dtype, as it would if the layer ran alone."""
    if dtype == values.dtype:
        return values
    narrow = block.scratch("rounded", values.shape[0], dtype)
    steps.copy(block.script, values, narrow)
    steps.copy(block.script, narrow, into)
    return into
