"""The two formats that graphs are computed in."""

import math
import struct
from dataclasses import dataclass


@dataclass(frozen=True)
class Precision:
    name: str
    bits: int
    fraction_bits: int
    exp_limit: float  # exp(x) and exp(-x) are normal floats up to here, with a little room

    @property
    def bias(self) -> int:
        return (1 << (self.bits - self.fraction_bits - 2)) - 1

    @property
    def eps(self) -> float:
        return 2.0**-self.fraction_bits

    @property
    def tiny(self) -> float:
        return 2.0 ** (1 - self.bias)

    @property
    def max(self) -> float:
        return (2 - self.eps) * 2.0**self.bias

    @property
    def max_of_input(self) -> float:
        """The largest number of the input's dtype. For 16-bit input, a graph is given that as a constant."""
        return self.max

    @property
    def shifter(self) -> float:
        """Adding this rounds a small float to an integer, and leaves that integer in the low bits."""
        return 1.5 / self.eps

    def round(self, value: float) -> float:
        if self.bits == 64:
            return value
        if abs(value) >= self.max + 2.0**self.bias * self.eps / 2:
            return math.copysign(math.inf, value)
        return float(struct.unpack("f", struct.pack("f", value))[0])

    def to_bits(self, value: float) -> int:
        return int.from_bytes(struct.pack("<f" if self.bits == 32 else "<d", self.round(value)), "little")

    def from_bits(self, pattern: int) -> float:
        return float(
            struct.unpack("<f" if self.bits == 32 else "<d", pattern.to_bytes(self.bits // 8, "little"))[0]
        )

    def split(self, high: float, low: float) -> tuple[float, float]:
        """The constant high + low as two floats of this precision."""
        rounded = self.round(high)
        return rounded, self.round((high - rounded) + low)


SINGLE = Precision("float32", 32, 23, 86.0)
DOUBLE = Precision("float64", 64, 52, 707.0)
