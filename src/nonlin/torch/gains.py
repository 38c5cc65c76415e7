"""Fixed rules for whether nonlin's kernel would gain on PyTorch's own in one call. Nothing is timed."""

import sys

from torch import Tensor, is_grad_enabled

from nonlin.backends import selection

# PyTorch's kernels for these already run at the speed of memory.
NO_FASTER = frozenset(
    {"identity", "relu", "relu6", "leaky_relu", "rrelu", "threshold", "hard_tanh"}
    | {"hard_shrink", "soft_shrink", "hard_sigmoid", "hard_swish"}
)
# For backward PyTorch keeps only their output, which the next layer keeps anyway. nonlin needs the input.
_KEEP_OUTPUT = frozenset({"sigmoid", "tanh", "log_softmax"})
_KEEP_OUTPUT_IN_16_BITS = frozenset({"softmax", "softmin"})
# A layer keeps its sums for backward whatever its activation is, so there these cost memory too.
_KEEP_OUTPUT_BESIDE_A_LAYER = _KEEP_OUTPUT | _KEEP_OUTPUT_IN_16_BITS | {"relu"}

# A call passes through Python, so it gains only on this much work or more. Autograd adds to the overhead.
_ELEMENTS, _ELEMENTS_IF_SLOW, _WITH_AUTOGRAD = 16_384, 4096, 6
_SLOW = frozenset(
    {"mish", "softplus", "tanh", "tanh_shrink", "gelu", "gelu_tanh", "log_sigmoid", "elu", "celu", "selu"}
)
_MULTIPLICATIONS, _MULTIPLICATIONS_IN_TRAINING = 2_000_000, 16_000_000
_WIDE = 250_000  # Weights. PyTorch is slow to read this many, so even one row gains.
_NARROW = 16  # With fewer inputs or outputs, the time goes in transposing the other side.
_FEWEST_ROWS_IN_TRAINING = 32  # With fewer, it goes in transposing the weights' gradient.
_MOST_ROWS_AGAINST_A_GOOD_LIBRARY = 256


def fewest_elements(name: str, native: bool = True) -> int:
    """The smallest tensor on which an activation gains. If not `native`, it is several slow operations."""
    return _ELEMENTS_IF_SLOW if name in _SLOW or not native else _ELEMENTS


def activation_gains(name: str, fewest: int, x: Tensor, inplace: bool, more_memory: bool) -> bool:
    """Whether the kernel gains on x, which is known to have at least the `fewest` elements."""
    if not (x.requires_grad and is_grad_enabled()):
        return name != "prelu"  # Only its backward pass is slow in PyTorch.
    costly = inplace or name in _KEEP_OUTPUT or (name in _KEEP_OUTPUT_IN_16_BITS and x.itemsize == 2)
    return x.numel() >= fewest * _WITH_AUTOGRAD and (more_memory or not costly)


def costs_memory_after_a_layer(name: str, inplace: bool) -> bool:
    """Whether training would keep more than PyTorch does, if this activation ended a run of fused layers."""
    return inplace or name in _KEEP_OUTPUT_BESIDE_A_LAYER


def fewest_rows(outputs: int, inputs: int) -> int:
    """The smallest batch on which a linear layer gains on its own."""
    if min(outputs, inputs) < _NARROW < max(outputs, inputs):
        return sys.maxsize
    return 1 if outputs * inputs >= _WIDE else _MULTIPLICATIONS // (outputs * inputs)


def trains_faster(rows: int, weights: int) -> bool:
    """Whether there is enough work to gain, if the backward pass takes several launches."""
    return rows >= _FEWEST_ROWS_IN_TRAINING and rows * weights >= _MULTIPLICATIONS_IN_TRAINING


def library_is_as_quick(rows: int, itemsize: int) -> bool:
    """PyTorch's product is slow on AMD's processors. Elsewhere it loses only with few rows or in 16 bits."""
    if rows <= _MOST_ROWS_AGAINST_A_GOOD_LIBRARY or itemsize == 2:
        return False
    target = selection.cpu_target()
    return target is None or not target.tuning.startswith("znver")
