"""Fixed rules for how a script is cut up. Whatever affects rounding depends on shapes and dtypes alone."""

from typing import NamedTuple

from nonlin.backends.cpu.layers import outer_product
from nonlin.backends.cpu.layers.interpreter import Header
from nonlin.backends.cpu.layers.part import divided_up, evened, rounded_up
from nonlin.backends.cpu.layers.workspace import SLOT_BYTES
from nonlin.backends.cpu.targets import Target
from nonlin.backends.layouts import ITEM_BYTES, Layout
from nonlin.graph.network.graph import NetworkGraph

# So many weights, and their gradients, stay in the second-level cache from block to block.
_SMALL_NETWORK = 150_000
# If a layer with so few weights ran alone, much of its time would go in the launch.
NARROW_LAYER = 20_000
# The most that one unit's values take, in a block that goes through several layers or onto the tape.
BLOCK_BYTES = 256
_LEAST_BLOCK_BYTES = 64  # One vector of the widest kind.
FEWEST_SLAB_ROWS = 256
CACHED_BYTES = 128 << 10  # A larger matrix is taken to come from beyond the second-level cache.

# A network with up to so many weights is one script, except at these numbers of rows. They are enough work
# for several threads but too few to give each a block, so the threads share each layer's units instead.
_MEDIUM_NETWORK, _ROWS_TO_SHARE = 600_000, range(5, 128)
_WIDEST_IN_TRAINING = 2048  # Units. The backward pass must fit in the workspace if the forward pass does.
_WORTH_A_THREAD = 400_000  # Multiplications: some microseconds, beside which sharing out is cheap.
_MOST_UNITS = 768  # In one tile of a wide layer.
_SLAB_ELEMENTS = 1 << 18
# Each tile has partial sums of its own, whatever the number of threads. Many would take long to add up, but
# a tile of very many rows would add too many blocks in a row to be accurate.
_USUAL_TILES, _MOST_TILE_ROWS, _WORTH_SHORT_TILES = 16, 2048, 50_000


def is_small(weights: int, largest_layer: int) -> bool:
    return weights <= _SMALL_NETWORK or largest_layer <= NARROW_LAYER


class Size(NamedTuple):
    """What the rules know of a graph."""

    weights: int  # In all the layers together.
    largest: int  # The weights of the largest layer.
    widest: int  # The units of the widest batch.
    live_units: int  # About the most that a block holds at once. Both passes of training give the same.
    row_multiplications: int
    first: Layout  # The first weight.
    is_one_layer: bool

    @property
    def is_small(self) -> bool:
        return is_small(self.weights, self.largest)

    @property
    def is_by_column(self) -> bool:
        return min(self.first.shape) > 1 and abs(self.first.strides[0]) < abs(self.first.strides[1])


def live_units(graph: NetworkGraph, units: int) -> int:
    """For a layer of so many units. A stream has sums, values and slopes, and in training gradients too."""
    return 0 if graph.layer else graph.streams * units * (6 if graph.is_training else 3)


def _block_bytes(size: Size) -> int:
    """With many streams a block has fewer rows, so that it fits in the workspace."""
    return min(BLOCK_BYTES, SLOT_BYTES // (size.live_units or 1) // _LEAST_BLOCK_BYTES * _LEAST_BLOCK_BYTES)


def is_one_script(graph: NetworkGraph, size: Size, rows: int) -> bool:
    """Whether each block of rows should go through the whole graph."""
    if graph.is_training:
        fits = size.widest <= _WIDEST_IN_TRAINING and _block_bytes(size) >= _LEAST_BLOCK_BYTES
        return size.is_small and fits
    if graph.layer or size.is_small:
        return True
    return size.weights <= _MEDIUM_NETWORK and rows not in _ROWS_TO_SHARE


def has_few_rows(size: Size, lanes: int, rows: int) -> bool:
    """Whether a vector's lanes are better spent on units than on rows.

    With 16-bit weights that holds for more rows, since a vector of them is widened as quickly as one is.
    """
    if size.is_one_layer and not size.is_by_column and size.first.shape[1] < lanes:
        return rows == 1  # Dot products this short would leave most lanes empty.
    if size.is_small:
        if size.is_one_layer and size.is_by_column:  # Nothing then has to be transposed.
            return rows <= 24
        return rows <= (4 if size.largest <= NARROW_LAYER else max(lanes * 3 // 4, 4))
    return rows <= (24 if ITEM_BYTES[size.first.dtype] == 2 else 12)


def tiling(
    size: Size, target: Target, lanes: int, rows: int, units: int, has_totals: bool, threads: int
) -> Header:
    """`units` is 0 unless the graph is one layer, whose units can then be shared among tiles too."""
    if are_few := has_few_rows(size, lanes, rows):
        height, multiple = rows, 1
    else:
        height, multiple = _block_rows(target, lanes, rows, _block_bytes(size) or _LEAST_BLOCK_BYTES), lanes
    if has_totals:
        fewest = 256 if size.weights < _WORTH_SHORT_TILES else 96
        count = max(min(rows // fewest, _USUAL_TILES), divided_up(rows, _MOST_TILE_ROWS), 1)
        return Header(rows, rounded_up(divided_up(rows, count), height), height, multiple)
    if not units or (size.is_small and units <= _MOST_UNITS):
        return Header(rows, height, height, multiple, 1, units)

    # Each tile of a wide layer packs its own rows and reads its own weights, so large tiles are cheapest.
    # But all threads should finish together.
    if are_few:
        heights, fewest, step = [rows], divided_up(units, 8 * _MOST_UNITS), 4 * lanes
    else:
        heights = [_block_rows(target, lanes, rows, most) for most in (1024, 512, 256)]
        fewest, step = divided_up(units, _MOST_UNITS), 12
    widths = [rounded_up(divided_up(units, count), step) for count in range(fewest, fewest + threads)]

    def time(height: int, width: int) -> int:
        """In multiplications. Packing a number costs about 16, and fetching a weight about 8."""
        tiles = divided_up(rows, height) * divided_up(units, width)
        return divided_up(tiles, threads) * (height * width + 16 * height + 8 * width)

    _, height, width = min([(time(height, width), height, width) for height in heights for width in widths])
    return Header(rows, height, height, multiple, divided_up(units, width), width)


def _block_rows(target: Target, lanes: int, rows: int, most_bytes: int) -> int:
    """The rows in each block, if a unit's values for a block take at most so many bytes.

    They are evened out, so that the last block is not nearly empty.
    """
    vectors = evened(divided_up(rows, lanes), most_bytes * 8 // target.vector_bits)
    panel = outer_product.widest(target)
    return (rounded_up(vectors, panel) if vectors > panel else vectors) * lanes


def tiles_per_thread(size: Size, header: Header) -> int:
    rows = max(header.tile_rows, 8)  # With fewer, the time goes in reading the weights.
    return divided_up(_WORTH_A_THREAD * header.unit_tiles, size.row_multiplications * rows)


def slab_rows(widest: int, threads: int) -> int:
    """How many rows go through the layers together, when each layer is a launch of its own."""
    return max(FEWEST_SLAB_ROWS if threads <= 4 else 1024, _SLAB_ELEMENTS // (widest or 1))
