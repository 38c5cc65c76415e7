"""Runs the Triton kernels: on CUDA tensors, or on CPU tensors under Triton's interpreter."""

import contextlib
import functools
import importlib.util
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.torch_version import TorchVersion

from nonlin.backends import selection
from nonlin.backends.cpu.planning import Work
from nonlin.backends.gpu import planning
from nonlin.backends.gpu.expressions import Table
from nonlin.graph.program import ROW_SCANS, Program
from nonlin.torch.launch import Launch
from nonlin.torch.operands import Operand, Split

_OLDEST_TRITON = "3.6"
_OLDEST_GPU = (8, 0)  # The compute capability that Triton supports.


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


class _TritonLaunch(Launch):
    def __init__(
        self,
        program: Program,
        operands: Sequence[Operand],
        axis: int | None,
        split: Split | None,
        in_place: bool,
    ) -> None:
        self._device = next(a.device for a in operands if isinstance(a, Tensor))
        self._numbers = {index for index, a in enumerate(operands) if not isinstance(a, Tensor)}
        super().__init__(program, operands, axis, split, in_place)

    def _piece_length(self, contiguous: bool) -> int:
        return planning.piece_length(contiguous)

    def _runner(self, work: Work, offsets: list[int], piece: int | None) -> Callable[..., None]:
        from nonlin.backends.gpu import jit

        device, on_gpu = self._device, self._device.type == "cuda"
        plan = planning.plan(work, offsets, self._numbers, piece, jit.is_interpreted())
        launcher = jit.Launcher(plan, lambda table: _placed(table, work.precision.name, device))

        def run(*operands: Any) -> None:
            # Triton launches on the current device and its current stream, wherever the tensors are.
            with torch.cuda.device(device.index) if on_gpu else contextlib.nullcontext():
                launcher(operands)

        return run


def planned(
    program: Program, operands: Sequence[Operand], axis: int | None, split: Split | None, in_place: bool
) -> Launch | None:
    return None if program.ops & ROW_SCANS else _TritonLaunch(program, operands, axis, split, in_place)
