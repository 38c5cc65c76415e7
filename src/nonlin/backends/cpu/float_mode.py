"""Kernels run in the default floating-point mode, whatever another library has set on the thread.

Flush-to-zero would otherwise make results depend on which thread computed them.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from nonlin.backends.cpu.ir import Function, Value
from nonlin.backends.cpu.targets import Target

_MXCSR_DEFAULT, _MXCSR_CONTROL = 0x1F80, 0xFFC0  # The other bits only record exceptions.


@contextmanager
def default_float_mode(code: Function, target: Target) -> Iterator[None]:
    if target.is_x86:
        slot = code.allocate("i32")
        code.intrinsic("void", "x86.sse.stmxcsr", slot)
        found, default = slot.load("i32"), code.literal("i32", _MXCSR_DEFAULT)
        unusual = ~(found & _MXCSR_CONTROL).equals(default)

        def switch_to(mode: Value) -> None:
            slot.store(mode)
            code.intrinsic("void", "x86.sse.ldmxcsr", slot)
    else:
        found, default = code.intrinsic("i64", "aarch64.get.fpcr"), code.integer(0)
        unusual = ~found.equals(default)

        def switch_to(mode: Value) -> None:
            code.intrinsic("void", "aarch64.set.fpcr", mode)

    with code.when(unusual):
        switch_to(default)
    yield
    with code.when(unusual):
        switch_to(found)
