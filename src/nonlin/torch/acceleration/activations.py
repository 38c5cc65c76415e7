"""Interceptors that send activations to nonlin's kernels, call by call."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling

from nonlin.adapters.torch import internals
from nonlin.adapters.torch.devices import is_ordinary
from nonlin.adapters.torch.internals import MODULE_CALL, is_recording
from nonlin.adapters.torch.operands import PLAIN
from nonlin.torch import gains
from nonlin.torch.acceleration.interception import Interceptor
from nonlin.torch.modules import by_channel
from nonlin.torch.recognition import Known, StandIn, recognise

# Takes a module and an ordinary tensor, and gives the result, or None to leave the call to the module.
_Route = Callable[[Any, Tensor], Tensor | None]


def reason_to_leave(known: Known) -> str | None:
    if known.ours:
        return "it is nonlin's already"
    if known.native and known.activation.name in gains.NO_FASTER:
        return "it would be no faster"
    return known.mismatch


def _route(known: Known) -> _Route:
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
    _fewest = 0  # The fewest elements that are worth a kernel. Checking this first spares tiny calls.

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        module = self.module()
        if (
            len(args) == 1
            and type(x := args[0]) in PLAIN
            and not is_recording()
            and x.numel() >= self._fewest
        ):
            attributes = module.__dict__
            if (
                not kwargs
                and is_ordinary(x)
                and "forward" not in attributes
                and not internals.has_hooks(module)
            ):
                forward, names, values, route = self._chosen
                changed = any(map(operator.is_not, map(attributes.get, names), values))
                if changed or forward is not type(module).forward:
                    route = self._choose(module)
                if (result := route(module, x)) is not None:
                    return result
        return getattr(module, MODULE_CALL)(*args, **kwargs)

    def _choose(self, module: nn.Module) -> _Route:
        settings = {k: v for k, v in vars(module).items() if not k.startswith("_") and k != "training"}
        known, (more_memory,) = recognise(module), self.options
        if known is None or reason_to_leave(known):
            route: _Route = _decline
        else:
            name, inplace, run = known.activation.name, known.inplace, _route(known)
            self._fewest = fewest = gains.fewest_elements(name, known.native)

            def route(module: Any, x: Tensor) -> Any:
                is_worth_it = x.numel() >= fewest and gains.activation_gains(
                    name, fewest, x, inplace, more_memory
                )
                return run(module, x) if is_worth_it else None

        self._chosen = type(module).forward, tuple(settings), tuple(settings.values()), route
        return route


def _decline(module: Any, x: Tensor) -> None:
    return None


class HeldFunctionCalls(Interceptor):
    """For a module whose attributes hold activations as functions. The options are (name, StandIn) pairs.

    A stand-in is in place only while the module runs, so whatever inspects it finds PyTorch's function.
    """

    def __init__(self, module: nn.Module, *stand_ins: tuple[str, StandIn]) -> None:
        super().__init__(module, *stand_ins)
        self._stand_ins = stand_ins

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # A checkpoint may run part of forward again after the call, and must then save the same tensors.
        if not self._stand_ins or is_compiling() or is_recording() or internals.has_saved_tensor_hooks():
            return self.original(*args, **kwargs)
        attributes = self.module().__dict__
        swapped = [(name, new) for name, new in self._stand_ins if attributes.get(name) is new.original]
        try:
            attributes.update(swapped)
            return self.original(*args, **kwargs)
        finally:
            for name, stand_in in swapped:
                if attributes.get(name) is stand_in:
                    attributes[name] = stand_in.original
