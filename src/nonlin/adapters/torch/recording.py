"""A whole call as one node of a graph, for tracers that cannot follow nonlin's own Python."""

from typing import Any

import torch
from torch.fx.node import map_aggregate

from nonlin.adapters.recording import BY_KEY, Recordable

_IN_FX_GRAPHS: dict[str, Recordable] = {}  # A graph holds only the key, which would not keep these alive.


def call(key: str, entry: str, *arguments: Any) -> Any:
    """Run a method of the Activation with this key."""
    if key not in BY_KEY:
        raise LookupError(
            f"this graph calls the activation {key.rpartition(':')[0]!r} of another process: trace the "
            "model again, or save it with torch.export"
        )
    # Parameters select and check as numbers, so a compiled graph is specialised to them.
    return getattr(BY_KEY[key], entry)(*map_aggregate(arguments, _as_number))


def _as_number(value: Any) -> Any:
    if isinstance(value, torch.SymInt):
        return int(value)
    return float(value) if isinstance(value, torch.SymFloat) else value


def record_in_fx(proxy: torch.fx.Proxy, key: str, entry: str, *arguments: Any) -> Any:
    _IN_FX_GRAPHS[key] = BY_KEY[key]
    return proxy.tracer.create_proxy("call_function", call, (key, entry, *arguments), {})
