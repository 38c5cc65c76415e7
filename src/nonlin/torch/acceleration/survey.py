"""Lists what in a model could be accelerated, and why some of it cannot be."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import nn

from nonlin.adapters.torch import internals
from nonlin.adapters.torch.devices import kernels_for
from nonlin.adapters.torch.operands import PLAIN
from nonlin.torch.acceleration import activations
from nonlin.torch.acceleration.blocks import stretches
from nonlin.torch.acceleration.guards import is_patched
from nonlin.torch.acceleration.interception import is_compiled
from nonlin.torch.acceleration.linears import is_linear_class, is_transposed
from nonlin.torch.places import SUBCLASS, places_in

BLOCK, LINEAR, ACTIVATION = "block", "linear", "activation"
_PATCHED = "its forward, or a function that this calls, has been replaced"


class Candidate(NamedTuple):
    """A module that `accelerate` looks at."""

    role: str
    title: str
    module: Any
    reason: str | None  # Why it is left, or None if it is changed.
    fused: tuple[Any, ...] = ()  # For a Sequential: the modules that it can run as one.


def survey(model: nn.Module) -> list[Candidate]:
    candidates = [*_activations(model), *_layers(model)]
    everywhere = _reason_to_leave_all(model)
    return [
        candidate._replace(
            reason=candidate.reason
            or everywhere
            or ("it is compiled" if is_compiled(candidate.module) else None)
        )
        for candidate in candidates
    ]


def _reason_to_leave_all(model: nn.Module) -> str | None:
    if not internals.CAN_INTERCEPT:
        return "this release of PyTorch calls its modules in a way that nonlin does not know"
    if kernels_for(torch.device("cpu")) is None:
        return "it would be no faster, with no kernels for this processor"
    if any(tensor.device.type not in ("cpu", "meta") for tensor in (*model.parameters(), *model.buffers())):
        return "it would be no faster, since the model is not on the CPU"
    return None


def _activations(model: nn.Module) -> Iterator[Candidate]:
    for place in places_in(model):
        reason = (
            place.obstacle() if isinstance(place.held, nn.Module) else "it is a function, and not a module"
        )
        if place.known and not reason:
            reason = activations.reason_to_leave(place.known) or (
                _PATCHED if is_patched(place.held) else None
            )
        yield Candidate(ACTIVATION, place.title, place.held, reason)


def _layers(model: nn.Module) -> Iterator[Candidate]:
    for module in model.modules():
        title = type(module).__name__
        if is_linear_class(type(module)):
            yield Candidate(LINEAR, title, module, _reason_to_leave_linear(module))
        elif type(module) is nn.Sequential:
            children = list(module._modules.values())
            # Without its dropouts, it shows what can be fused in evaluation, whichever mode it is in now.
            children = [child for child in children if type(child) is not nn.Dropout]
            if fused := [m for start, stop, _ in stretches(children, False) for m in children[start:stop]]:
                yield Candidate(BLOCK, title, module, _PATCHED if is_patched(module) else None, tuple(fused))


def _reason_to_leave_linear(module: nn.Module) -> str | None:
    if is_transposed(type(module)) is None:
        return SUBCLASS
    if type(module._parameters.get("weight")) not in PLAIN:
        return "its weight is not a plain parameter"
    return _PATCHED if is_patched(module) else None
