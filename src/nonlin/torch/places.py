"""Finds where a model holds activations: as modules, or as attributes that hold a function."""

import logging
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import nn

from nonlin.torch.recognition import Known, is_activation_class, recognise

log = logging.getLogger("nonlin.torch")

SUBCLASS = "it is a subclass, which may compute something else"


class Place(NamedTuple):
    """Where a model holds an activation. The model itself has no owner."""

    path: str
    owner: nn.Module | None
    attribute: str
    held: Any
    known: Known | None  # None for a subclass, which may compute anything.

    @property
    def title(self) -> str:
        held = self.held
        return type(held).__name__ if isinstance(held, nn.Module) else getattr(held, "__name__", repr(held))

    def __str__(self) -> str:
        return f"{self.path or 'the model'} ({self.title})"

    def obstacle(self) -> str | None:
        """Why it may not compute the function that its class stands for."""
        if self.known is None:
            return SUBCLASS
        if isinstance(self.held, nn.Module) and "forward" in vars(self.held):
            return "its forward has been replaced"
        return None


def check_module(model: Any) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"expected a torch.nn.Module, not {type(model).__name__}")


def places_in(model: nn.Module) -> list[Place]:
    check_module(model)
    return list(_visit("", None, "", model, set()))


def _visit(
    path: str, owner: nn.Module | None, attribute: str, held: Any, seen: set[nn.Module]
) -> Iterator[Place]:
    known = recognise(held)
    if known or (isinstance(held, nn.Module) and is_activation_class(type(held))):
        yield Place(path, owner, attribute, held, known)
    elif isinstance(held, torch.jit.ScriptModule):
        log.info("left %s: it is TorchScript", path or "the model")
    elif isinstance(held, nn.Module) and held not in seen:
        seen.add(held)
        functions = {k: v for k, v in vars(held).items() if callable(v) and not isinstance(v, nn.Module)}
        for name, child in (held._modules | functions).items():
            yield from _visit(f"{path}.{name}" if path else name, held, name, child, seen)
