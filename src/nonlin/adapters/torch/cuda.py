"""Runs the Triton kernels: on CUDA tensors, or on CPU tensors under Triton's interpreter."""

import contextlib
import functools
import importlib.util
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.torch_version import TorchVersion

from nonlin.adapters.torch.launch import Request, launch_for
from nonlin.adapters.torch.operands import TensorOrNumber, layouts
from nonlin.backends import selection
from nonlin.backends.gpu.expressions import Table
from nonlin.backends.gpu.scheduling import Schedule, schedule
from nonlin.backends.launches import Launch
from nonlin.backends.planner import Plan
from nonlin.graph.nodes import ROW_SCANS

_OLDEST_TRITON = "3.6"
_OLDEST_GPU = (8, 0)  # The compute capability that Triton supports.

# Triton can unload a kernel that nothing refers to, and a captured CUDA graph holds only its address.
_CAPTURED: set[object] = set()


def serves(device: torch.device) -> bool:
    """Whether tensors on this device get Triton kernels. If those are forced but cannot run, raises."""
    forced = selection.forced_path()
    if forced != "triton":
        return device.type == "cuda" and forced != "portable" and _obstacle(device) is None
    if device.type not in ("cpu", "cuda"):
        return False
    obstacle = _obstacle(device)
    if obstacle and (device.type == "cuda" or not torch.cuda.is_available()):
        raise RuntimeError(f"NONLIN_BACKEND is 'triton', which cannot run on {device}: {obstacle}")
    return obstacle is None


@functools.cache
def _obstacle(device: torch.device) -> str | None:
    if importlib.util.find_spec("triton") is None:
        return "Triton is not installed"
    if device.type == "cuda" and (
        torch.version.hip or torch.cuda.get_device_capability(device) < _OLDEST_GPU
    ):
        return "the kernels need an NVIDIA GPU of compute capability 8.0 or later"
    try:
        from nonlin.backends.gpu import jit

        if TorchVersion(jit.VERSION) < _OLDEST_TRITON:
            return f"Triton is at {jit.VERSION}, and the kernels need {_OLDEST_TRITON} or later"
        if jit.is_interpreted():
            return None
        if device.type == "cpu":
            return "CPU tensors need TRITON_INTERPRET=1, set before Triton is imported"
        with torch.cuda.device(device):
            jit.start_driver()
    except Exception as error:  # What Triton raises depends on what is missing.
        obstacle = f"Triton does not start ({error})"
        warnings.warn(f"nonlin has no kernels for {device}: {obstacle}", stacklevel=2)
        return obstacle
    return None


@functools.cache  # Never freed, since a captured CUDA graph holds only the address.
def _placed(table: Table, dtype: str, device: torch.device) -> Tensor:
    return torch.tensor(table, dtype=getattr(torch, dtype), device=device)


def planned(request: Request, operands: Sequence[TensorOrNumber]) -> Launch | None:
    from nonlin.backends.gpu import jit

    if request.program.ops & ROW_SCANS:
        return None
    device, expected = next(a.device for a in operands if isinstance(a, Tensor)), layouts(operands)
    numbers = {index for index, a in enumerate(operands) if not isinstance(a, Tensor)}

    def launch_of(plan: Plan[Schedule]) -> Launch:
        launcher = jit.Launcher(plan.schedule, lambda table: _placed(table, plan.precision.name, device))
        buffers = [(a.shape, a.element_strides, getattr(torch, a.dtype)) for a in plan.buffers]

        def launch(*arrays: Any) -> tuple[Tensor, ...] | None:
            if layouts(arrays) != expected:
                return None
            results = [torch.empty_strided(*sizes, dtype=dtype, device=device) for *sizes, dtype in buffers]
            tensors = (*arrays, *results)
            # Triton launches on the current device and its current stream, wherever the tensors are.
            with torch.cuda.device(device.index) if device.type == "cuda" else contextlib.nullcontext():
                launcher([tensors[source.array] for source in plan.sources])
                if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
                    _CAPTURED.add(launcher)
            return tuple(results)

        return launch

    return launch_for(
        request, operands, functools.partial(schedule, numbers, jit.is_interpreted()), launch_of
    )
