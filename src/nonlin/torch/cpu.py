"""Runs the CPU kernels on tensors' own memory, and on PyTorch's threads."""

import ctypes
import functools
import mmap
from collections.abc import Callable, Sequence

from torch import Tensor

from nonlin.backends import selection
from nonlin.backends.cpu import planning
from nonlin.graph.program import ROW_SCANS, Program
from nonlin.torch import jobs
from nonlin.torch.launch import Allocate, Launch
from nonlin.torch.operands import Operand, Split

_HUGE_PAGES_FROM = 4 << 20  # Bytes. From here on, page faults cost more than the arithmetic.


@functools.cache
def _madvise() -> Callable[..., int]:
    return ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)(
        ("madvise", ctypes.CDLL(None))
    )


class _CpuLaunch(Launch):
    def _runner(self, work: planning.Work, offsets: list[int], piece: int | None) -> Callable[..., None]:
        target = selection.cpu_target()
        assert target is not None
        return jobs.runner(planning.plan(work, target).job(offsets), work.precision, target)

    def _adjusted(self, new: Allocate, size: int) -> Allocate:
        if size < _HUGE_PAGES_FROM or not hasattr(mmap, "MADV_HUGEPAGE"):
            return new

        def new_in_huge_pages(x: Tensor) -> Tensor:
            result = new(x)
            gap = -result.data_ptr() % mmap.PAGESIZE
            _madvise()(result.data_ptr() + gap, size - gap, mmap.MADV_HUGEPAGE)
            return result

        return new_in_huge_pages


def has_kernels() -> bool:
    return selection.cpu_target() is not None


def planned(
    program: Program, operands: Sequence[Operand], axis: int | None, split: Split | None, in_place: bool
) -> Launch | None:
    return None if program.ops & ROW_SCANS else _CpuLaunch(program, operands, axis, split, in_place)
