"""Finds the adapter that runs programs on an array's type."""

import functools
import importlib
import sys
from collections.abc import Callable, Sequence
from threading import get_ident
from typing import Any, ParamSpec, Protocol, TypeVar

from nonlin.adapters.axes import Axes
from nonlin.adapters.recording import BY_KEY, WATCHERS
from nonlin.graph.program import Program

_P = ParamSpec("_P")
_T = TypeVar("_T")

# By the package that a type, or one of its bases, comes from. The first match among the arguments wins.
_ADAPTERS = {
    "nonlin": "nonlin.adapters.inlining",
    "torch": "nonlin.adapters.torch.adapter",
    "jax": "nonlin.adapters.jax.adapter",
    "jaxlib": "nonlin.adapters.jax.adapter",
    "tensorflow": "nonlin.adapters.tensorflow.adapter",
    "keras": "nonlin.adapters.keras",
}
_DEFAULT = "nonlin.adapters.numpy.adapter"

# The adapter of each type that has been met, or None if the type has none of its own.
ADAPTER_OF_TYPE: dict[type, Any] = {}
_LAYERS_OF_TYPES: dict[tuple[type, ...], Any] = {}


class Adapter(Protocol):
    """What a module must have to serve one array library.

    For a gated unit it may have `evaluate_unit`, which takes x whole, and `evaluate_joined`, which writes
    both halves of a gradient into one array. If its arrays can be symbolic, it has `record` in place of
    `evaluate`, which takes an `Origin` first. Dense layers are run by `LAYERS` in the module `layers` beside
    it, unless it has `unwrapped`, which gives the operands as another library's.
    """

    __name__: str

    def evaluate(self, program: Program, operands: Sequence[Any], axis: Axes | None, out: Any) -> Any:
        """The program's result, or a tuple if it has several."""

    def uniform(self, like: Any, rng: Any) -> Any:
        """Noise from [0, 1), one draw for each element of `like`."""

    def on_host(self, array: Any) -> Any:
        """Its values as an ndarray, or None if they are traced, lazy or on a device."""

    def halves(self, x: Any, axis: int) -> tuple[Any, Any]:
        """The two halves of an axis."""

    def concatenate(self, halves: Sequence[Any], axis: int, out: Any) -> Any:
        """Undoes `halves`."""

    def split_axis(self, x: Any, axis: int, size: int) -> Any:
        """x with a new axis after this one, along which lie its groups of `size` neighbours."""

    def join_axes(self, x: Any, axis: int, out: Any) -> Any:
        """Undoes `split_axis`, given the new axis."""

    def unstack(self, array: Any) -> Sequence[Any]:
        """The entries along the first axis."""

    def stack(self, arrays: Sequence[Any], out: Any) -> Any:
        """Undoes `unstack`."""


def is_recorded(x: Any) -> bool:
    """Whether torch.compile, torch.fx or a watcher takes a call on x. Dynamo must be able to follow this."""
    if (torch := sys.modules.get("torch")) is None:
        return False
    if torch.compiler.is_dynamo_compiling() or isinstance(x, torch.fx.Proxy):
        return True
    return get_ident() in WATCHERS and isinstance(x, torch.Tensor) if WATCHERS else False


def record(x: Any, key: str, entry: str, *arguments: Any) -> Any:
    """Enter a call in the tracer's graph as one node, or hand it to the watcher."""
    torch = sys.modules["torch"]
    if not torch.compiler.is_dynamo_compiling() and (watcher := WATCHERS.get(get_ident())):
        return watcher(BY_KEY[key], entry, *arguments)
    if not torch.compiler.is_dynamo_compiling() and isinstance(x, torch.fx.Proxy):
        from nonlin.adapters.torch.recording import record_in_fx

        return record_in_fx(x, key, entry, *arguments)
    from nonlin.adapters.torch.dynamo import call

    # A call on a number or an ndarray is no business of the graph's.
    in_graph = torch.compiler.is_dynamo_compiling() and isinstance(x, torch.Tensor)
    return (call if in_graph else torch.compiler.disable(call))(key, entry, *arguments)


def unrecorded(method: Callable[_P, _T]) -> Callable[_P, _T]:
    """Makes torch.compile take a method's result as a constant, since it cannot follow nonlin's compiler."""

    @functools.wraps(method)
    def wrapper(*args: _P.args, **keywords: _P.kwargs) -> _T:
        if not is_recorded(None):
            return method(*args, **keywords)
        from nonlin.adapters.torch.dynamo import constant

        return constant(method, args, keywords)  # type: ignore[no-any-return]

    return wrapper


def hide_from_autograph(*entries: Callable[..., Any]) -> None:
    """TensorFlow's AutoGraph would spend seconds rewriting nonlin's source, and warn where it could not."""
    for entry in entries:
        vars(entry)["autograph_info__"] = None


def adapter_for(*arguments: Any) -> Adapter:
    for argument in arguments:
        if (kind := type(argument)) not in ADAPTER_OF_TYPE:
            names = (_ADAPTERS.get(base.__module__.partition(".")[0]) for base in kind.__mro__)
            ADAPTER_OF_TYPE[kind] = next((importlib.import_module(name) for name in names if name), None)
        if adapter := ADAPTER_OF_TYPE[kind]:
            return adapter  # type: ignore[no-any-return]
    return _default()


def layers_for(operands: list[Any]) -> tuple[Any, list[Any]]:
    """What runs dense layers on these operands, and the operands with Keras's Variables unwrapped."""
    if (layers := _LAYERS_OF_TYPES.get(kinds := tuple(dict.fromkeys(map(type, operands))))) is None:
        for operand in operands:
            if unwrapped := getattr(adapter_for(operand), "unwrapped", None):
                return layers_for(unwrapped(operands))
        package = adapter_for(*operands).__name__.rpartition(".")[0]
        layers = _LAYERS_OF_TYPES[kinds] = importlib.import_module(f"{package}.layers").LAYERS
    return layers, operands


@functools.cache
def _default() -> Adapter:
    return importlib.import_module(_DEFAULT)
