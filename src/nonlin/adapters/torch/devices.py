"""Picks what runs a program: a kernel for the tensors' device, or else PyTorch's own operations."""

from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.overrides import has_torch_function_unary

from nonlin.adapters.torch import compiled, cpu, cuda, portable
from nonlin.adapters.torch.internals import is_transformed, is_watched, view_tensor
from nonlin.adapters.torch.launch import Request
from nonlin.adapters.torch.operands import (
    FLOATS,
    LABELS,
    PLAIN,
    TensorOrNumber,
    common_type,
    compute_type,
    layouts,
)
from nonlin.backends import selection
from nonlin.backends.launches import LAUNCHES, Launch, decline
from nonlin.backends.planner import Halves
from nonlin.graph.program import Program, Role


class Kernels(Protocol):
    """What a module must have to serve one type of device."""

    def planned(self, request: Request, operands: Sequence[TensorOrNumber]) -> Launch | None:
        """A launch for operands laid out as these are, or None to leave them to the portable path.

        No tensor is empty, and all have one compute type.
        """


def kernels_for(device: torch.device) -> Kernels | None:
    if cuda.serves(device):
        return cuda
    return cpu if device.type == "cpu" and selection.cpu_target() and view_tensor() else None


def is_dense_on_cpu(x: Any) -> bool:
    return (
        type(x) in PLAIN and x.is_cpu and x.dtype in FLOATS and x.layout is torch.strided and not x.is_nested
    )


def is_ordinary(x: Any) -> bool:
    """Whether x is a dense float tensor on the CPU, and nothing but reverse mode follows its operations."""
    if is_compiling() or has_torch_function_unary(x):
        return False
    return is_dense_on_cpu(x) and not (is_transformed() or is_watched())


def launched(
    program: Program,
    operands: Sequence[Any],
    axis: int | None,
    halves: Halves | None = None,
    in_place: bool = False,
) -> tuple[Tensor, ...] | None:
    """The results, if a kernel can take these arguments as they are. Autograd sees nothing of it."""
    if is_watched():
        return None
    # The launch that last served this size is quickest to find. It declines if the layouts have changed.
    latest = program, axis, halves, in_place, type(operands[0]) in PLAIN and operands[0].numel()
    launch = LAUNCHES.get(latest)
    if launch and (results := launch(*operands)) is not None:
        return results  # type: ignore[no-any-return]
    if (found := layouts(operands)) is None:
        return None
    request = Request(program, axis, halves, in_place)
    launch = LAUNCHES.get(key := (request, found)) or LAUNCHES.add(
        key, _planned(request, operands) or decline
    )
    return LAUNCHES.add(latest, launch)(*operands)  # type: ignore[no-any-return]


@selection.chooses_path
def _planned(request: Request, operands: Sequence[TensorOrNumber]) -> Launch | None:
    program, halves = request.program, request.halves
    x = operands[halves.subject_of(program) if halves else program.subject]
    if not isinstance(x, Tensor) or (request.axis is not None and not x.ndim):
        return None
    floats = [dtype for dtype in FLOATS if compute_type(dtype) is compute_type(x.dtype)]
    roles = [operand.role for operand in program.operands] + [Role.INPUT]
    for role, a in zip(roles, operands, strict=False):
        dtypes = {Role.MASK: [torch.bool], Role.LABEL: LABELS}.get(role, floats)
        if not (
            a.dtype in dtypes and a.device == x.device and a.numel()
            if isinstance(a, Tensor)
            else dtypes is floats
        ):
            return None
    if request.in_place and not _is_dense(x):
        return None
    kernels = kernels_for(x.device)
    return kernels.planned(request, operands) if kernels else None


def _is_dense(x: Tensor) -> bool:
    return x.permute(sorted(range(x.ndim), key=lambda axis: -x.stride()[axis])).is_contiguous()


def run(program: Program, operands: Sequence[TensorOrNumber], axis: int | None) -> Sequence[Tensor]:
    """The results for checked operands, with no regard to autograd."""
    compute = compute_type(common_type(program, operands))

    def prepared(a: Tensor) -> Tensor:
        a = a.to_dense() if a.is_sparse else a  # The gradient from a sparse embedding.
        return a.to(compute) if a.dtype in FLOATS and compute_type(a.dtype) is not compute else a

    operands = [prepared(a) if isinstance(a, Tensor) else a for a in operands]
    x: Any = operands[program.subject]
    if is_compiling() and kernels_for(x.device) is cpu and compiled.suits(program, operands):
        return compiled.call(program, operands, axis, run)
    return launched(program, operands, axis) or portable.run(program, operands, axis)
