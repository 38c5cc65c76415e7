"""Fixed rules for which calls `accelerate` takes. Nothing is timed.

A call stays with PyTorch unless a gain has been measured for its kind, on its kind of processor.
"""

import math
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from nonlin.adapters.torch.layers import has_half_rate_product, has_quick_16_bit_product
from nonlin.backends import selection
from nonlin.backends.cpu.layers import rivals, rules
from nonlin.backends.cpu.targets import Target
from nonlin.torch.recognition import Known

MOST = sys.maxsize
NONE, ALL = range(0), range(MOST)

# PyTorch's kernels for these already run at the speed of memory.
NO_FASTER = frozenset(
    {"identity", "relu", "relu6", "leaky_relu", "rrelu", "threshold", "hard_tanh"}
    | {"hard_shrink", "soft_shrink", "hard_sigmoid", "hard_swish"}
)
# For backward, the original keeps its output or some value on the way. nonlin needs the input.
_KEEP_NO_INPUT = frozenset(
    {"sigmoid", "tanh", "tanh_shrink", "squared_relu", "laplace", "hard_mish", "hard_sigmoid"}
)
_KEEP_OUTPUT = frozenset({"softmax", "softmin", "log_softmax"})  # So does nonlin, except in 16 bits.

# A call passes through Python, so it gains only on this much work or more. Autograd adds to the overhead.
_ELEMENTS, _ELEMENTS_IF_SLOW, _WITH_AUTOGRAD = 16_384, 4096, 6
_SLOW = frozenset(
    {"mish", "softplus", "tanh", "tanh_shrink", "gelu", "gelu_tanh", "log_sigmoid", "elu", "celu", "selu"}
)


def keeps_more(name: str, dtype: torch.dtype) -> bool:
    """Whether backward needs the input, where the original's does not."""
    return name in _KEEP_NO_INPUT or (name in _KEEP_OUTPUT and dtype.itemsize == 2)


def sizes_that_gain(known: Known, dtype: torch.dtype, needs_gradient: bool, more_memory: bool) -> range:
    """For an activation. One that is not `native` is several slow operations."""
    name = known.activation.name
    fewest = _ELEMENTS_IF_SLOW if name in _SLOW or not known.native else _ELEMENTS
    if not needs_gradient:
        return NONE if name == "prelu" else range(fewest, MOST)  # Only its backward pass is slow in PyTorch.
    is_costly = known.inplace or keeps_more(name, dtype)
    return NONE if is_costly and not more_memory else range(fewest * _WITH_AUTOGRAD, MOST)


def costs_memory_after_a_layer(name: str, inplace: bool) -> bool:
    """Whether training would keep more than PyTorch does, if this activation ended a run of fused layers."""
    return inplace or name == "relu" or name in _KEEP_NO_INPUT or name in _KEEP_OUTPUT


class Products(NamedTuple):
    """A linear layer alone, or a run of a Sequential's layers with their activations."""

    shapes: tuple[tuple[int, ...], ...]  # Of the weights.
    dtype: str
    is_fused: bool
    is_training: bool
    input_needs_gradient: bool
    is_by_column: bool  # How the weights lie in memory, which is so in transformers' Conv1D.

    @property
    def weights(self) -> int:
        return sum(map(math.prod, self.shapes))

    @property
    def is_narrow(self) -> bool:
        return rules.is_small(self.weights, max(map(math.prod, self.shapes)))

    @property
    def is_thin(self) -> bool:
        """With very few inputs or outputs, a lone layer's time goes in transposing the other side."""
        return not self.is_fused and min(self.shapes[0]) < 16

    @property
    def has_16_bits(self) -> bool:
        return self.dtype in ("float16", "bfloat16")

    def rows_for(self, multiplications: int) -> int:
        return -(-multiplications // self.weights)


_WIDE = 250_000  # Weights. PyTorch is slow to read this many, so even one row gains.
_WORK, _WORK_IN_TRAINING = 2_000_000, 16_000_000  # Multiplications that repay a call through Python.


def _enough(p: Products) -> int:
    """The fewest rows that repay the call. In training, fewer than 32 cannot repay the weights' gradient."""
    if p.is_training:
        return max(p.rows_for(_WORK_IN_TRAINING), 32)
    # PyTorch's product of one row and weights by column already runs at the speed of memory.
    return 1 + (p.is_by_column and not p.has_16_bits) if p.weights >= _WIDE else p.rows_for(_WORK)


Rule = tuple[Callable[[Products, Target], bool], Callable[[Products], range]]

# The first rule that applies gives the numbers of rows that are taken.
RULES: Sequence[Rule] = (
    (lambda p, target: not rivals.is_measured(target) or p.is_thin or not p.weights, lambda p: NONE),
    # A gradient for the input may be differentiated again, and fused layers would then have to run twice.
    (lambda p, target: p.is_fused and p.input_needs_gradient, lambda p: NONE),
    # Narrow layers keep their sums in float32, which is more than PyTorch keeps.
    (lambda p, target: p.is_fused and p.is_narrow and p.is_training and p.has_16_bits, lambda p: NONE),
    (
        lambda p, target: p.has_16_bits and has_quick_16_bit_product(p.dtype),
        lambda p: range(_enough(p), rivals.ROWS_FOR_MATRIX_INSTRUCTIONS),
    ),
    # Narrow layers gain on any processor, since one call replaces many and the values stay in the cache.
    (lambda p, target: p.is_fused and p.is_narrow, lambda p: range(1, MOST)),
    (lambda p, target: p.has_16_bits or has_half_rate_product(target), lambda p: range(_enough(p), MOST)),
    (
        lambda p, target: not (p.is_training or p.is_narrow),
        lambda p: range(_enough(p), rivals.few_rows(p.is_by_column) + 1),
    ),
)


def rows_that_gain(products: Products) -> range:
    target = selection.cpu_target()
    return next((rows(products) for applies, rows in RULES if target and applies(products, target)), NONE)


def wants_full_precision() -> bool:
    """If not, PyTorch may use quicker instructions that nonlin does not."""
    try:
        return torch.get_float32_matmul_precision() == "highest"
    except RuntimeError:  # It has been set for one back end alone.
        return False
