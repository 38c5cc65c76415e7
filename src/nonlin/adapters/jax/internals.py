"""All that nonlin assumes about JAX's private names and XLA's binary layouts.

Only the kernels depend on it. Where an assumption fails, XLA's own operations run instead.
"""

import ctypes
import functools
import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
from jax.interpreters import mlir

# The version of xla/ffi/api/c_api.h that the handler was written for. Versions from the oldest on have
# every field that it reads. A later minor version only adds fields, and XLA refuses one that it dropped.
FFI_VERSION, _OLDEST_FFI_VERSION = (0, 3), (0, 1)

# Which word of a structure in that header holds what.
FRAME_EXTENSION, FRAME_API, FRAME_CONTEXT, FRAME_ARGUMENTS, FRAME_RESULTS = 1, 2, 3, 9, 14
EXTENSION_TYPE, EXTENSION_METADATA, METADATA_VERSION, BUFFER_DATA = 1, 3, 3, 3
API_SCHEDULE, API_THREAD_COUNT = 17, 18
ASKS_FOR_METADATA = 1

# A rule that looks at what made its operands must not be cached by their types.
_CAN_SKIP_CACHE = "cacheable" in inspect.signature(mlir.register_lowering).parameters


@functools.cache
def ffi_version() -> tuple[int, int] | None:
    """The version to declare to XLA, or None if the installed XLA may lay out its structures otherwise."""
    try:
        header = Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h").read_text(encoding="utf-8")
        major, minor = map(int, re.findall(r"#define XLA_FFI_API_M(?:AJ|IN)OR (\d+)", header))
    except (AttributeError, OSError, ValueError):
        return None
    known = major == FFI_VERSION[0] and (major, minor) >= _OLDEST_FFI_VERSION
    return min(FFI_VERSION, (major, minor)) if known else None


def register_lowering(primitive: Any, rule: Callable[..., Any]) -> None:
    options: dict[str, Any] = {"cacheable": False} if _CAN_SKIP_CACHE else {}
    mlir.register_lowering(primitive, rule, **options)


def register_handler(name: str, address: int) -> bool:
    """Whether XLA accepted the handler."""
    try:
        jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(ctypes.c_void_p(address)))  # type: ignore[no-untyped-call]
    except RuntimeError:
        return False
    return True


def runs_on_this_cpu(context: Any) -> bool:
    """Whether the module that is being lowered is for this process's CPU, and not for export."""
    try:
        module = context.module_context
        return set(module.platforms) == {"cpu"} and not module.lowering_parameters.for_export
    except AttributeError:
        return False


def can_call_kernels(context: Any) -> bool:
    """Whether a module for this CPU can hold a custom call. XLA cannot share one among devices."""
    devices = getattr(getattr(context.module_context, "axis_context", None), "num_devices", None)
    return devices == 1 and _CAN_SKIP_CACHE and hasattr(context, "replace")


def custom_call(context: Any, name: str, types: list[Any], operands: list[Any]) -> Any:
    return jax.ffi.ffi_lowering(name)(context.replace(avals_in=types), *operands)


def made_by(value: Any, name: str) -> Any:
    """The MLIR operation that made a value, if it has this name. A function's argument has none."""
    operation = getattr(getattr(value, "owner", None), "operation", None)
    return operation if operation is not None and operation.name == name else None
