"""The instruction sets that kernels are generated for."""

import functools
from dataclasses import dataclass

import llvmlite.binding as llvm

from nonlin.backends.cpu import avx2, avx512
from nonlin.backends.cpu.rows import searches
from nonlin.graph.approximations import fused
from nonlin.graph.expansion import Dialect

_VECTOR_OPS = frozenset(
    {"fma", "lookup", "bit_pattern", "bit_add", "bit_and", "bit_xor", "bit_shift_left", "bit_shift_right"}
    | {"unless_nan", "row_sum_but_largest"}
)
_PLAIN = Dialect(_VECTOR_OPS | searches.NATIVE, fused.APPROXIMATIONS | searches.APPROXIMATIONS)
_AVX2 = Dialect(_PLAIN.native | avx2.NATIVE, {**_PLAIN.own, **avx2.APPROXIMATIONS})
_AVX512 = Dialect(_PLAIN.native | avx512.NATIVE, {**_PLAIN.own, **avx512.APPROXIMATIONS})


@dataclass(frozen=True, eq=False)
class Target:
    name: str
    triple: str
    features: tuple[str, ...]
    vector_bits: int
    dialect: Dialect
    masked_bytes: int  # Elements of at least this size have masked loads. At 1, stores are masked too.
    tuning: str = "generic"

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86")

    @property
    def registers(self) -> int:
        """How many vectors the processor holds."""
        return 16 if self.is_x86 and self.vector_bits < 512 else 32


def x86_targets(triple: str, tuning: str) -> list[Target]:
    """Best first. Every one needs FMA and F16C, without which LLVM would call the C library."""
    narrow = ("avx2", "fma", "f16c")
    wide = (*narrow, "avx512f", "avx512dq", "avx512bw", "avx512vl")
    return [
        Target("avx512", triple, wide, 512, _AVX512, 1, tuning),
        Target("avx2", triple, narrow, 256, _AVX2, 4, tuning),
        Target("generic", triple, ("avx", "fma", "f16c"), 128, _PLAIN, 16, tuning),
    ]


def arm_target(triple: str, tuning: str = "generic") -> Target:
    return Target("generic", triple, ("neon",), 128, _PLAIN, 16, tuning)


@functools.cache
def runnable() -> dict[str, Target]:
    """The targets that this machine can run, best first."""
    triple, tuning = llvm.get_process_triple(), llvm.get_host_cpu_name()
    if triple.startswith(("aarch64", "arm64")):
        return {"generic": arm_target(triple, tuning)}
    if not triple.startswith("x86_64"):
        return {}
    return {t.name: t for t in x86_targets(triple, tuning) if host_features().issuperset(t.features)}


@functools.cache
def host_features() -> frozenset[str]:
    """By LLVM's names. There are none where LLVM cannot find them out."""
    try:
        return frozenset(name for name, present in llvm.get_host_cpu_features().items() if present)
    except RuntimeError:
        return frozenset()
