"""Measures a PyTorch module: the tensors that go in, the watched run, and the gradient that comes back."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nonlin.diagnosis.measures import Call, gradient_size, on_host
from nonlin.diagnosis.untouched import untouched
from nonlin.diagnosis.watcher import Watcher, tensors_in


def as_input(model: nn.Module, x: Any) -> Any:
    """An ndarray becomes a tensor like the model's weights."""
    if isinstance(x, np.ndarray) and x.dtype.kind in "biuf":
        like = next((p for p in model.parameters() if p.is_floating_point()), torch.zeros(()))
        return torch.tensor(x.copy(), dtype=like.dtype if x.dtype.kind == "f" else None, device=like.device)
    return x


def calls_in(model: nn.Module, x: Any, unit_axes: Mapping[str, int] | None = None) -> list[Call]:
    """`unit_axes` says, by place, where the units lie. Elsewhere that follows from the layer before."""
    with untouched(model):
        args, keywords = _arguments(model, _copied(x))
        watcher = Watcher(model, tensors_in((args, keywords)), unit_axes or {})
        try:
            with watcher.watching():
                result = model(*args, **keywords)
        except Exception as error:
            given = f"of shape {tuple(x.shape)} and {x.dtype}" if isinstance(x, Tensor) else type(x).__name__
            raise ValueError(f"the model cannot take x ({given}): {type(error).__name__}: {error}") from error
        outputs = [y for y in tensors_in(result) if y.requires_grad and y.is_floating_point()]
        if watcher.calls and not outputs:
            raise ValueError(
                "no gradient can be sent back from the model's result: it must hold a float tensor that "
                "`forward` has not detached or made under no_grad"
            )
        if watcher.calls:
            # The gradient of a plain sum would vanish at a final softmax.
            generator = torch.Generator().manual_seed(0)
            grads = [torch.randn(y.shape, generator=generator, device="cpu").to(y) for y in outputs]
            found = torch.autograd.grad(outputs, watcher.edges, grads, allow_unused=True)
            for call, gradient in zip(watcher.calls, found, strict=True):
                if gradient is not None:
                    call.gradient = gradient_size(on_host(gradient))
        return watcher.calls


def _copied(x: Any) -> Any:
    """The model may overwrite its input, and autograd cannot keep a tensor that was made for inference."""
    if isinstance(x, Tensor):
        return x.detach().clone().requires_grad_(x.requires_grad).clone()
    if isinstance(x, Mapping):
        return {name: _copied(value) for name, value in x.items()}
    return type(x)(map(_copied, x)) if type(x) in (tuple, list) else x


def _arguments(model: nn.Module, x: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A tuple or a dictionary is spread over the arguments, unless only the whole of it fits."""
    spread: tuple[Any, Any] = (x, {}) if type(x) is tuple else ((), x) if isinstance(x, dict) else ((x,), {})
    try:
        inspect.signature(model.forward).bind(*spread[0], **spread[1])
    except (TypeError, ValueError):
        return (x,), {}
    return spread
