"""Scratch memory for the threads that run layers: a fixed number of slots, each claimed for one tile.

It is mapped once and kept, because the page faults of new memory would cost more than a small network does.
Only the pages that have been used take up room.
"""

import contextlib
import ctypes
import mmap
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

from nonlin.backends.cpu import jit
from nonlin.backends.cpu.allowance import usable_cpus
from nonlin.backends.cpu.ir import Function, Value
from nonlin.backends.cpu.pool import python_function, yield_cpu

SLOT_BYTES = 4 << 20
_LINE_WORDS = 8


class _Slots(NamedTuple):
    length: int
    memory: int
    busy: Any  # A cache line for each slot, and then one for the number of the next slot to try.
    owners: Any  # The thread that had each slot last.


@jit.once
def _slots() -> _Slots:
    count = 2 * usable_cpus()
    memory = mmap.mmap(-1, count * SLOT_BYTES, access=mmap.ACCESS_COPY)  # Private, even after a fork.
    with contextlib.suppress(AttributeError, OSError):  # Huge pages spread evenly over a cache's sets.
        memory.madvise(mmap.MADV_HUGEPAGE)
    start = ctypes.c_char.from_buffer(memory)
    busy, owners = (ctypes.c_int64 * ((count + 1) * _LINE_WORDS))(), (ctypes.c_int64 * count)()
    for kept in start, busy, owners:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(kept))  # A daemon thread may be using them at exit.
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: ctypes.memset(busy, 0, ctypes.sizeof(busy)))
    return _Slots(count, ctypes.addressof(start), busy, owners)


@contextlib.contextmanager
def claimed(code: Function) -> Iterator[Value]:
    """The address of a slot that no other thread is using. A thread prefers the one that is in its cache."""
    slots = _slots()
    busy, owners = (code.address(ctypes.addressof(words)) for words in (slots.busy, slots.owners))
    me = code.call("i32", python_function(code, "PyThread_get_thread_ident")).cast("zext", "i64")
    slot, found = code.variable(0), code.label()

    def take(number: Value) -> None:
        slot.set(number)
        was_busy = code.emit("i64", f"atomicrmw xchg {busy.word(number * _LINE_WORDS)}, i64 1 acquire")
        with code.when(was_busy.equals(0)):
            with code.when(~owners.word(number).load().equals(me)):
                owners.word(number).store(me)
            code.jump_if(code.literal("i1", "true"), found)

    with code.loop(0, slots.length) as number, code.when(owners.word(number).load().equals(me)):
        take(number)
    with code.repeat():
        turn = code.emit("i64", f"atomicrmw add {busy.word(slots.length * _LINE_WORDS)}, i64 1 monotonic")
        take(turn % slots.length)
        yield_cpu(code)
    code.place(found)
    mine = slot.get()
    yield code.address(slots.memory) + mine * SLOT_BYTES
    code.do(f"store atomic i64 0, {busy.word(mine * _LINE_WORDS)} release, align 8")
