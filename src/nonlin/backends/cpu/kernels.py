"""From a signature to a compiled kernel."""

import functools
import weakref
from dataclasses import dataclass
from typing import Protocol

from nonlin.backends.cpu import jit
from nonlin.backends.cpu.driver import MOST_OPERANDS
from nonlin.backends.cpu.elementwise import LongRows, ShortRows
from nonlin.backends.cpu.float_mode import default_float_mode
from nonlin.backends.cpu.ir import Function
from nonlin.backends.cpu.rows.across import AcrossRows
from nonlin.backends.cpu.rows.along import AlongRows
from nonlin.backends.cpu.rows.whole import WholeRows
from nonlin.backends.cpu.signature import ARGUMENTS, Signature, Sweep
from nonlin.backends.cpu.targets import Target
from nonlin.graph.nodes import walk

_BUILDERS: dict[Sweep, type[LongRows | ShortRows | AlongRows | AcrossRows | WholeRows]] = {
    Sweep.ELEMENTS: LongRows,
    Sweep.FEW_ELEMENTS: ShortRows,
    Sweep.ALONG_ROWS: AlongRows,
    Sweep.ACROSS_ROWS: AcrossRows,
    Sweep.WHOLE_ROWS: WholeRows,
}

_TASK_OPERATIONS = 40_000  # Vector operations: some microseconds, beside which sharing out is cheap.


MOST_KEPT = 1024  # The kernels that are kept though nothing uses them. Each takes about 50 kB.


@dataclass(frozen=True)
class Kernel:
    """Its machine code is freed once nothing refers to it."""

    code: jit.Code
    grain: int  # The elements in one task for a thread.


class Fixed(Protocol):
    """The signature of a kernel that has no graph, such as a matrix product. It writes its own code."""

    def emit(self, code: Function, target: Target) -> None: ...

    def __hash__(self) -> int: ...


_alive: weakref.WeakValueDictionary[tuple[Signature | Fixed, Target], Kernel] = weakref.WeakValueDictionary()


def generate(signature: Signature | Fixed, target: Target) -> tuple[Function, int]:
    """The kernel's code and its grain."""
    code = jit.new_function("kernel", "void", *ARGUMENTS)
    if not isinstance(signature, Signature):
        with default_float_mode(code, target):
            signature.emit(code, target)
        return code, 0
    if len(signature.arguments) > MOST_OPERANDS:
        raise ValueError(f"a kernel takes at most {MOST_OPERANDS} inputs, parameters and results together")
    builder = _BUILDERS[signature.sweep](code, signature, target)
    with default_float_mode(code, target):
        builder.emit()
    cost = sum(bool(node.args) for node in walk(builder.outputs)) + 3 * len(signature.arguments)
    return code, max(_TASK_OPERATIONS * builder.vectors.lanes // cost // 256, 1) * 256


@functools.lru_cache(maxsize=MOST_KEPT)
def compiled(signature: Signature | Fixed, target: Target) -> Kernel:
    with jit.compiling:  # Threads that race for a kernel share one compilation.
        if (kernel := _alive.get((signature, target))) is None:
            code, grain = generate(signature, target)
            kernel = _alive[signature, target] = Kernel(jit.compile_owned(code, target), grain)
        return kernel
