"""The small convolutional network behind network="cnn"."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

DEFAULT_CHANNELS = (16, 32)
_LAST_SIDE = 4  # Pooling stops at this size, and the output layer sees no more.

# By the number of axes besides the channels: signals, pictures and volumes.
_LAYERS = {
    1: (nn.Conv1d, nn.MaxPool1d, nn.AdaptiveAvgPool1d),
    2: (nn.Conv2d, nn.MaxPool2d, nn.AdaptiveAvgPool2d),
    3: (nn.Conv3d, nn.MaxPool3d, nn.AdaptiveAvgPool3d),
}


class ChannelsFirst(nn.Module):
    def __init__(self, axis: int | None) -> None:
        super().__init__()
        self.axis = axis

    def forward(self, x: Tensor) -> Tensor:
        return x.unsqueeze(1) if self.axis is None else x.movedim(self.axis, 1)


@dataclass(frozen=True)
class SmallCNN:
    """Blocks of a convolution of width 3, the activation and max pooling, and then a linear layer."""

    channels: tuple[int, ...]
    shape: tuple[int, ...]  # Of one image.
    channel_axis: int | None
    outputs: int

    def __call__(self, make: Callable[..., nn.Module]) -> nn.Module:
        sides = list(self.shape)
        width = 1 if self.channel_axis is None else sides.pop(self.channel_axis - 1)
        if len(sides) not in _LAYERS:
            raise ValueError(f'network="cnn" takes 1 to 3 axes besides the channels, not {len(sides)}')
        convolution, max_pool, average_pool = _LAYERS[len(sides)]
        layers: list[nn.Module] = [ChannelsFirst(self.channel_axis)]
        for wider in self.channels:
            layers += [convolution(width, wider, 3, padding=1), make()]
            width = wider
            if max(sides) > _LAST_SIDE:
                layers.append(max_pool(2, ceil_mode=True))
                sides = [math.ceil(side / 2) for side in sides]
        if max(sides) > _LAST_SIDE:
            sides = [min(side, _LAST_SIDE) for side in sides]
            layers.append(average_pool(tuple(sides)))
        network = nn.Sequential(*layers, nn.Flatten(), nn.Linear(width * math.prod(sides), self.outputs))
        # In this layout pooling is vectorised on a CPU, and a training step takes little over half the time.
        return network.to(memory_format=torch.channels_last) if len(sides) == 2 else network  # type: ignore[call-overload]
