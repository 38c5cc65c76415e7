"""A NumPy allocator that puts every array against a forbidden page, so that touching it is a crash.

It also covers the results and temporaries that nonlin allocates.
"""

import ctypes
import mmap
import sys
from collections import defaultdict
from ctypes import c_size_t, c_void_p, py_object

from numpy._core._multiarray_umath import _ARRAY_API

PAGE = mmap.PAGESIZE
_NO_ACCESS = 1  # Windows's PAGE_NOACCESS.
_SET_HANDLER = 304  # PyDataMem_SetHandler's place in NumPy's C interface.

_mappings, _taken, _spare = [], {}, defaultdict(list)


def _python(name, *arguments):
    return ctypes.PYFUNCTYPE(*arguments)((name, ctypes.pythonapi))


def _fenced_pages(room):
    mapping = mmap.mmap(-1, room + 2 * PAGE)
    _mappings.append(mapping)
    first = ctypes.addressof(ctypes.c_char.from_buffer(mapping)) + PAGE
    for fence in (first - PAGE, first + room):
        page = c_void_p(fence), c_size_t(PAGE)
        if sys.platform == "win32":
            assert ctypes.windll.kernel32.VirtualProtect(*page, _NO_ACCESS, ctypes.byref(ctypes.c_ulong()))
        else:
            assert ctypes.CDLL(None).mprotect(*page, 0) == 0
    return first


def _allocate(size, side):
    room = -(-size // PAGE) * PAGE
    first = _spare[room].pop() if _spare[room] else _fenced_pages(room)
    address = first + room - size if side == "end" else first
    _taken[address] = first, room, size
    return address


def _free(_, address, size):
    first, room, _ = _taken.pop(address)
    _spare[room].append(first)


class _Handler(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char * 127),
        ("version", ctypes.c_uint8),
        ("context", c_void_p),
        ("malloc", ctypes.CFUNCTYPE(c_void_p, c_void_p, c_size_t)),
        ("calloc", ctypes.CFUNCTYPE(c_void_p, c_void_p, c_size_t, c_size_t)),
        ("realloc", ctypes.CFUNCTYPE(c_void_p, c_void_p, c_void_p, c_size_t)),
        ("free", ctypes.CFUNCTYPE(None, c_void_p, c_void_p, c_size_t)),
    )


def fence_arrays(side):
    """From now on, each new array has the forbidden page at its "start", or at its "end"."""

    def allocate(_, size):
        return _allocate(size, side)

    def allocate_zeros(_, count, item):
        return ctypes.memset(_allocate(count * item, side), 0, count * item)

    def reallocate(_, old, size):
        new = ctypes.memmove(_allocate(size, side), old, min(size, _taken[old][2]))
        _free(_, old, size)
        return new

    functions = (allocate, allocate_zeros, reallocate, _free)
    callbacks = [kind(function) for (_, kind), function in zip(_Handler._fields_[3:], functions, strict=True)]
    handler = _Handler(b"fence", 1, None, *callbacks)
    _python("Py_IncRef", None, py_object)(handler)  # Each array refers to it.
    new_capsule = _python("PyCapsule_New", py_object, c_void_p, ctypes.c_char_p, c_void_p)
    table = _python("PyCapsule_GetPointer", ctypes.POINTER(c_void_p), py_object, c_void_p)(_ARRAY_API, None)
    set_handler = ctypes.PYFUNCTYPE(py_object, py_object)(table[_SET_HANDLER])
    set_handler(new_capsule(ctypes.addressof(handler), b"mem_handler", None))
