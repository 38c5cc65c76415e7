"""The fixed rules for how layers are run. Whatever affects rounding depends on shapes and dtypes alone."""

import itertools
import platform
import sys
from collections.abc import Sequence

from nonlin.backends.cpu.layers.blocks import block_rows, rounded_up
from nonlin.backends.cpu.layers.script import Script
from nonlin.backends.cpu.layers.task import Goal, LayerMatrices, Task
from nonlin.backends.cpu.targets import host_features
from nonlin.backends.layouts import Shape
from nonlin.graph.extent import Extent
from nonlin.graph.program import Role

SMALL = 150_000  # Weights. These and their gradients stay in the second-level cache from block to block.
_MEDIUM = 600_000
_WORTH_A_THREAD = 400_000  # Multiplications: some microseconds, beside which sharing out is cheap.
_WORTH_SHARING_LAYERS = 10_000_000  # Multiplications in a forward pass.
_MOST_UNITS = 768  # In one tile of a wide layer.
_SLAB_ELEMENTS = 1 << 18
_MATRIX_FEATURES = {"bfloat16": {"avx512bf16", "amx-bf16", "bf16"}, "float16": {"amx-fp16"}}


def has_few_rows(layers: Sequence[LayerMatrices], rows: int) -> bool:
    """Whether a vector's lanes are better spent on units than on rows.

    With 16-bit weights that holds for more rows, since a vector of them is widened as quickly as one is.
    """
    if sum(layer.size for layer in layers) <= SMALL:
        return rows <= 4
    return rows <= (24 if layers[0].weights[0].item == 2 else 12)


def runs_as_one(script: Script, task: Task, layers: Sequence[LayerMatrices], rows: int, threads: int) -> bool:
    """Whether one script serves the whole chain. If not, it is run layer by layer."""
    programs = [layer.layer.program for layer in layers]
    for program in programs:
        if program.results[0].extent != Extent.ELEMENT:
            return False
        if any(operand.role not in (Role.INPUT, Role.PARAMETER) for operand in program.operands):
            return False
    size = sum(layer.size for layer in layers)
    if size <= SMALL:
        return True
    if task.goal in (Goal.VALUE_AND_TAPE, Goal.GRADIENTS) or any(program.rowwise for program in programs):
        return False
    return len(layers) == 1 or (size <= _MEDIUM and rows >= 64 * threads)


def trains_as_one(weights: int, rows: int) -> bool:
    """Whether a recorded training step is one script each way, if it can be.

    Threads share that script's backward pass only from 512 rows, but they share a single layer's from far
    fewer. With this much work, going layer by layer costs one thread little.
    """
    return rows >= 512 or weights * rows < _WORTH_SHARING_LAYERS


def tile_shape(script: Script, layer: LayerMatrices, rows: int, threads: int) -> tuple[int, int]:
    """The rows and units of a tile of one wide layer.

    Each tile transposes its own rows and reads its own weights, so large tiles are cheapest. But all threads
    should finish together.
    """
    few = has_few_rows([layer], rows)
    heights = [rows] if few else [block_rows(script, rows, size) for size in (1024, 512, 256)]
    fewest = -(-layer.units * len(layer.weights) // (8 * _MOST_UNITS if few else _MOST_UNITS))
    step = 4 * script.lanes if few else 12
    widths = [rounded_up(-(-layer.units // count), step) for count in range(fewest, fewest + threads)]

    def time(shape: tuple[int, int]) -> int:
        """In multiplications. Transposing a number costs about 16, and fetching a weight about 8."""
        height, width = shape
        tiles = -(-rows // height) * -(-layer.units // width)
        return -(-tiles // threads) * (height * width + 16 * height + 8 * width)

    return min(itertools.product(heights, widths), key=time)


def tiles_per_thread(multiplications: int) -> int:
    """For tiles of this many multiplications each."""
    return -(-_WORTH_A_THREAD // multiplications)


def slab_rows(weights: Sequence[Shape], threads: int) -> int:
    """How many rows go through the layers together, when each layer is a launch of its own."""
    return max(256 if threads <= 4 else 1024, _SLAB_ELEMENTS // max(shape[0] or 1 for shape in weights))


def matrix_units_are_quicker(dtype: str, rows: int) -> bool:
    """Whether the processor has instructions for 16-bit products, and there are enough rows to use them."""
    return (
        rows >= 12 and dtype in _MATRIX_FEATURES and not _MATRIX_FEATURES[dtype].isdisjoint(host_features())
    )


def accelerate_is_quicker(dtype: str, weights: int) -> bool:
    """Whether Apple's library has a matrix unit for this product, which only that library can use."""
    is_apples = sys.platform == "darwin" and platform.machine() == "arm64"
    return is_apples and dtype in ("float32", "float64") and weights > SMALL
