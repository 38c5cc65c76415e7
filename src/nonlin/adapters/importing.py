"""Reaches into another library that may not be imported yet, or may lack a name in this release."""

import importlib.abc
import pkgutil
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def private_name(name: str, substitute: Any = None) -> Any:
    """What "module:attribute" names, or the substitute if this release of the library has no such thing."""
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return substitute


def when_imported(package: str, action: Callable[[Any], object]) -> None:
    """Call `action` with the package: now if it is loaded, and otherwise just after it has been."""
    if sys.modules.get(package):
        action(sys.modules[package])
    else:
        sys.meta_path.insert(0, _Watcher(package, action))


class _Watcher(importlib.abc.MetaPathFinder):
    """Finds the package where Python would, and puts itself between Python and the package's loader."""

    def __init__(self, package: str, action: Callable[[Any], object]) -> None:
        self.package, self.action = package, action

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        if name != self.package:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec is not None and spec.loader is not None:
            spec.loader = _ThenActing(spec.loader, self)
        return spec


class _ThenActing(importlib.abc.Loader):
    def __init__(self, loader: importlib.abc.Loader, watcher: _Watcher) -> None:
        self._loader, self._watcher = loader, watcher

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        # A new list, since another thread may be going through the old one.
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self._watcher]
        self._watcher.action(module)
