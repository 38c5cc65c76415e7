"""Tells whether known modules still run their library's own code, with the settings that they had."""

import functools
import operator
import sys
import types
from collections.abc import Sequence
from itertools import starmap
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from nonlin.adapters.torch.internals import CALL_OVERRIDE, HOOKS, MODULE_CALL

# In an instance's own attributes, each of these would take the place of the class's, or of a parameter.
_OVERRIDES = ("forward", MODULE_CALL, "weight", "bias")
_CALLS = ("__call__", MODULE_CALL)  # Only nn.Module itself may define these.
_hook_tables = operator.itemgetter(*HOOKS)


def is_patched(module: nn.Module) -> bool:
    """Whether the module's `forward`, or a function of PyTorch's which that calls, has been replaced."""
    kind = type(module)
    if any(name in vars(module) for name in _OVERRIDES):
        return True
    if any(name in vars(base) for base in kind.__mro__ if base is not nn.Module for name in _CALLS):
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
    found = [(library, name) for name in names if callable(vars(library).get(name)) and name.islower()]
    # F.relu, for example, calls torch.relu.
    inner = [getattr(getattr(library, name), "__code__", None) for library, name in found]
    return found + [
        (torch, name)
        for (_, name), code in zip(found, inner, strict=True)
        if code and name in code.co_names and name in vars(torch)
    ]


class Guard:
    """All that a decision about some modules rests on. It holds none of them, and is quick to check."""

    def __init__(self, modules: Sequence[nn.Module], watched: Sequence[int]) -> None:
        """Of the modules that are not at the `watched` positions, only the class counts."""
        self._kinds: list[Any] = [*map(type, modules)]
        self._states = []
        for position in watched:
            state = vars(modules[position])
            names = [*settings_of(modules[position]), *HOOKS, *state.keys() & {CALL_OVERRIDE}]
            read = operator.itemgetter(*names)
            # One more attribute could take the place of `forward`, or of a parameter.
            self._states.append((position, len(state), read, read(state)))
        self.hooks = [table for position in watched for table in _hook_tables(vars(modules[position]))]
        kinds = {self._kinds[position] for position in watched}
        self._code = [(kind, name) for kind in kinds for name in ("forward", *_CALLS)]
        self._code += [pair for kind in kinds for pair in _called_by(kind.forward)]
        self._functions = [*starmap(getattr, self._code)]

    def holds(self, modules: Sequence[nn.Module]) -> bool:
        """Whether these modules are as those were, but for what is in the tables of `hooks`."""
        if [*map(type, modules)] != self._kinds or [*starmap(getattr, self._code)] != self._functions:
            return False
        try:
            for position, size, read, values in self._states:
                state = modules[position].__dict__
                if len(state) != size or read(state) != values:
                    return False
        except (KeyError, RuntimeError, ValueError):
            return False  # A setting is gone, or has become an array, which is neither equal nor unequal.
        return True


def settings_of(module: nn.Module) -> dict[str, Any]:
    """Its public attributes. The mode counts only for a module that acts on it."""
    follows_mode = isinstance(module, nn.Dropout)
    return {
        k: v for k, v in vars(module).items() if not k.startswith("_") and (k != "training" or follows_mode)
    }
