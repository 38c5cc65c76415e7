"""Puts the interceptors in, and takes them out."""

import collections
from typing import Any, TypeVar

from torch import nn

from nonlin.torch.acceleration.activations import ActivationCalls, HeldFunctionCalls
from nonlin.torch.acceleration.blocks import BlockCalls
from nonlin.torch.acceleration.interception import remove_interceptor
from nonlin.torch.acceleration.linears import LinearCalls
from nonlin.torch.acceleration.survey import ACTIVATION, BLOCK, LINEAR, survey
from nonlin.torch.places import check_module, log
from nonlin.torch.recognition import StandIn

_M = TypeVar("_M", bound=nn.Module)


def accelerate(model: _M, *, more_memory: bool = False) -> _M:
    """Run the model's linear layers and activations with nonlin's kernels, in each call where that is faster.

    Returns the model. Its modules stay as they are, and any call that is not an ordinary one on the CPU runs
    their own code. Training keeps no more for backward than it did, unless `more_memory` lets it keep one
    more tensor for Sigmoid, Tanh, LogSoftmax and in-place modules. `report` says what changed, and `restore`
    undoes it.
    """
    parts = survey(model)
    chosen = [part for part in parts if not part.reason]
    stand_ins: dict[nn.Module, list[Any]] = collections.defaultdict(list)
    for role, _, _, called, _, place, _ in chosen:
        if role == LINEAR:
            LinearCalls(called).install()
        elif place and place.held is called:
            ActivationCalls(called, more_memory).install()
        elif place and place.known:
            stand_ins[called].append(
                (place.attribute, StandIn(place.known.activation, place.held, more_memory))
            )
    for part in chosen:
        if part.role == BLOCK:
            BlockCalls(part.called, more_memory, *stand_ins.pop(part.called, ())).install()
    for owner, own in stand_ins.items():
        HeldFunctionCalls(owner, *own).install()
    counts = collections.Counter(part.role for part in chosen)
    log.info(
        "changed linear layers: %d, activations: %d, blocks: %d; left: %d (nonlin.torch.report says why)",
        *(counts[role] for role in (LINEAR, ACTIVATION, BLOCK)),
        len(parts) - len(chosen),
    )
    return model


def restore(model: _M) -> _M:
    """Undo `accelerate`, but not `replace`. Returns the model."""
    check_module(model)
    for module in model.modules():
        remove_interceptor(module)
    return model
