"""Lets a PyTorch model run once, eagerly, and then puts back all that the run has changed."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from nonlin.adapters.generators import borrowed_generators
from nonlin.adapters.torch.internals import CALL_OVERRIDE, without_checkpoints


@contextlib.contextmanager
def untouched(model: nn.Module) -> Iterator[None]:
    """Inside, gradients are on and the generators are seeded. Each module's attributes may be changed."""
    tensors = [*model.parameters(), *model.buffers()]
    if any(nn.parameter.is_lazy(tensor) or tensor.is_meta for tensor in tensors):
        raise ValueError("the model has no weights yet: load them, or if its layers are lazy, run it once")
    with borrowed_generators(), contextlib.ExitStack() as restore:
        device = next((t.device.type for t in tensors if not t.is_cpu), "cpu")
        devices = {t.device for t in tensors if t.device.type == device != "cpu"}
        restore.enter_context(torch.random.fork_rng(devices, device_type=device))
        torch.default_generator.manual_seed(0)
        for tensor in tensors:
            if tensor.layout is torch.strided:
                restore.callback(_put_back_values, tensor, tensor.detach().clone())
        for module in model.modules():
            for entries in (vars(module), module._parameters, module._buffers, module._modules):
                if isinstance(entries, dict):  # TorchScript has its own containers.
                    restore.callback(_put_back_entries, entries, entries.copy())
            vars(module).pop(CALL_OVERRIDE, None)  # What `accelerate` and `compile` run hides the calls.
        if "torch._dynamo" in sys.modules:
            restore.enter_context(torch.compiler.set_stance("force_eager"))
        with torch.inference_mode(False), torch.enable_grad(), without_checkpoints():
            # Autograd cannot keep the tensors of a model that was made in inference mode.
            for entries in (own for m in model.modules() for own in (m._parameters, m._buffers)):
                for name, held in entries.items():
                    if held is not None and held.is_inference():
                        entries[name] = held.clone()  # type: ignore[assignment]
            yield


def _put_back_values(tensor: Tensor, values: Tensor) -> None:
    """Autograd does not count a write through `data`, so a backward pass that is waiting can still run."""
    if tensor.shape != values.shape:
        tensor.data = values
    elif not torch.equal(tensor, values):
        tensor.data.copy_(values)


def _put_back_entries(entries: dict[str, Any], saved: dict[str, Any]) -> None:
    entries.clear()
    entries.update(saved)
