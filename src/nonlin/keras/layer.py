"""A layer for what a bare activation cannot hold: trainable parameters, and a random state."""

import contextlib
from collections.abc import Iterable
from typing import Any, Self

import keras
import numpy as np

from nonlin.catalogue import get
from nonlin.function import Activation
from nonlin.function.config import from_config, to_config
from nonlin.function.learning import along_channels, configured, shown, with_values

_KERAS_KEYWORDS = ("name", "dtype", "trainable", "autocast", "activity_regularizer")


def _as_rng(seed: Any) -> Any:
    """JAX and TensorFlow take Keras's pair of integers. PyTorch takes one, unknown to shape inference."""
    if keras.backend.backend() != "torch":
        return seed
    return 0 if seed.is_meta else hash(tuple(seed.tolist())) % 2**63


def _takes_dim(activation: Activation) -> bool:
    """Whether `dim` is the function's axis or its own parameter, and so is saved with the function."""
    return bool(activation._settings.keys() & {"axis", "dim"})


@keras.saving.register_keras_serializable("nonlin")
class Layer(keras.layers.Layer):  # type: ignore[misc]
    """Applies an Activation, given as one or by name.

    Each parameter named in `learn`, or marked by `learning`, becomes a weight, which starts at the
    parameter's value. True names them all. `channels` gives each channel its own, along `dim`, by default 1.
    For a row-wise function `dim` is its axis too. Keywords that name the function's parameters set them.
    A random function draws afresh at each step, from `seed`, and rrelu follows `training`.
    """

    def __init__(
        self,
        activation: Activation | str,
        learn: str | Iterable[str] | bool = (),
        seed: int | None = None,
        *,
        channels: int | None = None,
        dim: int | None = None,
        **kwargs: Any,
    ) -> None:
        activation = get(activation)
        params = {
            k: kwargs.pop(k) for k in list(kwargs) if k in activation._settings and k not in _KERAS_KEYWORDS
        }
        super().__init__(**kwargs)
        learning = configured(activation, learn, channels, dim, params)
        self.activation, self._channel_dim = learning.activation, learning.channel_dim
        self._per_channel = learning.per_channel
        self.learn, self.seed = self.activation.learned, seed
        self.channels = channels if self._per_channel else None
        self.dim = dim if self.channels and not _takes_dim(activation) else None
        self.supports_masking = self.activation.kind == "elementwise"
        self.learned = {name: self._weight(name) for name in self.learn}
        random = "rng" in self.activation._settings
        self.seed_generator = keras.random.SeedGenerator(seed) if random else None

    def _start(self, name: str) -> Any:
        start = np.asarray(keras.ops.convert_to_numpy(self.activation.params[name]))
        shape = self._per_channel.get(name)
        return start if shape is None else np.broadcast_to(start.reshape(*shape[:-1], -1), shape).copy()

    def _weight(self, name: str) -> Any:
        start = self._start(name)
        return self.add_weight(
            shape=start.shape,
            initializer=keras.initializers.Constant(start),
            autocast=False,  # 16-bit input is computed in float32, so the weight keeps its digits.
            name=name,
        )

    def build(self, input_shape: Any) -> None:
        """The weights exist already. Keras puts channels last, so leaving dim at 1 may be a slip."""
        is_default = self.dim is None and not _takes_dim(self.activation)
        if (
            is_default
            and (self.channels or 0) > 1
            and len(input_shape) > 2
            and input_shape[-1] == self.channels
        ):
            raise ValueError(
                f"the input has shape {tuple(input_shape)}, so its {self.channels} channels may be its last "
                "axis: write dim=-1 if so, and otherwise dim=1"
            )

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        params = {name: weight.value for name, weight in self.learned.items()}
        for name, shape in self._per_channel.items():
            shape = along_channels(shape, self._channel_dim, len(inputs.shape))
            params[name] = (
                keras.ops.reshape(params[name], shape) if name in params else self._start(name).reshape(shape)
            )
        if self.seed_generator is not None:
            params["rng"] = _as_rng(self.seed_generator.next())
            if "training" in self.activation.params:
                params["training"] = bool(training)
        return self.activation(inputs, **params)

    def to_activation(self, channel: int | None = None) -> Activation:
        """The function with a copy of the values learned so far, to plot, save or use in another library.

        `channel` picks one channel's values. Without it, the channels lie along the input's last axis.
        """
        values = {name: self._start(name) for name in self._per_channel}
        values |= {name: np.array(weight.numpy(), float) for name, weight in self.learned.items()}
        return with_values(self.activation, values, self._per_channel, channel)

    def __repr__(self) -> str:
        values = ""
        with contextlib.suppress(Exception):  # A weight has no value while a step is being traced.
            values = "".join(
                f", {name}={shown(np.array(w.numpy(), float))}" for name, w in self.learned.items()
            )
        return f"<Layer name={self.name}, {self.activation.name}{values}>"

    def get_config(self) -> dict[str, Any]:
        own = {"activation": to_config(self.activation), "learn": list(self.learn), "seed": self.seed}
        if self.channels:
            own |= {"channels": self.channels, "dim": self.dim}
        return dict(super().get_config()) | own

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        others = dict(config)
        return cls(from_config(others.pop("activation")), **others)
