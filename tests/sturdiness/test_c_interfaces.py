"""What generated code assumes about NumPy's C interface, held to the headers of the installed NumPy."""

import ctypes
import re
from pathlib import Path

import numpy as np
import pytest

from nonlin.adapters.numpy import fields, shortcut

HEADERS = "".join(
    Path(np.get_include(), "numpy", name).read_text(encoding="utf-8")
    for name in ("ndarraytypes.h", "__multiarray_api.h")
)


@pytest.mark.parametrize(
    ("assumed", "declaration"),
    [
        (shortcut._NEW_LIKE_ARRAY, r"define PyArray_NewLikeArray\b[^#]*PyArray_API\[(\d+)\]"),
        (shortcut._C_ORDER, r"define NPY_ARRAY_C_CONTIGUOUS +(\w+)"),
        (shortcut._FORTRAN_ORDER, r"define NPY_ARRAY_F_CONTIGUOUS +(\w+)"),
        (shortcut._WRITEABLE, r"define NPY_ARRAY_WRITEABLE +(\w+)"),
        (shortcut._LAY_OUT_AS_C, r"NPY_CORDER *= *(\w+)"),
        (shortcut._KEEP_ORDER, r"NPY_KEEPORDER *= *(\w+)"),
    ],
)
def test_constants(assumed, declaration):
    assert assumed == int(re.search(declaration, HEADERS)[1], 0)


def test_the_fields_of_an_array():
    x = np.empty((3, 5), np.float32).T

    def field(index, kind=ctypes.c_ssize_t):
        return kind.from_address(id(x) + object.__basicsize__ + 8 * index)

    assert field(-1).value == id(np.ndarray)
    assert field(fields._DATA).value == x.ctypes.data
    assert field(fields._NDIM, ctypes.c_int).value == 2
    assert field(fields._SHAPE, ctypes.POINTER(ctypes.c_ssize_t))[:2] == [5, 3]
    assert field(fields._STRIDES, ctypes.POINTER(ctypes.c_ssize_t))[:2] == [4, 20]
    assert field(fields._DTYPE).value == id(x.dtype)
    assert field(fields._FLAGS, ctypes.c_int).value == x.flags.num
