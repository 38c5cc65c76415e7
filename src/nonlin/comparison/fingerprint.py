"""A digest of an object's content that is the same in every process, for the cache's keys."""

import hashlib
import io
import pickle
import sys
import types
from pathlib import Path
from typing import Any

import numpy as np

from nonlin.function import Activation
from nonlin.graph.nodes import to_listing

_LIBRARY_FOLDERS = frozenset({"site-packages", "dist-packages"})  # Code there is known by its version.


def fingerprint(value: Any) -> str:
    stream = io.BytesIO()
    _ByContent(stream).dump(value)
    return hashlib.sha256(stream.getbuffer()).hexdigest()


class _ByContent(pickle.Pickler):
    """Pickle records a function by its name, which stays the same when its author edits it."""

    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream, protocol=5)
        self._seen: dict[int, Any] = {}

    def persistent_id(self, value: Any) -> Any:
        """What stands in for the value, or None to pickle it as usual."""
        if isinstance(value, Activation):
            binding = value._binding
            return repr(to_listing(binding.variant.graph)), binding.numbers, binding.rng
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).digest()
        if isinstance(value, set | frozenset):
            return sorted(map(fingerprint, value))
        if isinstance(value, types.CodeType):
            return value.co_code, value.co_consts, value.co_names
        if isinstance(value, staticmethod | classmethod):
            return (value.__func__,)
        if isinstance(value, property):
            return value.fget, value.fset
        if isinstance(value, types.FunctionType | type | types.ModuleType):
            return self._definition(value)
        return None

    def _definition(self, value: Any) -> Any:
        is_module = isinstance(value, types.ModuleType)
        module = value.__name__ if is_module else value.__module__ or ""
        name = (module, getattr(value, "__qualname__", ""))
        if id(value) in self._seen:
            return name
        self._seen[id(value)] = value
        package = sys.modules.get(module.partition(".")[0])
        file = getattr(package, "__file__", None) or ""
        title = getattr(package, "__name__", "")
        cells = value.__closure__ if isinstance(value, types.FunctionType) else None
        closure = [cell.cell_contents for cell in cells or ()]
        installed = module != "__main__" and not _LIBRARY_FOLDERS.isdisjoint(Path(file).parts)
        if installed or title == "nonlin" or title in sys.stdlib_module_names:
            return name, str(getattr(package, "__version__", "")), closure
        if isinstance(value, types.FunctionType):
            used = {key: value.__globals__[key] for key in _names(value.__code__) if key in value.__globals__}
            return value.__code__, value.__defaults__, value.__kwdefaults__, closure, used
        members = {
            key: member
            for key, member in vars(value).items()
            if isinstance(member, types.FunctionType) or not key.startswith(("__", "_abc_"))
        }
        return name, getattr(value, "__bases__", ()), members


def _names(code: types.CodeType) -> list[str]:
    inner = [name for const in code.co_consts if isinstance(const, types.CodeType) for name in _names(const)]
    return [*code.co_names, *inner]
