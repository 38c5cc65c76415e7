"""A layer for what a bare activation cannot hold: trainable parameters, and a random state."""

from collections.abc import Iterable
from typing import Any, Self

import keras
import numpy as np

from nonlin.catalogue import get
from nonlin.function import Activation
from nonlin.function.config import from_config, to_config


def _as_rng(seed: Any) -> Any:
    """JAX and TensorFlow take Keras's pair of integers. PyTorch takes one, unknown to shape inference."""
    if keras.backend.backend() != "torch":
        return seed
    return 0 if seed.is_meta else hash(tuple(seed.tolist())) % 2**63


@keras.saving.register_keras_serializable("nonlin")
class Layer(keras.layers.Layer):  # type: ignore[misc]
    """Applies an Activation, given as one or by name.

    Each parameter named in `learn` becomes a weight, which starts at the parameter's value and has
    its shape. A random function draws afresh at each step, from `seed`, and rrelu follows `training`.
    """

    def __init__(
        self,
        activation: Activation | str,
        learn: str | Iterable[str] | bool = (),
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.activation, self.seed = get(activation), seed
        self.learn = self.activation.learning(learn).learned
        self.supports_masking = self.activation.kind == "elementwise"
        self.learned = {name: self._weight(name) for name in self.learn}
        random = "rng" in self.activation._settings
        self.seed_generator = keras.random.SeedGenerator(seed) if random else None

    def _weight(self, name: str) -> Any:
        start = keras.ops.convert_to_numpy(self.activation.params[name])
        return self.add_weight(
            shape=np.shape(start),
            initializer=keras.initializers.Constant(start),
            autocast=False,  # 16-bit input is computed in float32, so the weight keeps its digits.
            name=name,
        )

    def build(self, input_shape: Any) -> None:
        """The weights do not depend on the input, so they exist already."""

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        params = {name: weight.value for name, weight in self.learned.items()}
        if self.seed_generator is not None:
            params["rng"] = _as_rng(self.seed_generator.next())
            if "training" in self.activation.params:
                params["training"] = bool(training)
        return self.activation(inputs, **params)

    def get_config(self) -> dict[str, Any]:
        own = {"activation": to_config(self.activation), "learn": list(self.learn), "seed": self.seed}
        return dict(super().get_config()) | own

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        others = dict(config)
        return cls(from_config(others.pop("activation")), **others)
