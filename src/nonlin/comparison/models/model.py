"""What `fit_best` gives for nonlin's own MLP, and what `load` reads back."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nonlin.comparison.models import model_file, onnx_graph, output_layer
from nonlin.comparison.models.predictor import Encoding, Predictor
from nonlin.network import DenseLayer, Network


@dataclass(repr=False, eq=False)
class Model(Predictor):
    """A trained MLP with its preparation.

    `network` takes the rows that `encoding.transform` gives. Its outputs follow `classes_`, or are in the
    target's units. Two classes share one output, for `classes_[1]`.
    """

    encoding: Encoding
    network: Network
    _trained_output: DenseLayer | None = None  # It has the digits that `network`'s last layer rounds away.

    @classmethod
    def of(cls, encoding: Encoding, trained: Network) -> Model:
        """From a network that gives the probability of each class code, or a standardised value."""
        *hidden, last = trained.layers
        return cls(encoding, Network([*hidden, output_layer.for_users(last, encoding)]), last)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_trained_output" not in state:  # Pickles of format 1 hold the network as it was trained.
            state = vars(self.of(state["encoding"], state["network"]))
        vars(self).update(state)

    def _as_trained(self) -> Network:
        """The inverse of `of`. It follows any change that has been made to `network`."""
        *hidden, last = self.network.layers
        kept = self._trained_output
        if kept is None or not output_layer.are_equal(last, output_layer.for_users(kept, self.encoding)):
            kept = output_layer.as_trained(last, self.encoding)
        return Network([*hidden, kept])

    def _outputs(self, inputs: NDArray[np.float32]) -> NDArray[Any]:
        outputs: NDArray[Any] = self._as_trained()(inputs.reshape(len(inputs), -1))
        if not np.isfinite(outputs).all():
            raise ValueError(
                "a prediction overflowed: look for a number far outside those of the training rows"
            )
        # Two classes share one output, the probability of the second.
        return np.hstack([1 - outputs, outputs]) if len(self.encoding.schema.classes) == 2 else outputs

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file that `nonlin.load` and `nonlin predict` read. It holds no code or rows."""
        model_file.write(path, self.encoding, self._as_trained())

    def to_onnx(self) -> Any:
        """An onnx.ModelProto from an input for each column to "prediction" and any "probabilities"."""
        return onnx_graph.of(self.encoding, self._as_trained())

    def __repr__(self) -> str:
        *hidden, _ = self.network.layers
        layers = ", ".join(f"{len(layer.weight)} {layer.activation.name}" for layer in hidden)
        return f"<Model of {self.encoding.schema.target.name!r}, with hidden layers of {layers} units>"


def load(path: str | os.PathLike[str]) -> Model:
    """The model that `Model.save` or `nonlin compare --save` wrote. Loading it runs no code from the file."""
    return Model.of(*model_file.read(path))
