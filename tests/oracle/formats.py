"""The four float formats."""

import ml_dtypes
import numpy as np

FLOAT16, BFLOAT16, FLOAT32, FLOAT64 = DTYPES = tuple(
    map(np.dtype, (np.float16, ml_dtypes.bfloat16, np.float32, np.float64))
)
finfo = ml_dtypes.finfo


def is_half(dtype):
    return dtype.itemsize == 2


def compute_type(dtype):
    return FLOAT32 if is_half(dtype) else dtype


def cast(values, dtype):
    """Round to `dtype`, quietly: overflow and signalling NaNs are expected here."""
    with np.errstate(all="ignore"):
        return np.asarray(values).astype(dtype, copy=False)


def eps(dtype):
    return float(finfo(dtype).eps)


def largest(dtype):
    return float(finfo(dtype).max)


def ulp(values, dtype):
    """The spacing of `dtype` at each float64 value; beyond its range, that of the top binade."""
    exponent_only = np.asarray(values, FLOAT64).view(np.uint64) & np.uint64(0x7FF << 52)
    info = finfo(dtype)
    return np.clip(exponent_only.view(FLOAT64), 2.0**info.minexp, 2.0 ** (info.maxexp - 1)) * eps(dtype)
