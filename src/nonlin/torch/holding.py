"""The part of a module that holds an Activation's parameters as tensors."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nonlin.function import Activation
from nonlin.function.learning import Learning, Shape, along_channels, shown, with_values
from nonlin.function.parameters import as_ndarray
from nonlin.torch.starting import Starter


@torch.fx.wrap
def for_channels(values: Tensor, shape: Shape, dim: int, x: Tensor) -> Tensor:
    """Values whose last axis is the channels, shaped to broadcast along that axis of x."""
    return values.view(along_channels(shape, dim, x.ndim))


class Holder(Starter):
    """Learned parameters are nn.Parameters. Other arrays are buffers, which follow it to a device."""

    # These defaults serve a module that holds nothing, and older pickles.
    learn: tuple[str, ...] = ()
    _per_channel: dict[str, Shape] = {}  # noqa: RUF012
    _channel_dim = 1
    activation: Any

    def _hold(self, learning: Learning, device: Any = None, dtype: torch.dtype | None = None) -> None:
        self.activation, self._per_channel, self._channel_dim = learning
        self.learn, values = self.activation.learned, self.activation.params
        arrays = [
            name for name in self.activation._learnable if isinstance(values.get(name), np.ndarray | Tensor)
        ]
        self._held = tuple(dict.fromkeys([*self.learn, *arrays, *self._per_channel]))
        for name in self._held:
            if hasattr(self, name):
                raise ValueError(
                    f"a module has its own {name!r}: rename that parameter of {self.activation.name}"
                )
            value = values[name]
            if isinstance(value, nn.Parameter):
                if value.shape != (shape := self._per_channel.get(name, value.shape)):
                    raise ValueError(f"{name} is a Parameter, so with channels= it must have shape {shape}")
                self.register_parameter(name, value)
                continue
            tensor = torch.as_tensor(value, device=device, dtype=dtype or torch.get_default_dtype())
            tensor = self._spread(name, tensor).clone(memory_format=torch.contiguous_format)
            if name in self.learn:
                self.register_parameter(name, nn.Parameter(tensor.detach()))
            else:
                self.register_buffer(name, tensor)

    def _spread(self, name: str, value: Tensor) -> Tensor:
        """A starting value, repeated for each channel if the parameter has channels."""
        shape = self._per_channel.get(name)
        return value if shape is None else value.reshape(*shape[:-1], -1).expand(shape)

    def _first_value(self, name: str) -> Tensor | None:
        """What the module was given, unless that was a meta tensor, which has a shape but no values."""
        value = self.activation.params[name]
        if not isinstance(value, Tensor):
            value = torch.tensor(np.array(value), device="cpu")
        return None if value.is_meta else self._spread(name, value.detach())

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Set the parameters and buffers to the values that the module was given."""
        for name in self._held:
            if (value := self._first_value(name)) is not None:
                getattr(self, name).copy_(value)
            elif not getattr(self, name).is_meta:
                raise RuntimeError(
                    f"{name} of {self.activation.name} was given as a meta tensor, so its first value is "
                    "unknown: give a NumPy array or a CPU tensor, or load a state_dict"
                )

    def _start(self, name: str) -> None:
        value = self._first_value(name)
        getattr(self, name)[...] = math.nan if value is None else value

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        """Checkpoints of release 0.1.0 lack the buffers, as does one saved before `replace`."""
        for name, buffer in self.named_buffers(recurse=False):
            if name in self._held and (value := self._first_value(name)) is not None:
                state_dict.setdefault(
                    prefix + name, value.to(buffer.dtype, copy=True) if buffer.is_meta else buffer
                )
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        for name, buffer in list(self.named_buffers(recurse=False)):
            if name in self._held:
                self.register_buffer(name, buffer)  # In a pickle of release 0.1.0 it is not persistent.

    def _tensors_for(self, x: Tensor) -> dict[str, Any]:
        tensors = {name: getattr(self, name) for name in self._held}
        for name, shape in self._per_channel.items():
            tensors[name] = for_channels(tensors[name], shape, self._channel_dim, x)
        return tensors

    def _function_without_tensors(self) -> Activation:
        return self.activation  # type: ignore[no-any-return]

    def to_activation(self, channel: int | None = None) -> Activation:
        """The function with a copy of the values learned so far, to plot, save or use in another library.

        `channel` picks one channel's values. Without it, the channels lie along the input's last axis.
        """
        values = {name: as_ndarray(getattr(self, name)).astype(float) for name in self._held}
        return with_values(self._function_without_tensors(), values, self._per_channel, channel)

    def _learning_repr(self) -> list[str]:
        parts = [f"learn={list(self.learn)}"] * bool(self.learn)
        if channels := next((shape[-1] for shape in self._per_channel.values()), 0):
            parts += [f"channels={channels}", *[f"dim={self._channel_dim}"] * (channels > 1)]
        for name in self.learn:
            # A tensor that is sharded, traced or on the meta device has no values at hand.
            if type(tensor := getattr(self, name)) is nn.Parameter and not tensor.is_meta:
                parts.append(f"{name}={shown(as_ndarray(tensor).astype(float))}")
        return parts
