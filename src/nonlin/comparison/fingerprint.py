"""A digest of an object's content that is the same in every process, for the cache's keys.

joblib hashes the data. It knows a function or class only by its name, which stays the same when its
author edits it, so this module hands it the user's code as data too.
"""

import contextlib
import dis
import sys
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from joblib.hashing import NumpyHasher

from nonlin.function import Activation
from nonlin.graph.nodes import to_listing

LIBRARY_FOLDERS = frozenset({"site-packages", "dist-packages"})


def fingerprint(value: Any) -> str:
    return str(_CodeHasher().hash(value))


class _CodeHasher(NumpyHasher):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("sha256")
        self._visited: dict[Any, int] = {}

    def save(self, value: Any) -> None:
        if isinstance(value, dict):
            super().save(list(value))  # joblib sorts the keys, but their order may be that of the layers.
        super().save(self._as_data(value))

    def _as_data(self, value: Any) -> Any:
        match value:
            case Activation():
                binding = value._binding
                graph = repr(to_listing(binding.variant.graph))
                return value.name, graph, binding.numbers, binding.rng, value.learned
            case set() | frozenset():
                return "set", sorted(map(fingerprint, value))
            case np.ma.MaskedArray():
                return value.data, value.mask
            case CodeType():
                return value.co_code, value.co_consts, value.co_names, value.co_varnames
            case property():
                return value.fget, value.fset
            case FunctionType() | type() | ModuleType():
                if value in self._visited:  # Definitions may refer to each other in a circle.
                    return "visited", self._visited[value]
                self._visited[value] = len(self._visited)
                return _definition(value)
        if type(value).__module__ in ("builtins", "functools") and hasattr(value, "__wrapped__"):
            return type(value), value.__wrapped__  # A static, class or cached function.
        return value


def _definition(value: Any) -> Any:
    """A library's function, class or module is known by its name, and the user's by its content."""
    module = value.__name__ if isinstance(value, ModuleType) else value.__module__ or ""
    name = (module, getattr(value, "__qualname__", ""))
    closure = [cell.cell_contents for cell in value.__closure__ or ()] if type(value) is FunctionType else []
    top = module.partition(".")[0]
    package = sys.modules.get(top)
    place = getattr(package, "__file__", None) or next(iter(getattr(package, "__path__", ())), "")
    installed = top != "__main__" and not LIBRARY_FOLDERS.isdisjoint(Path(place).parts)
    if installed or top == "nonlin" or top in sys.stdlib_module_names:
        return name, str(getattr(package, "__version__", "")), closure
    members = {
        key: member
        for key, member in sorted(vars(value).items())
        if isinstance(member, FunctionType) or not key.startswith(("__", "_abc_"))
    }
    if not isinstance(value, FunctionType):
        return name, getattr(value, "__bases__", ()), members
    used = list(_used_by(value.__code__, value.__globals__))
    return value.__code__, value.__defaults__, value.__kwdefaults__, closure, members, used


def _used_by(code: CodeType, scope: dict[str, Any]) -> Iterator[Any]:
    """The globals that the code names, and whatever it imports when it runs."""
    yield {name: scope[name] for name in code.co_names if name in scope}
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for level, names, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            with contextlib.suppress(ImportError):
                module = __import__(step.argval, scope, None, names.argval, level.argval)
                yield [getattr(module, name, None) for name in names.argval or ()] or module
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _used_by(constant, scope)
