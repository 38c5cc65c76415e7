"""The functions and inputs to time, drawn from nonlin's registry."""

import functools
import inspect
from dataclasses import dataclass

import ml_dtypes  # noqa: F401 (teaches NumPy the name "bfloat16")
import numpy as np

import nonlin

ROW_LENGTHS = {"rowwise": (100, 1000), "gated": (1000,)}

# The peers' tables spell out the same values, all exact in 16 bits. Other parameters keep their defaults.
PARAMETERS = {
    "prelu": {"weight": 0.25},
    "scaled_tanh": {"alpha": 1.5, "beta": 0.75},
    "swish": {"beta": 1.5},  # The default would time silu again.
    "threshold": {"threshold": 0.5, "value": -1.0},
}
RANDOM = {"gumbel_softmax"}  # No two libraries draw the same noise, so answers cannot be compared.


@dataclass(frozen=True)
class Case:
    name: str
    dtype: str
    shape: tuple[int, ...]

    @property
    def label(self):
        return self.name if len(self.shape) == 1 else f"{self.name}, rows of {self.shape[-1]}"

    @property
    def activation(self):
        return nonlin.get(self.name)

    @property
    def keywords(self):
        _, *parameters = inspect.signature(self.activation).parameters.values()
        named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        required = {p.name: 0.5 for p in named if p.default is p.empty}
        axis = {} if self.activation.kind == "elementwise" else {"axis": -1}
        return required | axis | PARAMETERS.get(self.name, {})

    @property
    def x(self):
        return normal(self.shape, self.dtype)


def select(options, dtype, sizes, kinds=("elementwise", "rowwise", "gated")):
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
