"""Everything that nonlin uses of PyTorch's private names and binary layouts, each looked up once.

Any of them may be gone in another release. Each therefore has a substitute that is right but slower:
a question that PyTorch cannot be asked gets the answer that leads to the more general path.
"""

import contextlib
import ctypes
import functools
import struct
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function, forward_ad

from nonlin.adapters.importing import private_name
from nonlin.backends.cpu import builtin


def _assume_so(*arguments: Any) -> bool:
    return True


# What is following the operations.

is_tracing: Callable[[], bool] = private_name("torch._C:_is_tracing", torch.jit.is_tracing)  # type: ignore[attr-defined]
_in_torch_func = private_name("torch._C:_are_functorch_transforms_active", _assume_so)
_KNOWS_FORWARD_MODE = hasattr(forward_ad, "_current_level")
_count_dispatch_modes = private_name("torch._C:_len_torch_dispatch_stack", _assume_so)
_has_function_mode = private_name("torch._C:_is_torch_function_mode_enabled", _assume_so)
_is_key_included = private_name("torch._C:_dispatch_tls_is_dispatch_key_included", _assume_so)
_PRE_DISPATCH = private_name("torch._C:DispatchKey.PreDispatch")

is_profiling: Callable[[], bool] = private_name("torch._C:_autograd._profiler_enabled", _assume_so)


def is_transformed() -> bool:
    """Whether something other than plain reverse mode is following the operations."""
    return not _KNOWS_FORWARD_MODE or forward_ad._current_level >= 0 or _in_torch_func() or is_tracing()


def is_exporting() -> bool:
    """Whether the operations are being recorded for a graph that will run without nonlin."""
    return is_tracing() or torch.compiler.is_exporting()


def traced_onnx_opset() -> int | None:
    """The opset that the ONNX exporter which builds on a trace is writing now, if that is known."""
    if not (is_tracing() and torch.onnx.is_in_onnx_export()):
        return None
    settings = private_name("torch.onnx._internal.torchscript_exporter._globals:GLOBALS")  # Slow to import.
    return getattr(settings, "export_onnx_opset_version", None)


def is_watched() -> bool:
    """Whether a mode is active, such as a tracer or a FLOP counter, that would not see a kernel run."""
    return _count_dispatch_modes() > 0 or (
        _has_function_mode() and (_PRE_DISPATCH is None or _is_key_included(_PRE_DISPATCH))
    )


# Tensors.

shares_storage: Callable[[Tensor, Tensor], bool] = private_name("torch._C:_is_alias_of", _assume_so)
# Autograd makes tensors of zeros that have no memory.
is_zero_tensor: Callable[[Tensor], bool] = private_name("torch:Tensor._is_zerotensor", _assume_so)
# Takes a shape, strides and a dtype. Inductor's own function spares the dispatcher.
empty_on_cpu: Callable[..., Tensor] = private_name(
    "torch._C:_dynamo.guards._empty_strided_cpu",
    lambda shape, strides, dtype: torch.empty_strided(shape, strides, dtype=dtype, device="cpu"),
)
_kind_of_view = private_name("torch._C:_autograd._get_creation_meta")
_ORDINARY_VIEW = private_name("torch._C:_autograd.CreationMeta.DEFAULT")
_KNOWS_VIEWS = hasattr(Tensor, "_base") and None not in (_kind_of_view, _ORDINARY_VIEW)


def may_overwrite(x: Tensor) -> bool:
    """Whether autograd will accept a change to x, which needs a gradient. It refuses a leaf or a chunk."""
    if x.is_leaf or not _KNOWS_VIEWS:
        return False
    return x._base is None or (not x._base.is_leaf and _kind_of_view(x) == _ORDINARY_VIEW)


def versions(values: Sequence[Any]) -> list[int]:
    """How often each tensor among them has been changed in place. One made for inference keeps no count."""
    return [a._version for a in values if isinstance(a, Tensor) and not a.is_inference()]


@functools.cache
def onednn_multiplies(dtype: str) -> bool:
    """Whether PyTorch hands products of this 16-bit type to oneDNN, which uses any special instructions."""
    kind = "bf16" if dtype == "bfloat16" else "fp16"
    return bool(
        torch.backends.mkldnn.is_available()
        and getattr(torch.ops.mkldnn, f"_is_mkldnn_{kind}_supported", _assume_so)()
    )


def ragged_axis(x: Tensor) -> int | None:
    """The axis along which a jagged tensor's components differ, if it is known."""
    return getattr(x, "_ragged_idx", None)


