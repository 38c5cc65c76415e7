"""The logits behind a sigmoid's or a softmax's result, from which Keras computes a cross-entropy."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from nonlin.adapters.axes import Axes


@dataclass(frozen=True)
class Logits:
    """Stands for a tensor, which is computed only if a loss asks for it."""

    x: Any
    dtype: Any
    axis: Axes | None
    mask: Any = None

    def __tf_tensor__(self, dtype: Any = None, name: str | None = None) -> Any:
        logits = tf.cast(self.x, self.dtype)
        if self.mask is not None:
            logits = tf.where(self.mask, logits, tf.constant(-np.inf, self.dtype))
        # A loss subtracts logits and multiplies them by labels of 0, so they must be well short of infinity.
        logits = tf.clip_by_value(logits, self.dtype.min / 4, self.dtype.max / 4)
        if self.axis in (None, -1, (logits.shape.rank or 0) - 1):
            return logits
        # Logarithms of the probabilities are right along whichever axis the loss takes.
        return logits - tf.reduce_logsumexp(logits, None if self.axis == "all" else self.axis, keepdims=True)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # TensorFlow and pickle look for optional hooks.
            raise AttributeError(name)
        return getattr(self.__tf_tensor__(), name)
