"""Which code path runs: the best that the machine has, unless NONLIN_BACKEND forces one."""

import functools
import os

from nonlin.backends.cpu import targets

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
    return runnable[forced] if forced else next(iter(runnable.values()), None)


def backend() -> str:
    """The name of the code path in use: "avx512", "avx2", "generic", "portable" or "triton"."""
    if forced_path() == "triton":
        return "triton"
    target = cpu_target()
    return "portable" if target is None else target.name
