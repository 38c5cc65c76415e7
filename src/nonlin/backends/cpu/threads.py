"""How many threads large arrays use, and starting them on first need."""

import contextlib
import ctypes
import functools
import operator
import os
import threading

from nonlin.backends.cpu import builtin, jit, pool
from nonlin.backends.cpu.allowance import usable_cpus
from nonlin.backends.cpu.pool import MOST_THREADS, Word
from nonlin.backends.cpu.targets import Target
from nonlin.backends.launches import LAUNCHES

state = (ctypes.c_int64 * pool.STATE_WORDS)()
# The address of `pool.caller` once the helpers are running, and 0 until then.
ready_caller = ctypes.c_int64()
for _shared in (state, ready_caller):
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(_shared))  # Helpers outlive this module at exit.

_allocate_lock = builtin.c_function("PyThread_allocate_lock", ctypes.c_void_p)
_acquire_lock = builtin.c_function("PyThread_acquire_lock", ctypes.c_int, ctypes.c_void_p, ctypes.c_int)

_changing = threading.Lock()
_requested: int | None = None
_started = 0


def set_num_threads(count: int) -> None:
    """Use up to `count` threads on large arrays, but no more than the usable CPUs.

    Results do not depend on it.
    """
    global _requested
    if isinstance(count, bool) or not hasattr(count, "__index__"):
        raise TypeError(f"the number of threads must be an integer, not {count!r}")
    if not 1 <= count <= MOST_THREADS:
        raise ValueError(f"the number of threads must be from 1 to {MOST_THREADS}, not {count}")
    with _changing:
        _requested = operator.index(count)
        ready_caller.value = 0
        team_size.cache_clear()
        LAUNCHES.clear()  # A layer is cut into tiles to suit the number of threads.


def get_num_threads() -> int:
    """The number of threads for large arrays: as set, else OMP_NUM_THREADS, else the usable CPUs."""
    if _requested is not None:
        return _requested
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if outermost.isdecimal() and int(outermost) > 0:
        return min(int(outermost), MOST_THREADS)
    return min(usable_cpus(), MOST_THREADS)


@functools.cache  # Finding the usable CPUs reads files.
def team_size() -> int:
    """How many threads a job is cut up for."""
    return min(get_num_threads(), usable_cpus())


def start(target: Target) -> None:
    global _started
    with _changing:
        count = min(get_num_threads(), usable_cpus())
        _give_lock(pool.CALLER)
        with contextlib.suppress(RuntimeError, jit.Forbidden):  # With no more threads, callers work alone.
            while _started < count - 1:
                _start_helper(target, _started + 1)
                _started += 1
        state[Word.THREADS] = count
        ready_caller.value = pool.caller(target)


def _give_lock(number: int) -> None:
    """A thread sleeps by waiting for its lock, so the lock starts out taken."""
    if not state[word := Word.SLEEPERS + 2 * number + 1]:
        _acquire_lock(lock := _allocate_lock(), 1)
        state[word] = lock


def _start_helper(target: Target, number: int) -> None:
    _give_lock(number)
    life = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(pool.helper(target))
    threading.Thread(target=life, args=(state, number), name=f"nonlin-{number}", daemon=True).start()


def _forget_helpers() -> None:
    global _changing, _started
    _changing, _started = threading.Lock(), 0
    ready_caller.value = 0
    ctypes.memset(state, 0, ctypes.sizeof(state))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_helpers)
