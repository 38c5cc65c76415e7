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
_ELEMENTS, _ELEMENTS_IF_SLOW, _WITH_AUTOGRAD = 65_536, 8192, 6
_SLOW = frozenset({"mish", "softplus", "gelu", "gelu_tanh", "log_sigmoid", "elu", "celu", "selu"})


def keeps_more(name: str, dtype: torch.dtype) -> bool:
    """Whether backward needs the input, where the original's does not."""
    return name in _KEEP_NO_INPUT or (name in _KEEP_OUTPUT and dtype.itemsize == 2)


def sizes_that_gain(known: Known, x: torch.Tensor, more_memory: bool) -> range:
    """For an activation. One that is not `native` is several slow operations."""
    name = known.activation.name
    fewest = _ELEMENTS_IF_SLOW if name in _SLOW or not known.native else _ELEMENTS * (1 + (name == "glu"))
    if not (x.requires_grad and torch.is_grad_enabled()):
        return NONE if name == "prelu" else range(fewest, MOST)  # Only its backward pass is slow in PyTorch.
    is_costly = known.inplace or keeps_more(name, x.dtype)
    return NONE if is_costly and not more_memory else range(fewest * _WITH_AUTOGRAD, MOST)


def costs_memory_after_a_layer(name: str, inplace: bool) -> bool:
    """Whether training would keep more than PyTorch does, if this activation ended a run of fused layers."""
    return inplace or name == "relu" or name in _KEEP_NO_INPUT or name in _KEEP_OUTPUT


class Products(NamedTuple):
    """A linear layer alone, or a run of a Sequential's layers with their activations."""

    shapes: tuple[tuple[int, ...], ...]  # Of the weights.
    dtype: str
    is_training: bool
    input_needs_gradient: bool  # For a run.
    is_by_column: bool  # How the weights lie in memory, which is so in transformers' Conv1D.

    @property
    def weights(self) -> int:
        return sum(map(math.prod, self.shapes))

    @property
    def is_small_network(self) -> bool:
        """Whether there are several layers, which one script runs while their values are in the cache."""
        return len(self.shapes) > 1 and rules.is_small(self.weights, max(map(math.prod, self.shapes)))

    @property
    def is_narrow(self) -> bool:
        """Whether each layer has so little work that PyTorch's time goes in calling it."""
        return max(map(math.prod, self.shapes)) <= rules.NARROW_LAYER and max(map(max, self.shapes)) <= 256

    @property
    def has_16_bits(self) -> bool:
        return self.dtype in ("float16", "bfloat16")

    @property
    def enough_rows(self) -> int:
        """The fewest that repay a call through Python. In training, they must repay the weights' gradient."""
        if self.is_training:
            return max(-(-16_000_000 // self.weights), 32)
        if self.is_small_network:  # With few rows, a very wide layer has too little work for each unit.
            return 1 if max(outputs for outputs, _ in self.shapes) <= 512 else 16
        if len(self.shapes) > 1:  # With few rows, each wide layer does better on its own.
            return 64
        # PyTorch's product of one row is at the speed of the cache, and is slow only from main memory.
        is_slow_to_read = self.weights >= 500_000 and (self.has_16_bits or not self.is_by_column)
        return 1 if is_slow_to_read else max(-(-1_000_000 // self.weights), 2)


class Rule(NamedTuple):
    applies: Callable[[Products, Target], bool]
    rows: Callable[[Products, Target], range] = lambda p, target: NONE


# Fusing these would be wrong for memory or for second derivatives, whatever it gained.
NEVER = (
    # The input's gradient may be differentiated again, and fused layers would then have to run twice.
    Rule(lambda p, target: p.input_needs_gradient),
    # A small network keeps its sums in float32, which is more than PyTorch keeps.
    Rule(lambda p, target: p.is_small_network and p.is_training and p.has_16_bits),
)
# The first rule that applies gives the numbers of rows that are taken. With none, the call is left.
RULES: Sequence[Rule] = (
    *NEVER,
    Rule(lambda p, target: not rivals.is_measured(target)),
    # With very few inputs or outputs, a lone layer's time goes in transposing the other side.
    Rule(lambda p, target: len(p.shapes) == 1 and min(p.shapes[0]) < 16),
    Rule(
        lambda p, target: p.has_16_bits and has_quick_16_bit_product(p.dtype),
        lambda p, target: range(p.enough_rows, rivals.ROWS_FOR_MATRIX_INSTRUCTIONS),
    ),
    # A narrow layer alone gains little in training, and loses more if its gradient is differentiated again.
    Rule(lambda p, target: len(p.shapes) == 1 and p.is_narrow and p.is_training and not p.has_16_bits),
    # One call takes the place of many. Two layers, or three in training, do not repay it on a few rows.
    Rule(
        lambda p, target: p.is_narrow and len(p.shapes) > 1 + p.is_training,
        lambda p, target: range(16 if len(p.shapes) == 2 + p.is_training else 1, MOST),
    ),
    # PyTorch's product is far from the processor's limit in these three cases only.
    Rule(lambda p, target: p.has_16_bits, lambda p, target: range(p.enough_rows, MOST)),
    Rule(lambda p, target: has_half_rate_product(target), lambda p, target: range(p.enough_rows, MOST)),
    Rule(
        lambda p, target: not p.is_training and len(p.shapes) == 1 and p.weights >= 250_000,
        lambda p, target: range(p.enough_rows, rivals.few_rows(target, p.is_by_column) + 1),
    ),
    Rule(
        lambda p, target: not p.is_training and p.is_small_network,
        lambda p, target: range(p.enough_rows, MOST),
    ),
)


def rows_that_gain(products: Products) -> range:
    target = selection.cpu_target()
    return next(
        (rows(products, target) for applies, rows in RULES if target and applies(products, target)), NONE
    )


def wants_full_precision() -> bool:
    """If not, PyTorch may use quicker instructions that nonlin does not."""
    try:
        return torch.get_float32_matmul_precision() == "highest"
    except RuntimeError:  # It has been set for one back end alone.
        return False
