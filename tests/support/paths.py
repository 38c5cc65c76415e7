"""Switches the code path within one process."""

import contextlib
import os
from unittest import mock

from nonlin.adapters.layers.routing import script_for
from nonlin.backends import selection
from nonlin.backends.cpu import kernels, targets
from nonlin.backends.launches import LAUNCHES
from tests.support import avx512_emulation

_NATIVE = targets.runnable()
_EMULATED = {"avx512": avx512_emulation.install(_NATIVE["avx2"])} if list(_NATIVE)[:1] == ["avx2"] else {}

PATHS = (*_EMULATED, *_NATIVE, "portable")


def _forget_path():
    selection.cpu_target.cache_clear()
    LAUNCHES.clear()
    script_for.cache_clear()


def forget_kernels():
    """Empty every cache that owns a kernel, as enough new formulas would."""
    _forget_path()
    kernels.compiled.cache_clear()


@contextlib.contextmanager
def use_path(name):
    with mock.patch.dict(os.environ, NONLIN_BACKEND=name), mock.patch.dict(_NATIVE, _EMULATED):
        _forget_path()
        try:
            yield name
        finally:
            _forget_path()
