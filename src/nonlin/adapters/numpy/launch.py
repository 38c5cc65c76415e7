"""Makes the launch for a call on ndarrays. It does not check their layouts, so `key_of` must."""

import ctypes
import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from nonlin.adapters.numpy.arguments import DATA_OFFSET, Array, name_of
from nonlin.backends.cpu import pool, threads
from nonlin.backends.cpu.driver import Job, tile_runner
from nonlin.backends.cpu.ir import Value
from nonlin.backends.cpu.launcher import LaunchBuilder, launcher
from nonlin.backends.cpu.scheduling import Schedule, schedule
from nonlin.backends.cpu.targets import Target
from nonlin.backends.launches import LAUNCHES, Launch
from nonlin.backends.layouts import Layout
from nonlin.backends.planner import Call, Plan, plan

_CACHE_LINE = 64
_word_at = ctypes.c_ssize_t.from_address


def address_of(array: Array) -> int:
    """The data pointer. `array.ctypes` takes five times as long."""
    return _word_at(id(array) + DATA_OFFSET).value


def layouts_of(arrays: Sequence[Array]) -> tuple[Layout, ...]:
    return tuple([Layout(array.shape, array.strides, name_of(array.dtype)) for array in arrays])


def aligned_empty(
    shape: Sequence[int], dtype: Any, alignment: int = _CACHE_LINE, strides: Sequence[int] | None = None
) -> Array:
    raw = np.empty(np.dtype(dtype).itemsize * math.prod(shape) + alignment, np.uint8)
    return ndarray(shape, dtype, raw, -address_of(raw) % alignment, strides)


def allocator(layout: Layout) -> Callable[[], Array]:
    new: Callable[..., Array] = ndarray
    return functools.partial(new, layout.shape, np.dtype(layout.dtype), None, 0, layout.strides)


def key_of(context: Hashable, operands: Sequence[Any], out: Any) -> Hashable | None:
    """All that checking and planning look at, or None unless the call has only ndarrays and floats."""
    key = [context]
    for value in operands:
        if type(value) is ndarray:
            key.append((value.shape, value.strides, value.dtype))
        elif type(value) is float:
            key.append(None)
        else:
            return None
    if out is None:
        return tuple(key)
    if type(out) is not ndarray or not out.flags.writeable:
        return None
    for value in operands:
        if value is not out and type(value) is ndarray and np.may_share_memory(value, out):
            return None
        key.append(value is out)
    return (*key, out.shape, out.strides, out.dtype)


class ArrayLaunchBuilder(LaunchBuilder):
    def address(self, new: Value) -> Value:
        return (new + DATA_OFFSET).load("ptr")

    def run(self, job: Value) -> None:
        code, thread = self.code, self.python("ptr", "PyEval_SaveThread")
        for shared in code.either(self.next_note() > 0):
            if shared:
                state = code.address(ctypes.addressof(threads.state))
                code.call("void", code.address(pool.caller(self.target)), state, job)
            else:
                code.call("void", code.address(tile_runner(self.target)), 0, Job(job).tiles(), job)
        self.python("void", "PyEval_RestoreThread", thread)


def launch_for(call: Call, target: Target) -> Launch:
    """The call's layouts must be in tuples."""
    key = call, target
    return LAUNCHES.get(key) or LAUNCHES.add(key, _new_launch(call, target))


def _new_launch(call: Call, target: Target) -> Launch:
    planned = plan(call, functools.partial(schedule, target))
    run = runnable(ArrayLaunchBuilder, planned, target, [*map(allocator, planned.buffers)], ())
    totals = planned.totals

    def with_totals(*arrays: Any) -> tuple[Any, ...]:
        return tuple([_total(a, totals[i]) if i in totals else a for i, a in enumerate(run(*arrays) or ())])

    return with_totals if totals else run


def runnable(
    builder: type[ArrayLaunchBuilder],
    planned: Plan[Schedule],
    target: Target,
    allocators: Sequence[Callable[[], Array]],
    notes: Sequence[int],
) -> Launch:
    """A launch that first starts the threads, if it has work for them."""
    shared = planned.schedule.is_worth_sharing
    run = launcher(builder, planned, target, allocators, notes, [shared])

    def with_threads(*arrays: Any) -> Any:
        if not threads.ready_caller.value:
            threads.start(target)
        return run(*arrays)

    return with_threads if shared else run


@np.errstate(all="ignore")
def _total(partial_sums: Array, dtype: str) -> Array:
    return np.asarray(np.add.reduce(partial_sums, 0, np.float64), dtype)
