"""Where nonlin's product has been measured to beat a matrix library's. Nothing is timed.

With many rows a good library is at the processor's limit, so everything else is left to it.
"""

from nonlin.backends.cpu.layers.rules import Size
from nonlin.backends.cpu.targets import Target, host_features

ROWS_FOR_MATRIX_INSTRUCTIONS = 12  # With fewer, those for 16-bit products are no help.
_WORTH_HANDING_OVER = 5_000_000  # Multiplications, beside which the way through Python is cheap.
_THIN = 16  # A layer is thin if it has fewer outputs, or inputs, than this.
_MANY_ROWS = 4096
_MATRIX_FEATURES = {"bfloat16": {"avx512bf16", "amx-bf16"}, "float16": {"amx-fp16", "avx512fp16"}}


def is_measured(target: Target) -> bool:
    return target.is_x86 and target.vector_bits >= 256


def is_amd_with_avx512(target: Target) -> bool:
    return target.tuning.startswith("znver") and target.vector_bits == 512


def has_matrix_instructions(dtype: str) -> bool:
    """Whether the processor has special instructions for products of this 16-bit type."""
    return not _MATRIX_FEATURES[dtype].isdisjoint(host_features())


def few_rows(target: Target, is_by_column: bool) -> int:
    """The most rows with which nonlin wins because a library repacks the weights at each call.

    MKL's kernels for Intel's processors read weights by column as they lie.
    """
    return 32 if not is_by_column else 12 if target.tuning.startswith("znver") else 0


def beats_library(target: Target, size: Size, rows: int, is_half_rate: bool = False) -> bool:
    """For float32 and float64. A library may be known to reach only half of this processor's rate."""
    outputs, inputs = size.first.shape
    is_large = size.is_one_layer and rows * size.weights >= _WORTH_HANDING_OVER
    is_long = size.weights >= _WORTH_HANDING_OVER // 4 or (outputs < _THIN and not size.is_small)
    if rows == 1 and size.is_by_column and is_long:
        return False  # The library's product runs at the speed of memory.
    if is_large and outputs < _THIN:  # A library is poor at this shape, unless there are few inputs too.
        return inputs >= _THIN
    if size.is_small and not is_large:
        return not (size.is_one_layer and max(outputs, inputs) < _THIN and rows >= _MANY_ROWS)
    if not is_measured(target):
        return False
    if is_half_rate or (is_amd_with_avx512(target) and not size.is_by_column):
        return True
    return rows <= few_rows(target, size.is_by_column)
