"""Labels for activations, in the form that `nonlin.get` reads."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from nonlin.catalogue import get
from nonlin.function import Activation, Elementwise
from nonlin.function.shaped import Shaped


def label(activation: Activation) -> str:
    settings = (
        f"{name}={str(value).removesuffix('.0') if np.ndim(value) == 0 else '[...]'}"
        for name, value in activation._overrides.items()
    )
    marks = [f"learn={'+'.join(activation.learned)}"] if activation.learned else []
    formula, title = activation._formula, activation.name
    # A name sets parameters before it shapes, so it cannot say that one was changed afterwards.
    is_as_found = formula.defaults.keys().isdisjoint(activation._overrides)
    if isinstance(formula, Shaped) and is_as_found and "depth" not in formula.original.params:
        title = f"{label(formula.original)}:depth={formula.depth}"
    return ":".join((title, *settings, *marks))


def missing_params(activation: Activation) -> list[str]:
    """The parameters that have no default and have not been given."""
    return [name for name in activation._formula.defaults if name not in activation.params]


def example(name: str, missing: Iterable[str]) -> str:
    """A label for messages, with an example value for each missing parameter."""
    return name + "".join(f":{parameter}=0.5" for parameter in missing)


def as_list(wanted: str | Activation | Iterable[str | Activation]) -> list[Activation]:
    """One string may list several, with commas between."""
    if isinstance(wanted, str):
        wanted = [name for name in wanted.split(",") if name.strip()]
    return list(map(get, wanted if isinstance(wanted, Iterable) else [wanted]))


def elementwise_by_label(wanted: str | Activation | Iterable[str | Activation]) -> dict[str, Any]:
    """Activations that are ready to call."""
    found: dict[str, Any] = {}
    for activation in as_list(wanted):
        name = label(activation)
        if not isinstance(activation, Elementwise):
            raise ValueError(f"{name} works on whole rows, and only elementwise activations fit here")
        if missing := missing_params(activation):
            raise ValueError(
                f"{name} needs a value for {' and '.join(missing)}, as in {example(name, missing)}"
            )
        if name in found:
            raise ValueError(f"{name} is listed twice: each activation needs a name of its own")
        found[name] = activation
    if not found:
        raise ValueError("no activation was given")
    return found
