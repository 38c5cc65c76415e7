"""Runs the CPU kernels on tensors' own memory, and on PyTorch's threads."""

import ctypes
import functools
import math
import mmap
from collections.abc import Callable, Sequence

from torch import Tensor

from nonlin.backends import selection
from nonlin.backends.cpu import planning
from nonlin.backends.cpu.driver import Axis
from nonlin.torch import internals, jobs
from nonlin.torch.launch import Launch, Layout, Task, arrange
from nonlin.torch.operands import Operand

_HUGE_PAGE = 2 << 20  # Bytes. A new result's page faults cost more than its arithmetic.
_FEW_TILES = 16
# Up to here PyTorch keeps an elementwise operation on one thread. Its threads hang in a forked process,
# so nonlin must not use them where PyTorch would not.
_PYTORCHS_GRAIN = 32_768


def planned(task: Task, operands: Sequence[Operand]) -> Launch:
    target, arrangement = selection.cpu_target(), arrange(task, operands)
    assert target is not None
    work = arrangement.work
    plan = planning.plan(work, target)
    shared = math.prod(work.shape) > _PYTORCHS_GRAIN or (task.program.rowwise and plan.tiles > 1)
    axes = [_evenly_tiled(axis) for axis in plan.axes] if shared and plan.tiles < _FEW_TILES else plan.axes
    job = planning.Plan.of(plan.kernel, axes).job(arrangement.offsets)
    allocators = [_allocator(layout) for layout in arrangement.results]
    launch = jobs.launcher(
        plan, job, operands, allocators, arrangement.sources, shared, work.precision, target
    )
    return arrangement.completed(launch)


def _evenly_tiled(axis: Axis) -> Axis:
    """PyTorch deals each thread the same number of tiles, so an odd or a short one leaves a thread idle."""
    if axis.tile >= axis.size:
        return axis
    return axis._replace(tile=math.ceil(axis.size / (2 * math.ceil(axis.size / axis.tile / 2))))


def _allocator(layout: Layout) -> Callable[[], Tensor]:
    new = functools.partial(internals.empty_on_cpu, *layout)
    size = math.prod(layout.shape) * layout.dtype.itemsize
    if size <= _HUGE_PAGE or not hasattr(mmap, "MADV_HUGEPAGE"):
        return new

    def new_in_huge_pages() -> Tensor:
        result: Tensor = new()
        gap = -result.data_ptr() % mmap.PAGESIZE
        _madvise()(result.data_ptr() + gap, size - gap, mmap.MADV_HUGEPAGE)
        return result

    return new_in_huge_pages


@functools.cache
def _madvise() -> Callable[..., int]:
    return ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)(
        ("madvise", ctypes.CDLL(None))
    )
