"""Linux limits a process's mappings. Each compiled function keeps three, and LLVM crashes without them."""

from pathlib import Path

CHECK_EVERY = 256  # Compiled functions. Counting the mappings can take as long as compiling one.
_SPARE = 2000
_LIMIT, _IN_USE = Path("/proc/sys/vm/max_map_count"), Path("/proc/self/maps")


def check_room() -> None:
    if _LIMIT.exists() and _IN_USE.read_bytes().count(b"\n") + _SPARE > int(_LIMIT.read_text()):
        raise MemoryError(
            "this process has no memory mappings left for more kernels: keep fewer formulas in use at "
            "once, make a constant that varies among them a parameter, or raise vm.max_map_count"
        )
