"""Tells whether known modules still run their library's own code, with the settings that they had."""

import functools
import itertools
import sys
import types
from collections.abc import Sequence
from operator import is_
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from nonlin.adapters.torch.internals import CALL_OVERRIDE, HOOKS, MODULE_CALL
from nonlin.torch.acceleration.interception import Interceptor

# In an instance's own attributes, each of these would take the place of the class's, or of a parameter.
_OVERRIDES = ("forward", MODULE_CALL, "weight", "bias")
_ABSENT, _COMPILED_CALL = itertools.repeat(...), itertools.repeat(CALL_OVERRIDE)
_UNCOMPILED = itertools.repeat((Interceptor, type(None)))


def is_patched(module: nn.Module) -> bool:
    """Whether the module's `forward`, or a function of PyTorch's which that calls, has been replaced."""
    kind = type(module)
    if any(name in vars(module) for name in _OVERRIDES):
        return True
    if kind.__module__.startswith("nonlin."):
        return not _is_defined_in(kind.forward, "nonlin.torch.modules")
    homes = [base for base in kind.__mro__ if _is_defined_in(kind.forward, base.__module__)]
    if not any(kind.forward.__code__.co_qualname == f"{base.__qualname__}.forward" for base in homes):
        return True
    return not all(_is_pytorchs(getattr(library, name), name) for library, name in _called_by(kind.forward))


def _is_defined_in(function: Any, module: str) -> bool:
    """It goes by the code, since a wrapper usually copies the names of what it wraps."""
    file = getattr(sys.modules.get(module), "__file__", None)
    return type(function) is types.FunctionType and function.__code__.co_filename == file


def _is_pytorchs(function: Any, name: str) -> bool:
    if type(function) is not types.BuiltinFunctionType and not _is_defined_in(function, F.__name__):
        return False
    return bool(function.__name__.replace("_", "") == name.replace("_", ""))


@functools.lru_cache(maxsize=256)
def _called_by(forward: Any) -> list[tuple[Any, str]]:
    """The functions of PyTorch's that a library's `forward` names."""
    code = getattr(forward, "__code__", None)
    names = code.co_names if code and not forward.__module__.startswith("nonlin.") else ()
    library = F if {"F", "functional"} & {*names} else torch
    return [(library, name) for name in names if callable(vars(library).get(name)) and name.islower()]


class Guard:
    """All that a decision about some modules rests on. It holds none of them, and is quick to check."""

    def __init__(self, modules: Sequence[nn.Module], settled: Sequence[int]) -> None:
        """Only the modules at the `settled` positions are watched, apart from their classes."""
        self._kinds: list[Any] = [*map(type, modules)]
        pairs = [(i, name) for i in settled for name in (*_OVERRIDES, *settings_of(modules[i]))]
        self._owners, self._names = [i for i, _ in pairs], [name for _, name in pairs]
        self._values = [vars(modules[i]).get(name, ...) for i, name in pairs]
        self._hooked, self._hooks = [i for i in settled for _ in HOOKS], HOOKS * len(settled)
        self._settled, kinds = settled, {self._kinds[i] for i in settled}
        code = [(kind, "forward") for kind in kinds] + [
            own for kind in kinds for own in _called_by(kind.forward)
        ]
        self._homes, self._functions = [home for home, _ in code], [name for _, name in code]
        self._code = [*map(getattr, self._homes, self._functions)]

    def holds(self, modules: Sequence[nn.Module]) -> bool:
        """Whether these modules are as those were. They need not be the same objects."""
        if [*map(type, modules)] != self._kinds:
            return False
        state = [*map(vars, modules)].__getitem__
        return all(
            map(is_, map(dict.get, map(state, self._owners), self._names, _ABSENT), self._values)
        ) and all(map(is_, map(getattr, self._homes, self._functions), self._code))

    def is_free(self, modules: Sequence[nn.Module]) -> bool:
        """Whether no watched module has hooks, or has been compiled. The guard must hold."""
        state = [*map(vars, modules)].__getitem__
        if any(map(dict.get, map(state, self._hooked), self._hooks)):
            return False
        overrides = map(dict.get, map(state, self._settled), _COMPILED_CALL)
        return all(map(isinstance, overrides, _UNCOMPILED))


def settings_of(module: nn.Module) -> dict[str, Any]:
    """Its public attributes. The mode counts only for a module that acts on it."""
    follows_mode = isinstance(module, nn.Dropout)
    return {
        k: v for k, v in vars(module).items() if not k.startswith("_") and (k != "training" or follows_mode)
    }
