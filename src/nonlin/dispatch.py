"""Finds the adapter that runs programs on an array's type."""

import functools
import importlib
import sys
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, Protocol, TypeVar

from nonlin.graph.program import Program

_P = ParamSpec("_P")
_T = TypeVar("_T")

# By the package that a type, or one of its bases, comes from. The first match among the arguments wins.
_ADAPTERS = {
    "nonlin": "nonlin.function.inlining",
    "torch": "nonlin.torch.adapter",
    "jax": "nonlin.jax",
    "jaxlib": "nonlin.jax",
    "tensorflow": "nonlin.tensorflow",
    "keras": "nonlin.keras.adapter",
}
_DEFAULT = "nonlin.ndarrays.adapter"

# By exact type: an adapter's quick way through a call on one array, (program, x, params, axis), which
# returns None to decline.
DIRECT: dict[type, Callable[..., Any]] = {}


class Adapter(Protocol):
    """What a module must have to serve one array library. `GatedUnit` also looks for `evaluate_unit`."""

    def evaluate(
        self, program: Program, inputs: Sequence[Any], params: Sequence[Any], axis: int | None, out: Any
    ) -> Any:
        """The program's result, or a tuple if it has several."""

    def uniform(self, like: Any, rng: Any) -> Any:
        """Noise from [0, 1), one draw for each element of `like`."""

    def halves(self, x: Any, axis: int) -> tuple[Any, Any]:
        """The two halves of an axis."""

    def evaluate_joined(
        self, program: Program, inputs: Sequence[Any], params: Sequence[Any], axis: int, out: Any
    ) -> Any:
        """The program's two results, side by side along an axis."""


def is_recorded(x: Any) -> bool:
    """Whether torch.compile or torch.fx is tracing a call on x. Dynamo must be able to follow this."""
    torch = sys.modules.get("torch")
    return torch is not None and (torch.compiler.is_dynamo_compiling() or isinstance(x, torch.fx.Proxy))


def record(x: Any, key: str, entry: str, *arguments: Any) -> Any:
    """Enter a call in the tracer's graph as one node."""
    torch = sys.modules["torch"]
    if not torch.compiler.is_dynamo_compiling() and isinstance(x, torch.fx.Proxy):
        from nonlin.torch.recording import record_in_fx

        return record_in_fx(x, key, entry, *arguments)
    from nonlin.torch.dynamo import call

    # A call on a number or an ndarray is no business of the graph's.
    in_graph = torch.compiler.is_dynamo_compiling() and isinstance(x, torch.Tensor)
    return (call if in_graph else torch.compiler.disable(call))(key, entry, *arguments)


def unrecorded(method: Callable[_P, _T]) -> Callable[_P, _T]:
    """Makes torch.compile take a method's result as a constant, since it cannot follow nonlin's compiler."""

    @functools.wraps(method)
    def wrapper(*args: _P.args, **keywords: _P.kwargs) -> _T:
        if not is_recorded(None):
            return method(*args, **keywords)
        from nonlin.torch.dynamo import constant

        return constant(method, args, keywords)  # type: ignore[no-any-return]

    return wrapper


@functools.cache
def _adapter_of(kind: type) -> Any:
    for base in kind.__mro__:
        if name := _ADAPTERS.get(base.__module__.partition(".")[0]):
            return importlib.import_module(name)
    return None


def adapter_for(*arguments: Any) -> Adapter:
    for argument in arguments:
        kind: type = type(argument)
        if adapter := _adapter_of(kind):
            return adapter  # type: ignore[no-any-return]
    return _default()


@functools.cache
def _default() -> Adapter:
    return importlib.import_module(_DEFAULT)
