"""A PyTorch network as the network of a comparison."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from nonlin.comparison.dataset import Dataset
from nonlin.comparison.learners.cnn import SmallCNN
from nonlin.comparison.learners.seeding import seeded
from nonlin.comparison.learners.training import Run, Trainer
from nonlin.comparison.models.module import TrainedModule, logits_or_values, outputs_of
from nonlin.comparison.preparation import Prepared
from nonlin.diagnosis.measures import Call
from nonlin.diagnosis.pytorch import calls_in
from nonlin.function import Activation
from nonlin.torch import Module, init_orthogonal

SETTINGS = ("learning_rate_init", "weight_decay")
_PROCESS_BYTES = 1_000_000_000  # A guess at PyTorch itself and a batch's activations.


def check_device(device: Any) -> None:
    try:
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).partition("\n")[0][:200]
        raise ValueError(f"PyTorch cannot train on the device {device!r}: {reason}") from None


@dataclass(kw_only=True)
class TorchNetwork(Trainer):
    build: Callable[[Callable[..., nn.Module]], nn.Module]
    device: str

    def subject(self) -> str:
        if not isinstance(self.build, SmallCNN):
            return "The given PyTorch network"
        return (
            f"A network with convolutions of {' and '.join(map(str, self.build.channels))} channels, "
            "max pooling and a linear output layer"
        )

    def bytes_to_train(self, data: Dataset) -> int:
        return _PROCESS_BYTES

    @contextlib.contextmanager
    def start(
        self, activation: Activation, prepared: Prepared, setting: dict[str, Any], seed: int
    ) -> Iterator[Run]:
        with seeded(seed), torch.inference_mode(False), torch.enable_grad():
            yield _TorchRun(self, activation, prepared, setting)


class _TorchRun:
    def __init__(
        self, trainer: TorchNetwork, activation: Activation, prepared: Prepared, setting: dict[str, Any]
    ) -> None:
        self.activation, self.prepared, self.classes = activation, prepared, prepared.data.classes
        self.batch_size, self.device = trainer.batch_size, trainer.device
        self.network = trainer.build(self._make)
        if not isinstance(self.network, nn.Module):
            raise TypeError(f"network must return a torch.nn.Module, not {self.network!r}")
        self.network.to(self.device)
        # Found afterwards, since layers such as nn.TransformerEncoder copy the module that they are given.
        self.made = [module for module in self.network.modules() if hasattr(module, "_unit_axis")]
        self.outputs(rows := prepared.inputs(np.arange(2)))  # This gives lazy layers their parameters.
        if not next(self.calls(rows)):
            raise ValueError(
                "the network never runs the activation that is being compared: call the function that it is "
                "given wherever one belongs, as in lambda make: nn.Sequential(nn.Linear(8, 32), make(), ...)"
            )
        if trainer.init:
            init_orthogonal(self.network)
        self.optimiser = torch.optim.Adam(
            self.network.parameters(),
            setting["learning_rate_init"],
            weight_decay=setting.get("weight_decay", 0),
        )

    def _make(self, channels: int | None = None, dim: int = 1) -> nn.Module:
        """A new module of the activation. With `channels`, each one along `dim` learns its own parameters."""
        per_channel = {"channels": channels, "dim": dim} if channels and self.activation.learned else {}
        module = Module(self.activation, **per_channel)  # type: ignore[arg-type]
        module._unit_axis = dim  # type: ignore[assignment]
        return module

    def _batches(self, array: NDArray[Any]) -> tuple[Tensor, ...]:
        return torch.from_numpy(array).to(self.device).split(self.batch_size)  # type: ignore[no-any-return]

    def train(self, x: NDArray[Any], y: NDArray[Any]) -> None:
        self.network.train()
        for inputs, targets in zip(self._batches(x), self._batches(y), strict=True):
            outputs = logits_or_values(self.network(inputs), len(inputs), self.classes)
            loss = F.cross_entropy(outputs, targets.long()) if self.classes else F.mse_loss(outputs, targets)
            self.optimiser.zero_grad()
            loss.backward()
            self.optimiser.step()

    def outputs(self, x: NDArray[Any]) -> NDArray[Any]:
        return outputs_of(self.network, x, self.classes, self.batch_size)

    def snapshot(self) -> Any:
        return copy.deepcopy(self.network.state_dict())

    def restore(self, snapshot: Any) -> None:
        self.network.load_state_dict(snapshot)

    def calls(self, x: NDArray[Any]) -> Iterator[list[Call]]:
        axes: Any = {path: m._unit_axis for path, m in self.network.named_modules() if m in self.made}
        for batch in self._batches(x):
            yield [call for call in calls_in(self.network.eval(), batch, axes) if call.place in axes]

    def learned(self) -> dict[str, list[Any]]:
        return {name: [getattr(m, name).tolist() for m in self.made] for name in self.activation.learned}

    def model(self) -> TrainedModule:
        for module in self.made:
            del module._unit_axis
        self.network.zero_grad()
        return (
            TrainedModule(self.network, self.prepared.data.schema, self.prepared.preparation)
            .to(self.device)
            .eval()
        )
