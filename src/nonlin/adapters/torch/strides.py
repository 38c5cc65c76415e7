"""How PyTorch's own operators lay out their results, which nonlin's must match."""

import torch
from torch import Tensor

from nonlin.graph.program import Program


def has_contiguous_result(program: Program) -> bool:
    """Whether the result is contiguous however x is laid out, as that of PyTorch's softmax is."""
    return (program.rowwise and not program.is_pullback) or program.name in ("log_sigmoid", "rrelu")


def result_strides(program: Program, x: Tensor) -> tuple[int, ...]:
    """The strides that PyTorch gives a result of x's shape.

    A later `view` may depend on them. So may a convolution, which reads the memory format from the
    strides even of axes that have one entry.
    """
    # Most operators first ask whether x is in one of the two usual formats. These three do not.
    asks_first = program.name not in ("prelu", "hard_tanh", "relu6")
    if has_contiguous_result(program) or (asks_first and x.is_contiguous()):
        order = torch.contiguous_format
    elif asks_first and x.is_contiguous(memory_format=torch.channels_last):
        order = torch.channels_last
    else:
        order = torch.preserve_format
    return torch.empty_like(x, device="meta", memory_format=order).stride()
