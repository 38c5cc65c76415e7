"""Picks what runs a program: a kernel for the tensors' device, or else PyTorch's own operations."""

from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import Tensor
from torch._C import (
    DispatchKey,
    _dispatch_tls_is_dispatch_key_included,
    _is_torch_function_mode_enabled,
    _len_torch_dispatch_stack,
)

from nonlin.graph.program import Program
from nonlin.torch import cpu, cuda, portable
from nonlin.torch.operands import FLOATS, Operand, Split, common_type, compute_type


class Launch(Protocol):
    def __call__(self, operands: Sequence[Any]) -> list[Tensor]:
        """The results."""

    def forward(self, x: Tensor, params: Sequence[float]) -> Tensor:
        """The same more quickly, for one result from one tensor, which a split passes twice."""

    def backward(self, grad: Tensor, x: Tensor, params: Sequence[float]) -> Tensor:
        """Likewise, for one result from a gradient and one tensor."""


class Kernels(Protocol):
    """What a module must have to serve one type of device."""

    def planned(
        self,
        program: Program,
        operands: Sequence[Operand],
        axis: int | None,
        split: Split | None,
        in_place: bool,
    ) -> Launch | None:
        """A launch for any operands laid out as these are, or None to leave them to the portable path.

        No tensor is empty, and all have one compute type. With `in_place`, the result overwrites the
        subject. With `split`, which serves `forward` and `backward` only, gate and up are both the whole
        tensor, and their gradients come back as one.
        """


def kernels_for(device: torch.device) -> Kernels | None:
    if cuda.serves(device):
        return cuda
    return cpu if device.type == "cpu" and cpu.has_kernels() else None


PLAIN = frozenset({Tensor, torch.nn.Parameter})
_MOST_LAUNCHES = 4096
LAUNCHES: dict[tuple[Any, ...], Any] = {}  # The shortcut keeps its own here too.


def is_watched() -> bool:
    """Whether a mode is active, such as a tracer or a FLOP counter, that would not see a kernel run."""
    return bool(_len_torch_dispatch_stack()) or (
        _is_torch_function_mode_enabled() and _dispatch_tls_is_dispatch_key_included(DispatchKey.PreDispatch)
    )


def find(
    program: Program,
    operands: Sequence[Any],
    axis: int | None,
    split: Split | None = None,
    in_place: bool = False,
) -> tuple[Launch, bool] | None:
    """A launch that takes these arguments as they are, and whether any needs a gradient."""
    if is_watched():
        return None
    key: tuple[Any, ...] = (in_place, program, axis, split)
    tracked = False
    try:
        for a in operands:
            if type(a) in PLAIN and a.data_ptr() and not a.is_neg():
                key += (a.shape, a.stride(), a.dtype, a.is_cpu or a.device)
                tracked = tracked or a.requires_grad
            elif type(a) is float:
                key += (None,)
            else:
                return None
    except RuntimeError:  # A batched, sparse or nested tensor has no memory of the usual kind.
        return None
    try:
        launch = LAUNCHES[key]
    except KeyError:
        if len(LAUNCHES) >= _MOST_LAUNCHES:
            LAUNCHES.clear()
        launch = LAUNCHES[key] = _planned(program, operands, axis, split, in_place)
    return launch and (launch, tracked)


def _planned(
    program: Program, operands: Sequence[Operand], axis: int | None, split: Split | None, in_place: bool
) -> Launch | None:
    x = operands[program.operands.index(program.subject)]
    if not isinstance(x, Tensor) or program.row_inputs or (axis is not None and not x.ndim):
        return None
    for leaf, a in zip(program.operands, operands, strict=True):
        if not isinstance(a, Tensor):
            usable = leaf.op != "mask"
        elif leaf.op == "mask":
            usable = a.dtype is torch.bool
        else:
            usable = a.dtype in FLOATS and compute_type(a.dtype) is compute_type(x.dtype)
        if not usable or (isinstance(a, Tensor) and (a.device != x.device or not a.numel())):
            return None
    if in_place and not _is_dense(x):
        return None
    kernels = kernels_for(x.device)
    return kernels.planned(program, operands, axis, split, in_place) if kernels else None


def _is_dense(x: Tensor) -> bool:
    return x.permute(sorted(range(x.ndim), key=lambda axis: -x.stride()[axis])).is_contiguous()


def run(program: Program, operands: Sequence[Operand], axis: int | None) -> list[Tensor]:
    """The results for checked operands, with no regard to autograd."""
    compute = compute_type(common_type(program, operands))
    operands = [
        a.to(compute)
        if isinstance(a, Tensor) and a.dtype in FLOATS and compute_type(a.dtype) != compute
        else a
        for a in operands
    ]
    if found := find(program, operands, axis):
        return found[0](operands)
    return portable.run(program, operands, axis)
