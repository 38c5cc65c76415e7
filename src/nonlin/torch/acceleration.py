"""Sends a model's activations to nonlin's kernels, call by call, and leaves the model as it is."""

import operator
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling

from nonlin.adapters.torch import internals
from nonlin.adapters.torch.devices import is_ordinary, kernels_for
from nonlin.adapters.torch.operands import PLAIN
from nonlin.torch.interception import Interceptor, is_compiled
from nonlin.torch.modules import by_channel
from nonlin.torch.places import Place, log, places_in
from nonlin.torch.recognition import Known, StandIn, recognise

_M = TypeVar("_M", bound=nn.Module)

# PyTorch's kernels for these already run at the speed of memory.
_NO_FASTER = frozenset(
    {"identity", "relu", "relu6", "leaky_relu", "rrelu", "threshold", "hard_tanh"}
    | {"hard_shrink", "soft_shrink", "hard_sigmoid", "hard_swish"}
)
# For backward PyTorch keeps only their output, which the next layer keeps anyway. nonlin needs the input.
_MORE_MEMORY = frozenset({"sigmoid", "tanh", "log_softmax"})
_MORE_MEMORY_IN_16_BITS = frozenset({"softmax", "softmin"})

# Takes a module and an ordinary tensor, and gives the result, or None to leave the call to the module.
_Route = Callable[[Any, Tensor], Tensor | None]


def _reason_to_leave(known: Known, more_memory: bool, narrow: bool = False) -> str | None:
    name = known.activation.name
    if known.ours:
        return "it is nonlin's already"
    if known.mismatch:
        return known.mismatch
    if known.native and name in _NO_FASTER:
        return "it would be no faster"
    if kernels_for(torch.device("cpu")) is None:
        return "it would be no faster, with no kernels for this processor"
    costly = known.inplace or name in _MORE_MEMORY or (narrow and name in _MORE_MEMORY_IN_16_BITS)
    if costly and not more_memory:
        return "training would take more memory (more_memory=True allows that)"
    return None


def _route(module: nn.Module, more_memory: bool) -> _Route:
    known = recognise(module)
    if known is None or _reason_to_leave(known, more_memory):
        return lambda module, x: None
    function = known.activation

    def prelu(module: Any, x: Tensor) -> Any:
        weight = module.weight
        if type(weight) not in PLAIN or weight.dtype is not x.dtype or torch.is_autocast_enabled("cpu"):
            return None
        fits = weight.is_cpu and weight.ndim == 1 and (weight.numel() == 1 or weight.shape == x.shape[1:2])
        return function(x, weight=by_channel(weight, x)) if fits else None

    def along_axis(module: Any, x: Tensor) -> Any:
        """PyTorch has its own rules, warnings and errors for an axis that is missing or does not fit."""
        axis = getattr(module, "dim", -3)
        if axis is None or not -x.ndim <= axis < x.ndim or (type(module) is nn.Softmax2d and x.ndim > 4):
            return None
        return None if function.kind == "gated" and x.shape[axis] % 2 else function(x)

    if function.name == "prelu":
        return prelu
    if function.kind != "elementwise":
        return along_axis
    return (lambda module, x: function(x, out=x)) if known.inplace else (lambda module, x: function(x))


class ActivationCalls(Interceptor):
    """For a module that is an activation. The option is `more_memory`."""

    # What the route was chosen for: the class's forward, and the names and values of the module's settings.
    _chosen: tuple[Any, tuple[str, ...], tuple[Any, ...], Any] = (None, (), (), None)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and not kwargs and is_ordinary(args[0]):
            module = self.module()
            attributes = module.__dict__
            if "forward" not in attributes and not internals.has_hooks(module):
                forward, names, values, route = self._chosen
                changed = any(map(operator.is_not, map(attributes.get, names), values))
                if changed or forward is not type(module).forward:
                    route = self._choose(module)
                if (result := route(module, args[0])) is not None:
                    return result
        return self.original(*args, **kwargs)

    def _choose(self, module: nn.Module) -> _Route:
        settings = {k: v for k, v in vars(module).items() if not k.startswith("_") and k != "training"}
        route = _route(module, *self.options)
        self._chosen = type(module).forward, tuple(settings), tuple(settings.values()), route
        return route


class HeldFunctionCalls(Interceptor):
    """For a module whose attributes hold activations as functions. The options are a StandIn for each.

    They are in place only while the module runs, so that whatever inspects it finds PyTorch's function.
    """

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # A checkpoint may run part of forward again after the call, and must then save the same tensors.
        if is_compiling() or internals.is_tracing() or internals.has_saved_tensor_hooks():
            return self.original(*args, **kwargs)
        attributes = self.module().__dict__
        swapped = [(name, new) for name, new in self.options if attributes.get(name) is new.original]
        try:
            attributes.update(swapped)
            return self.original(*args, **kwargs)
        finally:
            for name, stand_in in swapped:
                if attributes.get(name) is stand_in:
                    attributes[name] = stand_in.original


def _reason_to_leave_place(place: Place, tensors: list[Tensor], more_memory: bool) -> str | None:
    if place.known is None or place.obstacle():
        return place.obstacle()
    if not internals.CAN_INTERCEPT:
        return "this release of PyTorch calls its modules in a way that nonlin does not know"
    called = place.held if isinstance(place.held, nn.Module) else place.owner
    if called is not None and is_compiled(called):
        return "it is compiled"
    narrow = any(tensor.dtype in (torch.float16, torch.bfloat16) for tensor in tensors)
    if reason := _reason_to_leave(place.known, more_memory, narrow):
        return reason
    if any(tensor.device.type not in ("cpu", "meta") for tensor in tensors):
        return "it would be no faster, since the model is not on the CPU"
    if place.known.inplace and not isinstance(place.held, nn.Module):
        return "it is a function that works in place"
    return None


def accelerate(model: _M, *, more_memory: bool = False) -> _M:
    """Run each activation with nonlin's kernel for the same function, where that is faster.

    Returns the model. Its modules stay as they are, and any call that is not an ordinary one on the
    CPU runs their own code. With `more_memory`, those are included for which training would then keep
    one more tensor: Sigmoid, Tanh, LogSoftmax and in-place modules.
    The logger "nonlin.torch" says, at level INFO, what changed and what was left.
    """
    places = places_in(model)
    tensors = [*model.parameters(), *model.buffers()]
    stand_ins: dict[nn.Module, list[tuple[str, StandIn]]] = {}
    for place in places:
        reason = _reason_to_leave_place(place, tensors, more_memory)
        if reason or place.known is None:
            log.info("left %s: %s", place, reason)
            continue
        if isinstance(place.held, nn.Module):
            ActivationCalls(place.held, more_memory).install()
        elif place.owner is not None:
            stand_in = StandIn(place.known.activation, place.held)
            stand_ins.setdefault(place.owner, []).append((place.attribute, stand_in))
        log.info("changed %s to run nonlin.%r", place, place.known.activation)
    for owner, own in stand_ins.items():
        HeldFunctionCalls(owner, *own).install()
    return model
