"""An Activation's description in a pickle, which holds a user's formula as graphs and needs no source."""

from collections.abc import Sequence
from typing import Any

from nonlin.function.description import Container, Description, Settings


class _Pickle(Container):
    def params_of(self, activation: Any) -> dict[str, Any]:
        return dict(activation._overrides)

    def with_params(self, activation: Any, params: Settings) -> Any:
        return activation.with_params(**params) if params else activation

    def describe_users(self, activation: Any, uses: Sequence[Settings]) -> dict[str, Any]:
        return {"class": type(activation), "graphs": activation._formula.stored(uses)}

    def find_users(self, description: Description) -> Any:
        return description["class"](description["graphs"]) if "graphs" in description else None


def reduced(activation: Any) -> tuple[Any, ...]:
    return unpickled, (_Pickle().describe(activation),)


def unpickled(description: Description) -> Any:
    """Pickles refer to this function by name."""
    return _Pickle().rebuild(description)
