"""Lists what in a model could be accelerated, and why some of it cannot be."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import nn

from nonlin.adapters.torch import internals
from nonlin.adapters.torch.devices import kernels_for
from nonlin.adapters.torch.operands import PLAIN
from nonlin.torch.acceleration import activations
from nonlin.torch.acceleration.blocks import Plan
from nonlin.torch.acceleration.bytecode import checks_identity_of
from nonlin.torch.acceleration.interception import is_compiled
from nonlin.torch.acceleration.linears import is_linear_class, is_transposed
from nonlin.torch.places import Place, places_in

BLOCK, LINEAR, ACTIVATION = "block", "linear", "activation"


class Part(NamedTuple):
    role: str
    path: str
    title: str
    called: Any  # The module whose calls would be intercepted.
    reason: str | None  # Why it is left, or None if it is changed.
    place: Place | None = None  # For an activation.
    fused: tuple[Any, ...] = ()  # For a block: the modules and functions that it runs as one.


def survey(model: nn.Module) -> list[Part]:
    parts = [*_activations(model), *_layers(model)]
    everywhere = _reason_to_leave_all(model)
    return [
        part._replace(
            reason=part.reason or everywhere or ("it is compiled" if is_compiled(part.called) else None)
        )
        for part in parts
    ]


def _reason_to_leave_all(model: nn.Module) -> str | None:
    if not internals.CAN_INTERCEPT:
        return "this release of PyTorch calls its modules in a way that nonlin does not know"
    if kernels_for(torch.device("cpu")) is None:
        return "it would be no faster, with no kernels for this processor"
    if any(tensor.device.type not in ("cpu", "meta") for tensor in (*model.parameters(), *model.buffers())):
        return "it would be no faster, since the model is not on the CPU"
    return None


def _activations(model: nn.Module) -> Iterator[Part]:
    for place in places_in(model):
        is_module, reason = isinstance(place.held, nn.Module), place.obstacle()
        if place.known and not reason:
            reason = activations.reason_to_leave(place.known)
            if place.known.inplace and not is_module:
                reason = reason or "it is a function that works in place"
            if not is_module and checks_identity_of(type(place.owner), place.attribute):
                reason = reason or "its module may ask, with `is`, which function it holds"
        yield Part(
            ACTIVATION, place.path, place.title, place.held if is_module else place.owner, reason, place
        )


def _layers(model: nn.Module) -> Iterator[Part]:
    for path, module in model.named_modules():
        title = type(module).__name__
        if is_linear_class(type(module)):
            yield Part(LINEAR, path, title, module, _reason_to_leave_linear(module))
        elif "forward" not in vars(module) and any(is_transposed(c) is not None for c in module.children()):
            plan = Plan(module, False)
            if plan.fused:
                yield Part(BLOCK, path, title, module, None, fused=tuple(plan.bypassed))


def _reason_to_leave_linear(module: nn.Module) -> str | None:
    if is_transposed(module) is None:
        return "it is a subclass, which may compute something else"
    if "forward" in vars(module):
        return "its forward has been replaced"
    return None if type(module._parameters.get("weight")) in PLAIN else "its weight is not a plain parameter"
