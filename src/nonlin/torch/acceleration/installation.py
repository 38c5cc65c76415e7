"""Puts the interceptors in, and takes them out."""

import collections
from typing import TypeVar

from torch import nn

from nonlin.torch.acceleration.activations import ActivationCalls
from nonlin.torch.acceleration.blocks import BlockCalls
from nonlin.torch.acceleration.interception import installed, remove_interceptor
from nonlin.torch.acceleration.linears import LinearCalls
from nonlin.torch.acceleration.survey import ACTIVATION, BLOCK, LINEAR, survey
from nonlin.torch.places import check_module, log

_M = TypeVar("_M", bound=nn.Module)
_INTERCEPTORS = {LINEAR: LinearCalls, ACTIVATION: ActivationCalls, BLOCK: BlockCalls}


def accelerate(model: _M, *, more_memory: bool = False) -> _M:
    """Run the model's linear layers and activations with nonlin's kernels, in each call where that is faster.

    Returns the model. Its modules stay as they are, and any call that is not an ordinary one on the CPU runs
    their own code. Training keeps no more for backward than it did, unless `more_memory` lets it keep one
    more tensor for Sigmoid, Tanh, LogSoftmax and in-place modules. `report` says what changed, and `restore`
    undoes it.
    """
    candidates = survey(model)
    chosen = [candidate for candidate in candidates if not candidate.reason]
    for candidate in chosen:
        installed(
            _INTERCEPTORS[candidate.role],
            candidate.module,
            () if candidate.role == LINEAR else (more_memory,),
        )
    counts = collections.Counter(candidate.role for candidate in chosen)
    log.info(
        "changed linear layers: %d, activations: %d, Sequentials: %d; left: %d (report says why)",
        *(counts[role] for role in (LINEAR, ACTIVATION, BLOCK)),
        len(candidates) - len(chosen),
    )
    return model


def restore(model: _M) -> _M:
    """Undo `accelerate`, but not `replace`. Returns the model."""
    check_module(model)
    for module in model.modules():
        remove_interceptor(module)
    return model
