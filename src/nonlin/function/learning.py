"""What a framework's module does with `learn=`, `channels=` and `dim=`, whichever framework it is."""

import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nonlin.function.base import Activation
from nonlin.function.formula import is_choice
from nonlin.function.parameters import is_integer
from nonlin.function.vectors import length_of

Shape: TypeAlias = tuple[int, ...]

_MOST_SHOWN = 8


class Learning(NamedTuple):
    activation: Activation  # With its starting values, its marks and its axis.
    # The shape of each parameter that has a value for each channel. The channels are its last axis.
    per_channel: dict[str, Shape]
    channel_dim: int  # The input's axis along which the channels lie.


def configured(
    activation: Activation, learn: Any, channels: Any, dim: Any, params: Mapping[str, Any]
) -> Learning:
    """A formula's own parameter that is called learn, channels or dim takes that keyword for itself."""
    params, own = dict(params), activation._formula.defaults
    if "learn" in own and isinstance(learn, numbers.Real):
        params["learn"], learn = learn, ()
    if "channels" in own and channels is not None:
        params["channels"], channels = channels, None
    if "dim" in own and dim is not None:
        params["dim"], dim = dim, None
    has_axis = "axis" in activation._options
    if dim is not None and has_axis:
        if "axis" in params:
            raise TypeError(f"dim and axis mean the same for {activation.name}: give one of them")
        params["axis"] = dim
    elif dim is not None and channels is None:
        raise TypeError(
            f"{activation.name} works on each element alone, so dim= only says where its channels lie: "
            "give channels= too, or leave dim out"
        )
    activation = (activation.with_params(**params) if params else activation).learning(learn or ())
    if channels is None:
        return Learning(activation, {}, 1)
    if not is_integer(channels) or channels < 1:
        raise ValueError(f"channels must be a positive integer, not {channels!r}")
    dim = activation.params["axis"] if has_axis else 1 if dim is None else dim
    if channels > 1 and not is_integer(dim):
        raise TypeError(f"channels lie along one axis, so dim must be an integer, not {dim!r}")
    return Learning(activation, _per_channel(activation, int(channels)), int(dim) if channels > 1 else 0)


def _per_channel(activation: Activation, channels: int) -> dict[str, Shape]:
    """Those that are learned, and any other that was given one value for each channel."""
    shapes = {}
    for name, value in activation.params.items():
        if name not in activation._formula.defaults or is_choice(value):
            continue
        front = (length_of(value),) if name in activation._formula.vectors else ()
        rest = tuple(np.shape(value))[len(front) :]
        if name in activation.learned and (
            math.prod(rest) not in (1, channels) or sum(n > 1 for n in rest) > 1
        ):
            raise ValueError(
                f"{name} of {activation.name} has shape {(*front, *rest)}, but with channels={channels} "
                f"it must start from shape {front} or {(*front, channels)}"
            )
        if name in activation.learned or rest == (channels,):
            shapes[name] = (*front, channels)
    if not shapes:
        raise ValueError(f"channels= is for learned parameters, but {activation.name} has none: give learn=")
    return shapes


def along_channels(shape: Sequence[int], dim: int, rank: int) -> Shape:
    """The shape in which a parameter that has a value for each channel broadcasts to the input."""
    *front, channels = shape
    if channels == 1:
        return tuple(front)
    if not -rank <= dim < rank:
        raise ValueError(f"the channels lie along dim={dim}, but the input has only {rank} axes: choose dim=")
    return (*front, channels, *[1] * (rank - 1 - dim % rank))


def with_values(
    activation: Activation, values: Mapping[str, Any], per_channel: Mapping[str, Shape], channel: int | None
) -> Activation:
    """The function with these NumPy arrays as its parameters, and nothing left to learn."""
    params = {}
    for name, value in values.items():
        if name in per_channel and (channel is not None or value.shape[-1] == 1):
            value = value[..., channel or 0]
        is_plain = value.ndim <= (name in activation._formula.vectors)
        params[name] = value.tolist() if is_plain else value
    return activation._changed({}, ()).with_params(**params)


def shown(value: Any) -> str:
    """A NumPy array in a module's printed form: a few numbers, or else their range."""
    if value.size > _MOST_SHOWN:
        return f"<{' x '.join(map(str, value.shape))} from {value.min():.4g} to {value.max():.4g}>"
    return f"[{', '.join(map(shown, value))}]" if value.ndim else f"{value:.4g}"
