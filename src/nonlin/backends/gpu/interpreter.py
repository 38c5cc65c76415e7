"""Makes Triton's interpreter round as a GPU does, so that both can run the very same source."""

import contextlib
import ctypes
import threading
import warnings
from collections.abc import Iterator
from typing import Any
from unittest import mock

import ml_dtypes
import numpy as np
import triton.language as tl
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle, interpreter_builder

from nonlin.backends import selection
from nonlin.backends.cpu import kernels
from nonlin.backends.cpu.signature import Signature
from nonlin.backends.layouts import precision_of
from nonlin.backends.work import Access, Argument
from nonlin.graph import primitives as p
from nonlin.graph.nodes import apply

_TERMS = tuple(apply("input", value=name) for name in "abc")
_FMA = p.fma(*_TERMS)
_running = threading.Lock()  # The interpreter keeps its state in globals.
_Words = ctypes.c_int64 * 4
_Kernel = ctypes.CFUNCTYPE(None, _Words, ctypes.c_int64, ctypes.c_int64, _Words, _Words)


def _fma(a: Any, b: Any, c: Any) -> Any:
    """The interpreter's rounds twice, which ruins a range reduction. NumPy has none, but the CPU has."""
    target = selection.cpu_target()
    if target is None:
        raise RuntimeError("interpreting nonlin's Triton kernels needs a processor with fused multiply-add")
    terms = [np.array(term, order="C") for term in np.broadcast_arrays(a.data, b.data, c.data)]
    result, name = np.empty_like(terms[2]), c.data.dtype.name
    kernel = kernels.compiled(
        Signature(_TERMS, (_FMA,), (Argument(name, Access.DENSE),) * 4, precision_of(name)), target
    )
    pointers, unused = _Words(*(array.ctypes.data for array in (*terms, result))), _Words()
    _Kernel(kernel.code.address)(pointers, 1, result.size, unused, unused)  # One dense row has no strides.
    return TensorHandle(result, c.dtype.scalar)


def _cast(source: Any, dtype: Any) -> Any:
    """The interpreter truncates to bfloat16, where a GPU rounds to nearest."""
    if dtype.scalar == tl.bfloat16:
        return TensorHandle(source.data.astype(ml_dtypes.bfloat16).view(np.uint16), tl.bfloat16)
    if source.dtype.scalar == tl.bfloat16:
        return TensorHandle(source.data.view(ml_dtypes.bfloat16).astype(np.float32), tl.float32)
    return InterpreterBuilder.cast_impl(interpreter_builder, source, dtype)


def _splat(block: Any, scalar: Any) -> Any:
    """The interpreter would turn a comparison of two scalars into floats."""
    return TensorHandle(np.full(block.shape, scalar.data.flat[0]), scalar.dtype.scalar)


@contextlib.contextmanager
def like_a_gpu() -> Iterator[None]:
    """Only while one of nonlin's kernels runs: other kernels get the interpreter as it comes."""
    corrected = mock.patch.dict(
        vars(interpreter_builder), create_fma=_fma, cast_impl=_cast, create_splat=_splat
    )
    quiet = warnings.catch_warnings(action="ignore", category=RuntimeWarning)
    with _running, corrected, quiet, np.errstate(all="ignore"):
        yield
