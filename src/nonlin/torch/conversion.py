"""An nn.Sequential as a Network that shares its parameters."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from nonlin.adapters.torch.internals import HOOKS, has_global_hooks
from nonlin.function import Activation
from nonlin.network import Network
from nonlin.torch.acceleration.guards import is_patched
from nonlin.torch.holding import Holder
from nonlin.torch.places import check_module
from nonlin.torch.recognition import recognise


def network(model: nn.Module) -> Network:
    """A Network with the model's own parameters, so that its optimiser and its checkpoints serve both.

    The model is an nn.Sequential, nested or not, of nn.Linear layers and activation modules. Anything else
    in it is refused by name.
    """
    check_module(model)
    if has_global_hooks():
        raise _refusal("the model", "a hook is set for all modules")
    layers: list[list[Any]] = []
    modules = list(_flattened("the model", model))
    linears = [module for _, module in modules if type(module) is nn.Linear]
    if not linears:
        raise ValueError("a Network needs a linear layer, and the model has none")
    for name, module in modules:
        if type(module) is nn.Linear:
            layers.append([module.weight, module.bias, None])
        elif (activation := _activation(name, module)).name != "identity":
            if not layers or layers[-1][2] is not None:  # Each activation needs a layer of its own.
                like = layers[-1][0] if layers else linears[0].weight.T
                # A float64 one would keep the results in float64 after `model.float()`.
                dtype = torch.float32 if like.dtype is torch.float64 else like.dtype
                layers.append([torch.eye(len(like), dtype=dtype, device=like.device), None, None])
            layers[-1][2] = activation
    return Network(layers)


def _flattened(path: str, module: Any) -> Iterator[tuple[str, Any]]:
    name = f"{path} ({type(module).__name__})"
    if not isinstance(module, nn.Module):
        raise _refusal(name, "it is not a module")
    if any(getattr(module, table) for table in HOOKS):
        raise _refusal(name, "it has a hook")
    if type(module) not in (nn.Sequential, nn.Linear) and not recognise(module):
        raise _refusal(name, "it is not an nn.Sequential, an nn.Linear or an activation module")
    if is_patched(module):
        raise _refusal(name, "its forward, or something that this uses, has been replaced")
    if type(module) is not nn.Sequential:
        yield name, module
        return
    for key, child in module._modules.items():
        yield from _flattened(f"module {key}" if path == "the model" else f"{path}.{key}", child)


def _activation(name: str, module: Any) -> Activation:
    known = recognise(module)
    assert known is not None
    if isinstance(module, Holder) and module._held:
        function = module._function_without_tensors().with_params(
            **{k: getattr(module, k) for k in module._held}
        )
        has_channels = module._per_channel and any(getattr(module, k).numel() > 1 for k in module._held)
        axis = module._channel_dim if has_channels else function.params.get("axis", -1)
    elif known.mismatch:
        raise _refusal(name, known.mismatch)
    else:
        function, axis = known.activation, getattr(module, "dim", known.activation.params.get("axis", -1))
        if function.name == "prelu" and "weight" in module._parameters:
            function = function.with_params(weight=module.weight).learning("weight")
    if function.kind not in ("elementwise", "rowwise"):
        raise _refusal(name, "it changes the number of units")
    if "rng" in function._settings:
        raise _refusal(name, "it draws random numbers")
    # For x of shape (points, inputs), axis 1 is the last.
    if axis not in (-1, 1, None):
        raise _refusal(name, f"it works along dim={axis}, and not along the units")
    return function.with_params(axis=-1) if function.kind == "rowwise" else function


def _refusal(name: str, reason: str) -> ValueError:
    return ValueError(f"{name} cannot be part of a Network: {reason}")
