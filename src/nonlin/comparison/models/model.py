"""What `fit_best` gives for nonlin's own MLP, and what `load` reads back."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nonlin.comparison.models import model_file
from nonlin.comparison.models.predictor import Encoding, Predictor
from nonlin.network import Network


@dataclass(repr=False, eq=False)
class Model(Predictor):
    """A trained MLP with its preparation. `network` takes the rows that `encoding.transform` gives."""

    encoding: Encoding
    network: Network

    def _outputs(self, inputs: NDArray[np.float32]) -> NDArray[Any]:
        outputs: NDArray[Any] = self.network(inputs.reshape(len(inputs), -1))
        if not np.isfinite(outputs).all():
            raise ValueError(
                "a prediction overflowed: look for a number far outside those of the training rows"
            )
        # Two classes share one output, the probability of the second.
        return np.hstack([1 - outputs, outputs]) if len(self.encoding.schema.classes) == 2 else outputs

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file that `nonlin.load` and `nonlin predict` read. It holds no code or rows."""
        model_file.write(path, self.encoding, self.network)

    def __repr__(self) -> str:
        *hidden, _ = self.network.layers
        layers = ", ".join(f"{len(layer.weight)} {layer.activation.name}" for layer in hidden)
        return f"<Model of {self.encoding.schema.target.name!r}, with hidden layers of {layers} units>"


def load(path: str | os.PathLike[str]) -> Model:
    """The model that `Model.save` or `nonlin compare --save` wrote. Loading it runs no code from the file."""
    return Model(*model_file.read(path))
