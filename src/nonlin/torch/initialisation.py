"""The initial weights that go with `f.for_depth(n)`."""

import math
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.modules.conv import _ConvNd
from torch.nn.utils.parametrize import is_parametrized

from nonlin.torch.places import check_module

_Model = TypeVar("_Model", bound=nn.Module)


@torch.no_grad()
def init_orthogonal(model: _Model) -> _Model:
    """Draws the weights of every linear layer and convolution again, with zero biases. Returns the model.

    Each weight is an orthogonal matrix from PyTorch's generator, scaled to keep its input's mean square.
    A convolution has that matrix at its kernel's centre, and zeros elsewhere (Xiao and others, 2018).
    """
    check_module(model)
    layers = {name: m for name, m in model.named_modules() if isinstance(m, nn.Linear | _ConvNd)}
    if not layers:
        raise ValueError(f"{type(model).__name__} has no linear layer or convolution to initialise")
    for name, layer in layers.items():
        _check_writable(name or type(layer).__name__, layer)
    for layer in layers.values():
        weight = _drawn(layer)
        if is_parametrized(layer, "weight"):
            layer.weight = weight  # PyTorch works out the tensors that give this weight.
        else:
            layer.weight.copy_(weight)
        if layer.bias is not None:
            layer.bias.zero_()
    return model


def _check_writable(name: str, layer: Any) -> None:
    if nn.parameter.is_lazy(layer.weight):
        raise ValueError(f"the lazy layer {name!r} has no weights yet: run the model on one batch first")
    if not isinstance(layer.weight, nn.Parameter) and not is_parametrized(layer, "weight"):
        raise ValueError(
            f"the weight of {name!r} is computed from other tensors, so a new one would be lost: "
            "call init_orthogonal before pruning or normalising it"
        )


def _drawn(layer: Any) -> Tensor:
    weight = torch.zeros_like(layer.weight)
    centre = weight
    for side in weight.shape[2:]:
        centre = centre.select(2, (side - 1) // 2)
    for group in centre.chunk(getattr(layer, "groups", 1)) if weight.numel() else ():
        matrix = group.T if getattr(layer, "transposed", False) else group
        outputs, inputs = matrix.shape
        # PyTorch has no QR decomposition in half precision.
        wide = torch.empty_like(matrix, dtype=torch.promote_types(matrix.dtype, torch.float32)).contiguous()
        matrix.copy_(nn.init.orthogonal_(wide, math.sqrt(max(1, outputs / inputs))))
    return weight
