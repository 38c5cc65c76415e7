"""Gives a module's tensors their starting values when they leave the meta device without any."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

# transformers sets this on each tensor that it finds in a checkpoint, and on each module that it finishes.
_INITIALISED = "_is_hf_initialized"
# The tensors that have taken a meta tensor's place: by name, the version that each had then.
_ARRIVALS = "_arrivals"


class Starter(nn.Module):
    """`to_empty` and transformers' `from_pretrained` would otherwise leave memory that holds anything."""

    _held: tuple[str, ...] = ()

    def _start(self, name: str) -> None:
        """Write the starting value into one of the held tensors."""
        raise NotImplementedError

    def _apply(self, fn: Callable[[Tensor], Tensor], *args: Any, **kwargs: Any) -> Any:
        without_values = [name for name in self._held if self._is_meta(name)]
        super()._apply(fn, *args, **kwargs)  # type: ignore[no-untyped-call]
        with torch.no_grad():
            for name in without_values:
                self._start(name)
        return self

    def __setattr__(self, name: str, value: Tensor | nn.Module) -> None:
        """For a tensor that its checkpoint lacks, transformers assigns an empty one, and fills it only if it
        knows the module's class. It cannot be told from a loaded one until transformers is done."""
        if name == _INITIALISED and value:
            self._start_unwritten_arrivals()
        elif isinstance(value, Tensor) and self._is_meta(name) and not vars(self).get(_INITIALISED):
            vars(self)[_ARRIVALS] = vars(self).get(_ARRIVALS, {}) | {name: _version(value)}
        super().__setattr__(name, value)

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
        if prefix:  # These are real values: transformers 4 hands its empty tensors to each module directly.
            vars(self).pop(_ARRIVALS, None)

    def _is_meta(self, name: str) -> bool:
        tensor = self._parameters.get(name, self._buffers.get(name)) if name in self._held else None
        return tensor is not None and tensor.is_meta

    @torch.no_grad()
    def _start_unwritten_arrivals(self) -> None:
        for name, version in vars(self).pop(_ARRIVALS, {}).items():
            tensor = getattr(self, name)
            if not getattr(tensor, _INITIALISED, False) and _version(tensor) == version:
                self._start(name)


def _version(tensor: Tensor) -> int:
    """A count that each write raises."""
    return 0 if tensor.is_inference() else tensor._version
