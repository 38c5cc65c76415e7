"""Picks what runs a program: a kernel for the tensors' device, or else PyTorch's own operations."""

from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.overrides import has_torch_function_unary

from nonlin.backends import selection
from nonlin.graph.program import Program
from nonlin.torch import cpu, cuda, portable
from nonlin.torch.internals import is_transformed, is_watched, view_tensor
from nonlin.torch.launch import Launch, Task
from nonlin.torch.operands import FLOATS, PLAIN, Operand, common_type, compute_type, layouts

_MOST_LAUNCHES = 4096
# By task and the operands' layouts. Callers also keep the latest here by size, which is quicker to find.
LAUNCHES: dict[tuple[Any, ...], Any] = {}


class Kernels(Protocol):
    """What a module must have to serve one type of device."""

    def planned(self, task: Task, operands: Sequence[Operand]) -> Launch | None:
        """A launch for operands laid out as these are, or None to leave them to the portable path.

        No tensor is empty, and all have one compute type.
        """


def kernels_for(device: torch.device) -> Kernels | None:
    if cuda.serves(device):
        return cuda
    return cpu if device.type == "cpu" and selection.cpu_target() and view_tensor() else None


def is_ordinary(x: Any) -> bool:
    """Whether x is a dense float tensor on the CPU, and nothing but reverse mode follows its operations."""
    return (
        not is_compiling()
        and type(x) in PLAIN
        and not has_torch_function_unary(x)
        and x.is_cpu
        and x.dtype in FLOATS
        and x.layout is torch.strided
        and not (x.is_nested or is_transformed() or is_watched())
    )


def launched(
    program: Program, operands: Sequence[Any], axis: int | None, in_place: bool = False
) -> tuple[Tensor, ...] | None:
    """The results, if a kernel can take these arguments as they are. Autograd sees nothing of it."""
    if is_watched():
        return None
    key = in_place, program, axis, type(operands[0]) in PLAIN and operands[0].numel()
    launch: Launch | None = LAUNCHES.get(key)
    if launch and (results := launch(*operands)) is not None:
        return results
    launch = LAUNCHES[key] = find(Task(program, axis, None, in_place), operands)
    return launch(*operands) if launch else None


def find(task: Task, operands: Sequence[Any]) -> Launch | None:
    if len(LAUNCHES) >= _MOST_LAUNCHES:
        LAUNCHES.clear()
    if (found := layouts(operands)) is None:
        return None
    try:
        launch: Launch | None = LAUNCHES[task, found]
    except KeyError:
        launch = LAUNCHES[task, found] = _planned(task, operands)
    return launch


@selection.chooses_path
def _planned(task: Task, operands: Sequence[Operand]) -> Launch | None:
    program = task.program
    x = operands[program.operands.index(program.subject)]
    if program.row_inputs or not isinstance(x, Tensor) or (task.axis is not None and not x.ndim):
        return None
    masks = {index for index, leaf in enumerate(program.operands) if leaf.op == "mask"}
    for index, a in enumerate(operands):
        if not isinstance(a, Tensor):
            usable = index not in masks
        elif index in masks:
            usable = a.dtype is torch.bool
        else:
            usable = a.dtype in FLOATS and compute_type(a.dtype) is compute_type(x.dtype)
        if not usable or (isinstance(a, Tensor) and (a.device != x.device or not a.numel())):
            return None
    if task.in_place and not _is_dense(x):
        return None
    kernels = kernels_for(x.device)
    return kernels.planned(task, operands) if kernels else None


def _is_dense(x: Tensor) -> bool:
    return x.permute(sorted(range(x.ndim), key=lambda axis: -x.stride()[axis])).is_contiguous()


def run(program: Program, operands: Sequence[Operand], axis: int | None) -> Sequence[Tensor]:
    """The results for checked operands, with no regard to autograd."""
    compute = compute_type(common_type(program, operands))

    def prepared(a: Tensor) -> Tensor:
        a = a.to_dense() if a.is_sparse else a  # The gradient from a sparse embedding.
        return a.to(compute) if a.dtype in FLOATS and compute_type(a.dtype) is not compute else a

    operands = [prepared(a) if isinstance(a, Tensor) else a for a in operands]
    return launched(program, operands, axis) or portable.run(program, operands, axis)
