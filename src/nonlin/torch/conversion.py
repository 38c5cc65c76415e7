"""An nn.Sequential as a Network that shares its parameters."""

from collections.abc import Iterator
from operator import getitem, is_not
from typing import Any

import numpy as np
import torch
from torch import nn

from nonlin.adapters.layers.interpretation import Layers
from nonlin.adapters.torch.internals import HOOKS, has_global_hooks
from nonlin.function import Activation
from nonlin.network import DenseLayer, Network
from nonlin.torch.acceleration.guards import is_patched, settings_of
from nonlin.torch.holding import Holder
from nonlin.torch.places import check_module
from nonlin.torch.recognition import recognise


def network(model: nn.Module) -> Network:
    """A Network with the model's own parameters, so that its optimiser and its checkpoints serve both.

    The model is an nn.Sequential, nested or not, of nn.Linear layers and activation modules. Anything else
    in it is refused by name. The Network follows the model when a parameter or a setting is replaced.
    """
    check_module(model)
    return _ModelsNetwork(model)


class _Snapshot:
    """What a model's modules hold. It is checked at each call, so the loops over it all run in C."""

    def __init__(self, model: nn.Module) -> None:
        modules = list(model.modules())
        self._hooks = [getattr(module, table) for module in modules for table in HOOKS]
        self._sized = [*map(vars, modules), *(m._modules for m in modules if type(m) is nn.Sequential)]
        self._sizes = [*map(len, self._sized)]
        places = [(vars(m), key) for m in modules if type(m) is not nn.Linear for key in settings_of(m)]
        tables = (table for m in modules for table in (m._modules, m._parameters, m._buffers))
        places += [(table, key) for table in tables for key in table]
        # Deleting one of its modules gives a Sequential a new table.
        places += [(vars(m), "_modules") for m in modules if type(m) is nn.Sequential]
        self._tables, self._keys = zip(*places, strict=True)
        self._held = [table[key] for table, key in places]

    def is_current(self) -> bool:
        try:
            if any(map(is_not, map(getitem, self._tables, self._keys), self._held)):
                return False
        except KeyError:
            return False
        return not any(self._hooks) and [*map(len, self._sized)] == self._sizes


class _ModelsNetwork(Network):
    def __init__(self, model: nn.Module) -> None:
        layers, self._along_axis_one = _layers_of(model)
        super().__init__(layers)
        self._model, self._snapshot = model, _Snapshot(model)

    def _follow(self) -> None:
        """Takes the model's new values. Derivatives rely on the graph, so that must stay as it is."""
        new = _ModelsNetwork(self._model)
        if new._structure() != self._structure():
            raise ValueError(
                f"the model was {self!r}, but its layers have changed, and it is now {new!r}: "
                "call nonlin.torch.network again"
            )
        vars(self).update(vars(new))

    def _structure(self) -> tuple[Any, ...]:
        return self._dense, [(weight.shape, f.learned) for weight, _, f in self._layers]

    def _prepared(self, x: Any) -> tuple[Layers, list[Any]]:
        if not self._snapshot.is_current():
            self._follow()
        if self._along_axis_one:
            self._check_axes(x)
        return Network._prepared(self, x)

    def _check_axes(self, x: Any) -> None:
        if (count := x.ndim if hasattr(x, "ndim") else np.ndim(x)) > 2:
            raise ValueError(
                f"{self._along_axis_one[0]} does not work along the last of x's {count} axes, as a Network "
                "does: give x the shape (points, inputs), or call the model itself"
            )

    def _recorded(self, x: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():  # It then watches the model for changes itself.
            return self._model(x)
        if self._along_axis_one and not isinstance(x, torch.fx.Proxy):
            self._check_axes(x)
        elif self._along_axis_one:
            torch._assert(x.ndim <= 2, f"{self._along_axis_one[0]} needs x of shape (points, inputs)")
        return super()._recorded(x)

    @property
    def layers(self) -> tuple[DenseLayer, ...]:
        if not self._snapshot.is_current():
            self._follow()
        return self._layers

    def __reduce__(self) -> tuple[Any, ...]:
        return network, (self._model,)


def _layers_of(model: nn.Module) -> tuple[list[list[Any]], list[str]]:
    """The layers, and the names of the modules that work along the units only if x is a matrix."""
    if has_global_hooks():
        raise _refusal("the model", "a hook is set for all modules")
    layers: list[list[Any]] = []
    along_axis_one = []
    modules = list(_flattened("the model", model))
    linears = [module for _, module in modules if type(module) is nn.Linear]
    if not linears:
        raise ValueError("a Network needs a linear layer, and the model has none")
    for name, module in modules:
        if type(module) is nn.Linear:
            layers.append([module.weight, module.bias, None])
            continue
        activation, axis = _activation(name, module)
        if axis != -1:
            along_axis_one.append(name)
        if activation.name != "identity":
            if not layers or layers[-1][2] is not None:  # Each activation needs a layer of its own.
                like = layers[-1][0] if layers else linears[0].weight.T
                # A float64 one would keep the results in float64 after `model.float()`.
                dtype = torch.float32 if like.dtype is torch.float64 else like.dtype
                layers.append([torch.eye(len(like), dtype=dtype, device=like.device), None, None])
            layers[-1][2] = activation
    return layers, along_axis_one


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


def _activation(name: str, module: Any) -> tuple[Activation, int | None]:
    """The function, and the axis that the module works along. With None, PyTorch chooses that."""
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
            axis = 1 if module.weight.numel() > 1 else -1
    if function.kind not in ("elementwise", "rowwise"):
        raise _refusal(name, "it changes the number of units")
    if "rng" in function._settings:
        raise _refusal(name, "it draws random numbers")
    # For x of shape (points, inputs), axis 1 is the last.
    if axis not in (-1, 1, None):
        raise _refusal(name, f"it works along dim={axis}, and not along the units")
    return function.with_params(axis=-1) if function.kind == "rowwise" else function, axis


def _refusal(name: str, reason: str) -> ValueError:
    return ValueError(f"{name} cannot be part of a Network: {reason}")
