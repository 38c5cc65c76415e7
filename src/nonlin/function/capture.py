"""Captures the variables that a function reads, so that it can run later as it would have run now."""

import argparse
import contextlib
import copy
import dataclasses
import functools
from collections.abc import Callable, Iterator
from types import CellType, CodeType, FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np

from nonlin.graph.tracing import Traced

_SETTINGS = (SimpleNamespace, argparse.Namespace)


def captured(function: Callable[..., Any]) -> Callable[..., Any]:
    """A copy of the function with its own closure and globals, and its own copies of its module's helpers."""
    return _Capture(getattr(function, "__module__", None)).copy(function)  # type: ignore[no-any-return]


def calls_type(function: Callable[..., Any]) -> bool:
    """Whether it must be captured even for its first trace, since only a copy gets `_type`."""
    return isinstance(function, FunctionType) and "type" in _global_names(function.__code__)


def _type(*arguments: Any) -> Any:
    """`type`, except that a stand-in gives the type that it stands for."""
    return arguments[0].__class__ if isinstance(arguments[0], Traced) else type(*arguments)


def _global_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)


class _Globals(dict[str, Any]):
    """A name that was not yet defined at the capture, such as a helper further down, is looked up late."""

    def __init__(self, live: dict[str, Any]) -> None:
        super().__init__(__builtins__=live.get("__builtins__"), __name__=live.get("__name__"), type=_type)
        self.live = live

    def __missing__(self, name: str) -> Any:
        return self.live[name]


class _Capture:
    """Copies plain data and functions. Other objects are shared, since copying one may have any effect."""

    def __init__(self, module: str | None) -> None:
        self.modules = {module}
        self.copies: dict[int, Any] = {}

    def copy(self, value: Any) -> Any:
        if id(value) in self.copies:
            return self.copies[id(value)]
        kind = type(value)
        if kind is FunctionType and value.__module__ in self.modules:
            return self._function(value)
        if kind is functools.partial:
            self.modules.add(getattr(value.func, "__module__", None))
            return functools.partial(
                self.copy(value.func), *self.copy(value.args), **self.copy(value.keywords)
            )
        if kind is MethodType:
            return MethodType(self.copy(value.__func__), self.copy(value.__self__))
        if kind is tuple:
            return tuple(map(self.copy, value))
        is_settings = kind in _SETTINGS or (dataclasses.is_dataclass(kind) and hasattr(value, "__dict__"))
        if not is_settings and kind not in (list, dict, set, np.ndarray):
            return value
        twin = self.copies[id(value)] = copy.copy(value)
        if kind is list:
            twin[:] = map(self.copy, value)
        elif kind is dict or is_settings:
            entries = vars(twin) if is_settings else twin
            entries.update({key: self.copy(entry) for key, entry in entries.items()})
        return twin

    def _function(self, function: FunctionType) -> FunctionType:
        live, old_cells = function.__globals__, function.__closure__ or ()
        names, cells = _Globals(live), list(old_cells)
        contents = {}
        for index, cell in enumerate(old_cells):
            with contextlib.suppress(ValueError):  # A cell that is still empty stays shared.
                contents[index], cells[index] = cell.cell_contents, CellType()
        twin = FunctionType(function.__code__, names, function.__name__, function.__defaults__, tuple(cells))
        self.copies[id(function)] = twin
        twin.__kwdefaults__ = function.__kwdefaults__
        names.update(
            {name: self.copy(live[name]) for name in _global_names(function.__code__) if name in live}
        )
        for index, content in contents.items():
            cells[index].cell_contents = self.copy(content)
        return twin
