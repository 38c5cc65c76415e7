"""Hands generated source to Triton, and launches it by Triton's own public route."""

import contextlib
import functools
import itertools
import linecache
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import triton
import triton.language as tl

from nonlin.backends.gpu import elementwise, rows
from nonlin.backends.gpu.expressions import Table
from nonlin.backends.gpu.scheduling import Schedule
from nonlin.backends.gpu.signature import Signature
from nonlin.backends.gpu.source import Source

VERSION: str = triton.__version__

# The approximations ask for each fused multiply-add, and rely on subnormals.
_OPTIONS = {"enable_fp_fusion": False, "enable_reflect_ftz": False}

_serial_numbers = itertools.count()


@functools.cache
def is_interpreted() -> bool:
    """Triton's own library functions settle this when it is imported, so they are asked."""
    return not isinstance(tl.sum, triton.JITFunction)


def start_driver() -> None:
    """Raises if Triton cannot reach the GPU, as it cannot without a C compiler to build its launcher."""
    triton.runtime.driver.active.get_current_target()


@functools.lru_cache(maxsize=1024)
def source_of(signature: Signature) -> Source:
    return rows.generate(signature, signature.rows) if signature.rows else elementwise.generate(signature)


@functools.lru_cache(maxsize=1024)
def _function(source: Source) -> Any:
    # Triton reads a function's source back. An entry with no date is never checked against a file.
    name = f"<nonlin kernel {next(_serial_numbers)}>"
    linecache.cache[name] = (len(source.text), None, source.text.splitlines(keepends=True), name)
    namespace: dict[str, Any] = {"__name__": __name__, "tl": tl}
    exec(compile(source.text, name, "exec"), namespace)
    weakref.finalize(namespace["nonlin"], linecache.cache.pop, name, None)
    return triton.jit(namespace["nonlin"], do_not_specialize=source.unspecialised)


class Launcher:
    """Runs a schedule on the current device and stream. `place` puts a table of constants on that device."""

    def __init__(self, schedule: Schedule, place: Callable[[Table], Any]) -> None:
        source = source_of(schedule.signature)
        self._kernel = _function(source)[schedule.programs,]
        self._rest = (*map(place, source.tables), *schedule.integers, *schedule.tile)
        self._options = {"num_warps": schedule.warps, **_OPTIONS}
        self._context: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext
        if is_interpreted():
            from nonlin.backends.gpu import interpreter

            self._context = interpreter.like_a_gpu

    def __call__(self, operands: Sequence[Any]) -> None:
        with self._context():
            self._kernel(*operands, *self._rest, **self._options)
