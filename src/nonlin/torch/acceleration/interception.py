"""Intercepts the calls of one module, which keeps its identity, its class and its `forward`.

Other tools go by those three: quantisers match exact classes, and TorchScript compiles `forward`.
The interceptor sits where `Module.compile` would put its result, and Dynamo goes straight past it.
"""

import inspect
import weakref
from collections.abc import Callable
from typing import Any

from torch import nn

from nonlin.adapters.torch.internals import CALL_OVERRIDE, MODULE_CALL, MODULE_REPLICATE

_ATTRIBUTES = (CALL_OVERRIDE, MODULE_REPLICATE, "__reduce_ex__", "__annotations__")


class Interceptor:
    """Is called in a module's place. A subclass's `__call__` may hand any call on to `original`.

    Its `options` are all that is copied or pickled. It is made before a copy of the module has any
    attributes, so it must not look at them until it is called.
    """

    def __init__(self, module: nn.Module, *options: Any) -> None:
        # With a cycle, a deleted model's weights would stay in memory until the next garbage collection.
        self.module: Callable[[], Any] = weakref.ref(module)
        self.options = options

    def original(self, *args: Any, **kwargs: Any) -> Any:
        """The call as PyTorch makes it, with the module's hooks."""
        return getattr(self.module(), MODULE_CALL)(*args, **kwargs)

    def install(self) -> None:
        module = self.module()
        # TorchScript passes over an attribute that it cannot compile, unless the class declares its type.
        declared = next(filter(None, map(inspect.get_annotations, type(module).__mro__)))
        annotations = {name: kind for name, kind in declared.items() if name != CALL_OVERRIDE}
        values = self, self._replicate, self._reduce_module, annotations
        vars(module).update(zip(_ATTRIBUTES, values, strict=True))

    def _replicate(self) -> nn.Module:
        """DataParallel's replica for a GPU, whose calls must not come to this module and its weights."""
        module = self.module()
        replica: nn.Module = getattr(type(module), MODULE_REPLICATE)(module)
        remove_interceptor(replica)
        return replica

    def _reduce_module(self, protocol: int) -> tuple[Any, ...]:
        """Gives each copy of the module an interceptor of its own, even a shallow copy."""
        module = self.module()
        kind: Any = type(module)
        make, arguments, *rest = kind.__reduce_ex__(module, protocol)
        if rest and isinstance(rest[0], dict):
            rest[0] = {name: value for name, value in rest[0].items() if name not in _ATTRIBUTES}
        return intercepted, (make, arguments, type(self), self.options), *rest

    def __reduce__(self) -> tuple[Any, ...]:
        """For a module whose class copies its attributes in a way of its own."""
        return type(self), (self.module(), *self.options)


def intercepted(
    make: Callable[..., nn.Module], arguments: tuple[Any, ...], kind: type[Interceptor], options: Any
) -> nn.Module:
    """A new module with an interceptor. Pickles refer to this function by its name."""
    module = make(*arguments)
    kind(module, *options).install()
    return module


def is_compiled(module: nn.Module) -> bool:
    """Whether `Module.compile` has taken the place that an interceptor needs."""
    return not isinstance(getattr(module, CALL_OVERRIDE, None), Interceptor | None)


def is_intercepted(module: nn.Module) -> bool:
    return isinstance(vars(module).get(CALL_OVERRIDE), Interceptor)


def remove_interceptor(module: nn.Module) -> None:
    """If `Module.compile` has taken the interceptor's place since, that stays."""
    if isinstance(getattr(vars(module).get(MODULE_REPLICATE), "__self__", None), Interceptor):
        for name in _ATTRIBUTES[is_compiled(module) :]:
            vars(module).pop(name, None)
