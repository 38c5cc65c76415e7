"""The interceptor that sends an activation module's calls to nonlin's kernels."""

from collections.abc import Callable
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn

from nonlin.adapters.torch.adapter import evaluate
from nonlin.adapters.torch.operands import PLAIN
from nonlin.torch.acceleration import gains
from nonlin.torch.acceleration.guards import Guard, is_patched
from nonlin.torch.acceleration.interception import Interceptor, profiled
from nonlin.torch.acceleration.programs import program_of
from nonlin.torch.modules import by_channel
from nonlin.torch.recognition import Known, recognise

# Takes a module and an ordinary tensor, and gives the result, or None to leave the call to the module.
_Run = Callable[[Any, Tensor], Tensor | None]


def reason_to_leave(known: Known) -> str | None:
    if known.ours:
        return "it is nonlin's already"
    if known.native and known.activation.name in gains.NO_FASTER:
        return "it would be no faster"
    return known.mismatch


def _runner(known: Known) -> _Run:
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
        if function.kind == "gated":
            return None if x.shape[axis] % 2 else function(x)
        return evaluate(program_of(known), (x,), axis, None)

    if function.name == "prelu":
        return prelu
    if function.kind != "elementwise":
        return along_axis
    return (lambda module, x: function(x, out=x)) if known.inplace else (lambda module, x: function(x))


class ActivationCalls(Interceptor):
    """The option is `more_memory`."""

    _chosen: tuple[Guard, Known | None, Any] | None = None  # With no Known, every call is left.

    def might_gain(self, module: Any, x: Tensor) -> range:
        known = self._current(module)[1]
        # A module that cannot be served now is looked at in each call, since it may change back.
        return gains.sizes_that_gain(known, x, *self.options) if known else gains.ALL

    def attempt(self, module: Any, x: Tensor) -> Any:
        guard, known, run = self._current(module)
        if known is None or any(guard.hooks):
            return None
        # If the module has just changed, its sizes were forgotten, and this call has yet to be checked.
        if not self.sizes and x.numel() not in self.might_gain(module, x):
            return None
        name = known.activation.name
        # In transformers, an `act` that is the module's own method is a formula of several operations.
        is_formula = type(vars(module).get("act")) is MethodType
        needs_gradient = x.requires_grad and torch.is_grad_enabled()
        if needs_gradient and not known.inplace and (is_formula or gains.keeps_more(name, x.dtype)):
            x = x.clone()  # Backward reads x, which the original lets the model overwrite.
        return None if (y := profiled(name, run, module, x)) is None else (y,)

    def _current(self, module: nn.Module) -> tuple[Guard, Known | None, Any]:
        if self._chosen is None or not self._chosen[0].holds((module,)):
            known = None if is_patched(module) else recognise(module)
            known = None if known is None or reason_to_leave(known) else known
            self._chosen = Guard([module], [0]), known, known and _runner(known)
            self.sizes.clear()
        return self._chosen


class HeldFunctionCalls(Interceptor):
    """Pickles of format 1 have this for a module that holds a function. Such a module now runs as it is."""

    serves = type(None)
