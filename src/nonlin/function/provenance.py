"""From a name or a program back to the Activation that it belongs to."""

from typing import Any, NamedTuple

from nonlin.function.base import BY_KEY, Activation
from nonlin.function.formula import Choices
from nonlin.graph.program import Program


class Source(NamedTuple):
    activation: Activation
    choices: Choices
    method: tuple[Any, ...]


def defined() -> list[Activation]:
    """Every Activation that is alive, less those that `with_params` made, oldest first."""
    return [activation for reference in BY_KEY.valuerefs() if (activation := reference()) is not None]


def source_of(program: Program) -> Source:
    return next(
        Source(activation, choices, method)
        for activation in defined()
        for (choices, _), variant in list(activation._formula._variants.items())
        for method, candidate in list(variant.items())
        if candidate is program
    )
