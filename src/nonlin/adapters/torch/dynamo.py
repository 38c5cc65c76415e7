"""Keeps Dynamo out of nonlin. This is apart from `recording` because importing Dynamo takes seconds."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import guard_scalar

from nonlin.adapters.recording import BY_KEY, Recordable
from nonlin.adapters.torch import recording

call = torch.compiler.allow_in_graph(recording.call)

_MADE = SimpleNamespace()  # Dynamo calls an object only if it can find it again by name.


def constant(method: Callable[..., Any], arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
    """A method of Activations, run while compiling. If it may read an array, it runs outside the graph."""
    if all(isinstance(a, Recordable) for a in arguments):
        values = [value for own in (keywords, *(a._overrides for a in arguments)) for value in own.values()]
        if all(value is None or isinstance(value, float | int | str) for value in values):
            # An Activation that the traced code has made exists only as its attributes.
            result = _constant(method, [(a._key, _fixed(a._overrides)) for a in arguments], _fixed(keywords))
            return getattr(_MADE, result) if isinstance(result, str) else result
    return torch.compiler.disable(method)(*arguments, **keywords)


def _fixed(values: dict[str, Any]) -> dict[str, Any]:
    """Specialises the graph to numbers that Dynamo has made symbolic."""
    return {name: guard_scalar(v) if isinstance(v, float | int) else v for name, v in values.items()}


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _constant(method: Callable[..., Any], parts: Sequence[tuple[str, Any]], keywords: dict[str, Any]) -> Any:
    result = method(*(BY_KEY[key].with_params(**overrides) for key, overrides in parts), **keywords)
    if not isinstance(result, Recordable):
        return result
    setattr(_MADE, name := f"activation{id(result)}", result)
    return name
