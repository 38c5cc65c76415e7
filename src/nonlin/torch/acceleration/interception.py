"""Intercepts the calls of one module, which keeps its identity, its class and its `forward`.

Other tools go by those three: quantisers match exact classes, and TorchScript compiles `forward`.
The interceptor sits where `Module.compile` would put its result. Dynamo enters it only if the module has
hooks, and is then handed straight on.
"""

import inspect
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from torch import Tensor, is_grad_enabled, nn
from torch.autograd.profiler import record_function
from torch.compiler import is_dynamo_compiling

from nonlin.adapters.torch.devices import is_ordinary
from nonlin.adapters.torch.internals import (
    CALL_OVERRIDE,
    MODULE_CALL,
    has_global_hooks,
    has_saved_tensor_hooks,
    is_profiling,
    is_tracing,
)
from nonlin.adapters.torch.operands import PLAIN

_ANNOTATIONS = "__annotations__"


class Interceptor:
    """Is called in a module's place. It holds no module, so that one which is deleted is freed at once.

    Its `options` are all that is copied or pickled. It is made before a copy of the module has any
    attributes, so it must not look at them until it is called.
    """

    serves: ClassVar[type] = nn.Module

    def __init__(self, module: nn.Module, *options: Any) -> None:
        self.module: Callable[[], Any] = weakref.ref(module)
        self.options = options
        # The sizes of input that might gain, by its dtype and by whether it needs a gradient. Most calls that
        # are left cost no more than this look-up. If it has gone stale, only a gain is missed.
        self.sizes: dict[Any, range] = {}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        module = self.module()
        if not is_dynamo_compiling():
            # A module that was made from another's attributes has that one's interceptor among them.
            if (caller := sys._getframe(1).f_locals.get("self")) is not module and self._is_held_by(caller):
                self = installed(type(self), module := caller, self.options) or self
            if len(args) == 1 and type(x := args[0]) in PLAIN and not (kwargs or is_tracing()):
                sizes = self.sizes.get(key := (x.dtype, x.requires_grad) if is_grad_enabled() else x.dtype)
                if sizes is None:
                    sizes = self.sizes[key] = self.might_gain(module, x)
                if x.numel() in sizes and _is_plain_call(x) and (taken := self.attempt(module, x)):
                    return taken[0]
        return getattr(module, MODULE_CALL)(*args, **kwargs)

    def _is_held_by(self, caller: Any) -> bool:
        return isinstance(caller, nn.Module) and vars(caller).get(CALL_OVERRIDE) is self

    def might_gain(self, module: Any, x: Tensor) -> range:
        raise NotImplementedError

    def attempt(self, module: Any, x: Tensor) -> Sequence[Any] | None:
        """The result as the one item, since it may itself be None. None leaves the call to the module."""
        raise NotImplementedError

    def __reduce__(self) -> tuple[Any, ...]:
        return installed, (type(self), self.module(), self.options)


class _Annotations(dict[str, Any]):
    """A module's declared types, without the interceptor's. TorchScript then passes over that attribute.

    PyTorch leaves the interceptor out of a copy or a pickle, but keeps this. Loading it installs another.
    """

    def __init__(self, kind: type, interceptor: Interceptor | None) -> None:
        declared = next(filter(None, map(inspect.get_annotations, kind.__mro__)))
        super().__init__({name: own for name, own in declared.items() if name != CALL_OVERRIDE})
        self.arguments = kind, interceptor

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.arguments


def _is_plain_call(x: Tensor) -> bool:
    """Whether nothing but autograd follows this call.

    Both runs of a checkpoint must save the same tensors, though hooks and modes may come and go between them.
    It sets hooks for saved tensors in both, so under those every call is left.
    """
    return is_ordinary(x) and not (has_saved_tensor_hooks() or has_global_hooks())


def profiled(name: str, run: Callable[..., Any], *arguments: Any) -> Any:
    """Runs a call that was taken. PyTorch's profiler would otherwise show nothing of it."""
    if not is_profiling():
        return run(*arguments)
    with record_function(f"nonlin::{name}"):
        return run(*arguments)


def installed(kind: type[Interceptor], module: nn.Module | None, options: Any) -> Interceptor | None:
    """Gives the module a new interceptor, if this kind serves it. Pickles refer to this function by name."""
    if module is None or not isinstance(module, kind.serves):
        return None
    interceptor = kind(module, *options)
    vars(module).update({CALL_OVERRIDE: interceptor, _ANNOTATIONS: _Annotations(type(module), interceptor)})
    return interceptor


def intercepted(
    make: Callable[..., nn.Module], arguments: Any, kind: type[Interceptor], options: Any
) -> nn.Module:
    """How a pickle of format 1 makes an accelerated module."""
    installed(kind, module := make(*arguments), options[:1])
    return module


def is_compiled(module: nn.Module) -> bool:
    """Whether `Module.compile` has taken the place that an interceptor needs."""
    return not isinstance(getattr(module, CALL_OVERRIDE, None), Interceptor | None)


def is_intercepted(module: nn.Module) -> bool:
    return isinstance(vars(module).get(CALL_OVERRIDE), Interceptor)


def remove_interceptor(module: nn.Module) -> None:
    """If `Module.compile` has taken the interceptor's place since, that stays."""
    if isinstance(vars(module).get(_ANNOTATIONS), _Annotations):
        del vars(module)[_ANNOTATIONS]
    if is_intercepted(module):
        del vars(module)[CALL_OVERRIDE]