# Autograd.


@contextlib.contextmanager
def _outside_inference_mode() -> Iterator[None]:
    """Leaving inference mode is the public way to turn forward mode on. Reverse mode stays as it was."""
    reverse_mode = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.set_grad_enabled(reverse_mode):
        yield


forward_mode_enabled: Callable[[bool], Any] = private_name(
    "torch.autograd.forward_ad:_set_fwd_grad_enabled", lambda enabled: _outside_inference_mode()
)


def bare_apply(function: type[Function]) -> Callable[..., Any]:
    """A Function's `apply`, without the microseconds that PyTorch spends on looking for transforms.

    Its node in the graph likewise calls `backward` at once, where it would first look for a `vjp`.
    """
    if node := getattr(function, "_backward_cls", None):
        node.apply = function.backward
    return getattr(super(Function, function), "apply", function.apply)


_saved_tensor_hooks = private_name("torch._C:_autograd._top_saved_tensors_default_hooks", _assume_so)


def has_saved_tensor_hooks() -> bool:
    """Whether something, such as a checkpoint, decides how tensors are kept for backward."""
    return _saved_tensor_hooks(False) is not None


@contextlib.contextmanager
def without_checkpoints() -> Iterator[None]:
    """Makes a checkpoint an ordinary call, which keeps its tensors and never runs a second time."""
    from unittest import mock

    from torch.utils import checkpoint

    with (
        mock.patch.object(checkpoint.CheckpointFunction, "apply", lambda run, _, *args: run(*args)),
        mock.patch.dict(
            vars(checkpoint), _checkpoint_without_reentrant_generator=lambda *_, **__: iter([None])
        ),
    ):
        yield


# Modules.

# What PyTorch calls in a module's place, if it is not None. It is there for `Module.compile`.
CALL_OVERRIDE = "_compiled_call_impl"
MODULE_CALL = "_call_impl"  # The method that runs a module with its hooks.
HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
has_global_hooks: Callable[[], Any] = private_name("torch.nn.modules.module:_has_any_global_hook", _assume_so)
CAN_INTERCEPT = all(hasattr(torch.nn.Module(), name) for name in (CALL_OVERRIDE, MODULE_CALL, *HOOKS))


# What generated code reads and calls. From dlpack.h: the words of a DLTensor, and two enumerations.

DATA, DEVICE, RANK_AND_DTYPE, SHAPE, STRIDES, BYTE_OFFSET = range(6)
CPU_DEVICE = 1
_TYPE_CODES = {torch.float16: 2, torch.float32: 2, torch.float64: 2, torch.bfloat16: 4, torch.bool: 6}
_TYPE_CODES |= {torch.int32: 0, torch.int64: 0}
# Two words of DLPackExchangeAPI. A later minor version only adds to the table.
_VERSION, _VIEW_TENSOR = 0, 5
_MAJOR_VERSION, _OLDEST_MINOR_VERSION = 1, 2


def rank_and_dtype(rank: int, dtype: torch.dtype) -> int:
    """The word at RANK_AND_DTYPE of such a tensor's DLTensor."""
    return int(struct.unpack("q", struct.pack("iBBH", rank, _TYPE_CODES[dtype], 8 * dtype.itemsize, 1))[0])


@functools.cache
def view_tensor() -> int:
    """The address of the C function that fills a DLTensor from a tensor, or 0 if there is none to trust."""
    try:
        table = Tensor.__dlpack_c_exchange_api__, b"dlpack_exchange_api"
        major, minor = struct.unpack("II", struct.pack("Q", builtin.capsule_function(*table, _VERSION)))
    except (AttributeError, ValueError):
        return 0
    known = major == _MAJOR_VERSION and minor >= _OLDEST_MINOR_VERSION
    return builtin.capsule_function(*table, _VIEW_TENSOR) if known else 0


@functools.cache
def parallel_for() -> int:
    """The address of the C function that shares a loop among PyTorch's threads, or 0 if there is none.

    It is in the torch_cpu library, which is loaded already, from whatever folder. Windows finds a loaded
    library by its name, and other systems search the libraries that an extension module depends on.
    """
    try:
        library = ctypes.CDLL("torch_cpu.dll" if sys.platform == "win32" else torch._C.__file__)
        return ctypes.cast(library.torch_parallel_for, ctypes.c_void_p).value or 0
    except (OSError, AttributeError):
        return 0
