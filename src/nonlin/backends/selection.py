"""Which code path runs: the best that the machine has, unless NONLIN_BACKEND forces one."""

import functools
import os
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from nonlin.backends.cpu import jit, targets

_Arguments = ParamSpec("_Arguments")
_T = TypeVar("_T")

PATHS = ("avx512", "avx2", "generic", "portable", "triton")


def forced_path() -> str:
    """What NONLIN_BACKEND names, or "" if it is not set."""
    forced = os.environ.get("NONLIN_BACKEND", "").strip().lower()
    if forced and forced not in PATHS:
        raise ValueError(f"NONLIN_BACKEND is {forced!r}, but must be one of {', '.join(PATHS)}")
    return forced


@functools.cache
def cpu_target() -> targets.Target | None:
    """The target that kernels are compiled for, or None on the portable path."""
    forced = forced_path()
    if forced == "portable":
        return None
    if forced == "triton":  # It takes tensors only, so other arrays get the machine's best.
        forced = ""
    runnable = targets.runnable()
    if forced and forced not in runnable:
        choices = ", ".join([*runnable, "portable"])
        raise RuntimeError(
            f"NONLIN_BACKEND is {forced!r}, which this processor cannot run; it can run {choices}"
        )
    try:
        jit.check_permission()
    except jit.Forbidden as error:
        if forced:
            raise RuntimeError(f"NONLIN_BACKEND is {forced!r}, but {error}; it can run portable") from error
        return None
    return runnable[forced] if forced else next(iter(runnable.values()), None)


def chooses_path(function: Callable[_Arguments, _T]) -> Callable[_Arguments, _T]:
    """Marks a function that asks for `cpu_target` and then compiles, before it writes anything.

    A process can give up executable memory at any time. The function then runs again, and gets no target.
    """

    @functools.wraps(function)
    def wrapper(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _T:
        try:
            return function(*args, **kwargs)
        except jit.Forbidden:
            cpu_target.cache_clear()
        return function(*args, **kwargs)

    return wrapper


def backend() -> str:
    """The name of the code path in use: "avx512", "avx2", "generic", "portable" or "triton"."""
    if forced_path() == "triton":
        return "triton"
    target = cpu_target()
    return "portable" if target is None else target.name
