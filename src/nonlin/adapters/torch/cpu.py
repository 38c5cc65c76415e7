"""Runs the CPU kernels on tensors' own memory, and on PyTorch's threads.

Generated code reads tensors through DLPack's exchange interface, and reaches the threads through PyTorch's
stable C interface.
"""

import ctypes
import functools
import math
import mmap
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from nonlin.adapters.torch import internals
from nonlin.adapters.torch.internals import (
    BYTE_OFFSET,
    CPU_DEVICE,
    DATA,
    DEVICE,
    RANK_AND_DTYPE,
    SHAPE,
    STRIDES,
)
from nonlin.adapters.torch.launch import Request, launch_for
from nonlin.adapters.torch.operands import TensorOrNumber, layout_of
from nonlin.backends import selection
from nonlin.backends.cpu.driver import Job, tile_runner
from nonlin.backends.cpu.ir import Value
from nonlin.backends.cpu.launcher import LaunchBuilder, launcher
from nonlin.backends.cpu.scheduling import Schedule, schedule
from nonlin.backends.cpu.targets import Target
from nonlin.backends.launches import Launch
from nonlin.backends.layouts import Layout, span
from nonlin.backends.planner import Call, Plan, plan
from nonlin.graph.caching import cached_property
from nonlin.graph.network.nodes import TOTAL

_HUGE_PAGE = 2 << 20  # Bytes. A new result's page faults cost more than its arithmetic.
# Up to here PyTorch keeps an elementwise operation on one thread. Its threads hang in a forked process,
# so nonlin must not use them where PyTorch would not.
_PYTORCHS_GRAIN = 32_768

_NUMBER = 0  # No tensor has this word for its rank and dtype.
_METHODS = {name: getattr(Tensor, name) for name in ("is_neg", "storage_offset", "untyped_storage")}
_METHODS["nbytes"] = torch.UntypedStorage.nbytes


def planned(request: Request, operands: Sequence[TensorOrNumber]) -> Launch:
    target = selection.cpu_target()
    assert target is not None

    scheduler = functools.partial(schedule, target)

    def launch(work: Plan[Schedule]) -> Launch:
        shared = work.elements > _PYTORCHS_GRAIN or (request.program.rowwise and work.schedule.tiles > 1)
        layouts = [layout_of(a) if isinstance(a, Tensor) else None for a in operands]
        return launch_of(work, layouts, target, shared)

    def adder(sums: Layout) -> Launch:
        """A kernel takes a fraction of the time of PyTorch's sum in float64, and is compensated instead."""
        work = plan(Call(TOTAL, 0, sums.dtype, [sums]), scheduler, lambda _: sums.element_strides[1:])
        return launch_of(work, [sums], target, work.elements > _PYTORCHS_GRAIN)

    return launch_for(request, operands, scheduler, launch, adder)


def launch_of(plan: Plan[Schedule], layouts: Sequence[Layout | None], target: Target, shared: bool) -> Launch:
    """For tensors with these layouts, and a number wherever there is None."""
    notes = [word for layout in layouts for word in _expected(layout)]
    return launcher(_Builder, plan, target, [*map(_allocator, plan.buffers)], notes, [shared])


@functools.lru_cache(maxsize=256)
def _expected(layout: Layout | None) -> list[int]:
    """The words that `_Builder` compares an argument with."""
    if layout is None:
        return [_NUMBER]
    dtype, axes = getattr(torch, layout.dtype), zip(layout.shape, layout.element_strides, strict=True)
    return [
        internals.rank_and_dtype(len(layout.shape), dtype),
        dtype.itemsize,
        span(layout.shape, layout.element_strides) * dtype.itemsize,
        *(n for axis in axes for n in axis),
    ]


class _Builder(LaunchBuilder):
    @cached_property
    def view(self) -> Value:
        """The DLTensor of the tensor that was looked at last."""
        return self.code.allocate("[6 x i64]")

    def is_number(self, argument: Value) -> Value:
        self.kind = self.next_note()
        self.require(self.kind.equals(_NUMBER).equals(self.has_type(argument, float)))
        return self.kind.equals(_NUMBER)

    def address(self, new: Value) -> Value:
        return self.code.select(self.look_at(new), self.address_in_view(), 0).cast("inttoptr", "ptr")

    def ask(self, name: str, value: Value) -> Value:
        """A new reference to what a method returns."""
        answer = self.python("ptr", "PyObject_CallOneArg", self.code.address(id(_METHODS[name])), value)
        self.code.jump_if(answer.equals(self.code.address(0)), self.failed)
        return answer

    def ask_integer(self, name: str, value: Value) -> Value:
        answer = self.ask(name, value)
        number = self.python("i64", "PyLong_AsLongLong", answer)
        self.python("void", "Py_DecRef", answer)
        return number

    def look_at(self, tensor: Value) -> Value:
        """Fill the view, and say whether that worked. It does not for a sparse, nested or batched tensor."""
        return self.code.call("i32", self.code.address(internals.view_tensor()), tensor, self.view).equals(0)

    def address_in_view(self) -> Value:
        return self.view.word(DATA).load() + self.view.word(BYTE_OFFSET).load()

    def checked_address(self, tensor: Value) -> Value:
        """The job reads whatever is there, so nothing about the tensor is taken on trust."""
        view = self.view
        self.require(self.has_type(tensor, Tensor) | self.has_type(tensor, torch.nn.Parameter))
        self.require(self.look_at(tensor))
        self.require(view.word(DEVICE).load("i32").equals(CPU_DEVICE))
        self.require(view.word(RANK_AND_DTYPE).load().equals(self.kind))
        item, reach = self.next_note(), self.next_note()
        with self.code.loop(0, view.word(RANK_AND_DTYPE).load("i32").cast("sext", "i64")) as axis:
            for field in SHAPE, STRIDES:
                self.require(view.word(field).load("ptr").word(axis).load().equals(self.next_note()))
        self.require(self.ask_integer("is_neg", tensor).equals(0))

        start = self.ask_integer("storage_offset", tensor) * item
        storage = self.ask("untyped_storage", tensor)
        size = self.ask_integer("nbytes", storage)
        self.python("void", "Py_DecRef", storage)
        self.require(start + reach <= size)
        address = self.address_in_view()
        self.require(~address.equals(start))  # Autograd's zeros have a storage with no memory.
        return address

    def run(self, job: Value) -> None:
        """A job that is not shared among threads is short, and keeps the GIL."""
        code, tiles, runner = self.code, Job(job).tiles(), self.code.address(tile_runner(self.target))
        shared = self.next_note() > 0
        with code.when(~shared):
            code.call("void", runner, 0, tiles, job)
        with code.when(shared):
            thread = self.python("ptr", "PyEval_SaveThread")
            # A pool of nonlin's own would fight with PyTorch's, so without that there is one thread.
            if parallel_for := internals.parallel_for():
                # It reports only exceptions, and the runner throws none.
                code.call("i32", code.address(parallel_for), 0, tiles, 1, runner, job)
            else:
                code.call("void", runner, 0, tiles, job)
            self.python("void", "PyEval_RestoreThread", thread)


def _allocator(layout: Layout) -> Callable[[], Tensor]:
    dtype = getattr(torch, layout.dtype)
    new = functools.partial(internals.empty_on_cpu, layout.shape, layout.element_strides, dtype)
    size = math.prod(layout.shape) * dtype.itemsize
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
