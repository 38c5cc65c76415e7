"""PyTorch: a module for each function, and speeding up or changing a model's activations."""

from typing import TYPE_CHECKING, Any

from nonlin.catalogue import get
from nonlin.torch.acceleration import accelerate, report, restore
from nonlin.torch.conversion import network
from nonlin.torch.initialisation import init_orthogonal
from nonlin.torch.loss import CrossEntropyLoss
from nonlin.torch.modules import CLASSES, Module
from nonlin.torch.replacement import replace

__all__ = [
    "CrossEntropyLoss",
    "Module",
    "accelerate",
    "init_orthogonal",
    "network",
    "replace",
    "report",
    "restore",
]

if TYPE_CHECKING:
    from nonlin.torch.generated import *  # noqa: F403
else:
    __all__ += CLASSES
    globals().update(CLASSES)

    def __getattr__(name: str) -> Any:
        """A class under another spelling, such as GeluTanh or HardSwish."""
        if name[:1].isupper():
            try:
                wanted = get(name)
            except ValueError as error:
                raise AttributeError(f"module 'nonlin.torch' has no attribute {name!r}: {error}") from None
            return next((kind for kind in CLASSES.values() if kind.activation is wanted), CrossEntropyLoss)
        raise AttributeError(f"module 'nonlin.torch' has no attribute {name!r}")
