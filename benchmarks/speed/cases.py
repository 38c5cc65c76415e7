"""The functions and inputs to time, drawn from nonlin's registry."""

import functools
import inspect
import math
from dataclasses import dataclass

import ml_dtypes
import numpy as np
from numpy.lib.stride_tricks import as_strided

import nonlin

ROW_LENGTHS = {"rowwise": (100, 1000), "gated": (1000,), "resizing": (1000,)}

# The peers' tables spell out the same values, all exact in 16 bits. Other parameters keep their defaults.
PARAMETERS = {
    "acon": {"p2": 0.25, "beta": 1.5},  # The defaults would time silu again.
    "prelu": {"weight": 0.25},
    "scaled_tanh": {"alpha": 1.5, "beta": 0.75},
    "swish": {"beta": 1.5},  # The default would time silu again.
    "threshold": {"threshold": 0.5, "value": -1.0},
}
RANDOM = {"gumbel_softmax"}  # No two libraries draw the same noise, so answers cannot be compared.


def _sliced(shape, dtype):
    return normal((shape[0], 2 * shape[1]), dtype)[:, : shape[1]]


def _with_nan(x):
    return np.where(np.random.default_rng(1).random(x.shape) < 0.01, np.nan, x)


# Ways to lay out a matrix of this shape and dtype.
LAYOUTS = {
    "transposed": lambda shape, dtype: normal(shape[::-1], dtype).T,
    "every second element": lambda shape, dtype: normal((shape[0], 2 * shape[1]), dtype)[:, ::2],
    "half of each row": _sliced,
    "20 columns of 40": _sliced,
    "3 columns of 6": _sliced,
    "one row, broadcast": lambda shape, dtype: as_strided(x := normal(shape, dtype), strides=(0, x.itemsize)),
}
# What to make of normal draws, given the dtype's smallest normal number.
VALUES = {
    "tiny": lambda x, smallest: x * smallest**0.5,
    "subnormal": lambda x, smallest: x * smallest / 100,
    "saturated": lambda x, smallest: x * 100,
    "1% NaN": lambda x, smallest: _with_nan(x),
}


@dataclass(frozen=True)
class Case:
    name: str
    dtype: str
    shape: tuple[int, ...]
    variant: str = ""  # What is unusual about it. A key of LAYOUTS or VALUES also makes its input.
    axis: int = -1  # Peers have a spelling for other axes of softmax alone.
    weight_shape: tuple[int, ...] = ()  # For prelu with a weight for each channel.

    @property
    def label(self):
        if self.variant:
            return f"{self.name}: {self.variant}"
        return self.name if len(self.shape) == 1 else f"{self.name}, rows of {self.shape[-1]}"

    @property
    def checkable(self):
        """Whether plain float64 formulas can judge answers. On extreme values they cannot."""
        return self.name not in RANDOM and self.variant not in VALUES

    @property
    def weights(self):
        return (np.arange(math.prod(self.weight_shape)) / 64).reshape(self.weight_shape).astype(self.dtype)

    @property
    def activation(self):
        return nonlin.get(self.name)

    @property
    def keywords(self):
        _, *parameters = inspect.signature(self.activation).parameters.values()
        named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        required = {p.name: 0.5 for p in named if p.default is p.empty}
        axis = {} if self.activation.kind == "elementwise" else {"axis": self.axis}
        weights = {"weight": self.weights} if self.weight_shape else {}
        return required | axis | PARAMETERS.get(self.name, {}) | weights

    @functools.cached_property
    def x(self):
        if self.variant in LAYOUTS:
            return LAYOUTS[self.variant](self.shape, self.dtype)
        if self.variant not in VALUES:
            return normal(self.shape, self.dtype)
        x, smallest = aligned(self.shape, self.dtype), float(ml_dtypes.finfo(self.dtype).smallest_normal)
        x[...] = VALUES[self.variant](normal(self.shape, "float64"), smallest)
        return x


def select(options, dtype, sizes, kinds=("elementwise", "rowwise", "gated", "resizing")):
    """A case for each registered function that the options select, at each size and row length."""
    for name in filter(options.selects, nonlin.names()):
        kind = nonlin.get(name).kind
        if kind in kinds:
            for length in ROW_LENGTHS.get(kind, (None,)):
                for size in sizes:
                    yield Case(name, dtype, (max(1, size // length), length) if length else (size,))


def aligned(shape, dtype):
    """An uninitialised array that starts on a cache line, as the frameworks' own tensors do."""
    nbytes = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.empty(nbytes + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + nbytes].view(dtype).reshape(shape)


@functools.lru_cache(maxsize=16)
def normal(shape, dtype, seed=0):
    """Draws from N(0, 3^2). Cached, so callers must not write to them."""
    array = aligned(shape, dtype)
    array[...] = np.random.default_rng(seed).normal(0, 3, shape)
    return array
