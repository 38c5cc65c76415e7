"""How many CPUs the process may use at once, by its affinity and its container's quota."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_MEMBERSHIPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def usable_cpus() -> int:
    present = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([present or 1, *_quotas()])


def _quotas() -> Iterator[int]:
    """The limits of the process's Linux control group and of those above it, rounded up to whole CPUs.

    A container often has its own group mounted at the top, and the path to it then leads nowhere.
    """
    with contextlib.suppress(OSError, ValueError):
        for line in _MEMBERSHIPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers:  # Version 2.
                top, files = _GROUPS, ["cpu.max"]
            elif "cpu" in controllers.split(","):
                top, files = _GROUPS / "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
            else:
                continue
            group = PurePosixPath(path.lstrip("/"))
            for folder in group, *group.parents:
                with contextlib.suppress(OSError, ValueError):  # A group with no limit says "max", or -1.
                    quota, period = map(int, " ".join((top / folder / f).read_text() for f in files).split())
                    if quota > 0:
                        yield math.ceil(quota / period)
