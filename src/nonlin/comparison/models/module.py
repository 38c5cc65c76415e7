"""What `fit_best` gives for `network=`: the user's network, inside a module that scales its input."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from nonlin.comparison.models.predictor import Encoding, Predictor
from nonlin.comparison.preparation import FARTHEST, Preparation
from nonlin.comparison.schema import Schema


def logits_or_values(outputs: Any, rows: int, classes: int) -> Tensor:
    """A network's result as a logit for each class, or as one value for each row."""
    shape = tuple(outputs.shape) if isinstance(outputs, Tensor) else type(outputs).__name__
    single = shape in ((rows,), (rows, 1))
    if classes and shape == (rows, classes):
        return outputs  # type: ignore[no-any-return]
    if single and classes == 2:  # One logit stands for the second class.
        return nn.functional.pad(outputs.reshape(rows, 1), (1, 0))
    if single and not classes:
        return outputs.reshape(rows)  # type: ignore[no-any-return]
    wanted = f"a logit for each of the {classes} classes" if classes else "one value"
    raise ValueError(f"the network must give each row {wanted}, but for {rows} rows it gave {shape}")


@torch.no_grad()
def outputs_of(network: nn.Module, x: NDArray[Any], classes: int, batch_size: int = 256) -> NDArray[Any]:
    """Probabilities or standardised values for prepared rows. It leaves the network in evaluation mode."""
    network.eval()
    device = next((parameter.device for parameter in network.parameters()), None)
    batches = torch.from_numpy(x).split(batch_size)
    outputs = torch.cat([logits_or_values(network(b.to(device)), len(b), classes) for b in batches]).float()
    return (outputs.softmax(1) if classes else outputs).cpu().numpy()


class TrainedModule(Predictor, nn.Module):
    """`network` is the trained network, which takes prepared rows.

    Calling the module takes a tensor of images or numbers as they were in X. It gives a logit for each of
    `classes_`, or values on the target's own scale.
    """

    centres: Tensor
    spreads: Tensor

    def __init__(self, network: nn.Module, schema: Schema, preparation: Preparation) -> None:
        super().__init__()
        self.network, self.encoding = network, Encoding.of(schema, preparation)
        shape = [1] * (1 + len(schema.image_shape or [0]))
        shape[(preparation.channel_axis or 0) if schema.image_shape else 1] = len(preparation.numbers.centres)
        self.register_buffer("centres", torch.tensor(preparation.numbers.centres).float().reshape(shape))
        self.register_buffer("spreads", torch.tensor(preparation.numbers.spreads).float().reshape(shape))

    def forward(self, x: Tensor) -> Tensor:
        schema, preparation = self.encoding.schema, self.encoding.preparation
        if any(preparation.categories):
            raise TypeError("a tensor cannot hold this table's categories: use predict or predict_proba")
        scaled = ((x.float() - self.centres) / self.spreads).nan_to_num(0.0).clamp(-FARTHEST, FARTHEST)
        outputs = logits_or_values(self.network(scaled), x.shape[0], len(schema.classes))
        if preparation.target is None:
            return outputs[:, schema.class_order]
        return outputs * preparation.target.spreads[0] + preparation.target.centres[0]

    def _outputs(self, inputs: NDArray[np.float32]) -> NDArray[Any]:
        return outputs_of(self.network, inputs, len(self.encoding.schema.classes))
