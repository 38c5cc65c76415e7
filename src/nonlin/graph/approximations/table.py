"""The table that approximations enter themselves in."""

from collections.abc import Callable
from typing import TypeAlias, TypeVar

from nonlin.graph.nodes import Node

# Takes the precision, the node's arguments, and the node's fixed value if it has one.
Approximation: TypeAlias = Callable[..., Node]

APPROXIMATIONS: dict[str, Approximation] = {}

_A = TypeVar("_A", bound=Approximation)


def approximation(function: _A) -> _A:
    """Make this function the expansion of the operation that it is named after."""
    APPROXIMATIONS[function.__name__.rstrip("_")] = function
    return function
