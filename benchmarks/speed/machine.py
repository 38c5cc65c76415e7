"""Puts the process in a state that is fair to every contestant, and describes it."""

import ctypes
import datetime
import importlib.util
import os
import platform
import re
import subprocess
from importlib import metadata
from pathlib import Path

PACKAGES = ("nonlin", "llvmlite", "numpy", "scipy", "torch", "jax", "onnxruntime", "openvino")
M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8  # From glibc's malloc.h.
WARM_HEAP_BYTES = 256 << 20
ALL_CPUS = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else range(os.cpu_count())

# Each peer's switch. ONNX Runtime has none, and JAX's matrix products ignore XLA's.
AVX2_ONLY = {
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "OPENBLAS_CORETYPE": "Haswell",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",  # OpenVINO's, and that of PyTorch's oneDNN kernels.
    # torch.compile's cache does not tell vector widths apart, and code for another width corrupts memory.
    "TORCHINDUCTOR_CACHE_DIR": str(Path(__file__).parents[2] / "build" / "inductor-avx2"),
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}


def prepare(threads, path):
    """Call this before importing any array library: they size their thread pools as they load."""
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
    if path:
        os.environ.update({"NONLIN_BACKEND": path} | (AVX2_ONLY if path == "avx2" else {}))
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ[name] = str(threads)
    if importlib.util.find_spec("torch"):
        # OpenMP counts the CPUs as it loads. If it saw fewer than a later case's threads, these would sleep
        # between operations, and PyTorch would seem several times slower than it is.
        importlib.import_module("torch")
    if hasattr(os, "sched_setaffinity"):
        # Holds even a library that ignores its thread setting. CPU 0 tends to serve interrupts.
        os.sched_setaffinity(0, ALL_CPUS[-threads:])
    keep_freed_memory()

    import nonlin

    nonlin.set_num_threads(threads)


def keep_freed_memory():
    """Stop glibc from returning memory to the system.

    Otherwise an output is page-faulted in on every call, or never, depending on its size and on what
    was freed before it. That costs more than most activations do.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
        mallopt(M_ARENA_MAX, 1)
        # Aligned allocations (PyTorch's, XLA's) creep up the heap at first, so fault it in now.
        bytearray(b"\1") * WARM_HEAP_BYTES


def cpu_name():
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    fields = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    if "model name" not in fields:
        return platform.processor() or platform.machine()
    # A virtual machine often reports only the brand; the family and model identify the core.
    return f"{fields['model name']} (family {fields.get('cpu family')}, model {fields.get('model')})"


def commit():
    command = ["git", "rev-parse", "--short", "HEAD"]
    return subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True).stdout.strip()


def file_name(description):
    """Each kind of processor, code path and thread count has results of its own."""
    threads = f" {description['threads']} threads" * (description["threads"] > 1)
    return "-".join(
        re.findall(r"[a-z0-9]+", f"{description['cpu']} {description['backend']}{threads}".lower())
    )


def describe(options):
    import nonlin

    installed = {package.name.lower(): package.version for package in metadata.distributions()}
    return {
        "date": datetime.date.today().isoformat(),
        "cpu": cpu_name(),
        "system": f"{platform.system()} {platform.machine()}",
        "backend": str(nonlin.backend()),
        "threads": options.threads,
        "rounds": options.rounds,
        "versions": {"python": platform.python_version()}
        | {name: installed[name] for name in PACKAGES if name in installed},
    }
