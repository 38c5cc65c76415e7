"""The one description from which a stored Activation is built again, with its writer and its reader.

It is a dictionary. Files hold these keys, so each must keep its meaning:

    format, name    Always there. A built-in function needs nothing more.
    params          The parameters' values.
    learned         The names that `learning` has marked, if any.
    surrogate       The description of the function that lends its derivatives, if any.
    original        For `f.for_depth(n)`, the description of f. The constants are in `depth` and `shape`.

A user's formula adds keys of its own, which depend on the container.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from nonlin.adapters.recording import BY_KEY
from nonlin.function.shaped import Shaped
from nonlin.function.shaping import Curve, Leak
from nonlin.function.surrogate import WithSurrogate

FORMAT = 1

Description: TypeAlias = Mapping[str, Any]
Settings: TypeAlias = Mapping[str, Any]


class Container(ABC):
    """What holds a description. A subclass says how it keeps parameters, and a user's formula."""

    @abstractmethod
    def params_of(self, activation: Any) -> dict[str, Any]: ...

    @abstractmethod
    def with_params(self, activation: Any, params: Settings) -> Any:
        """The Activation with what `params_of` gave."""

    @abstractmethod
    def describe_users(self, activation: Any, uses: Sequence[Settings]) -> dict[str, Any]:
        """The keys for a user's formula. `uses` has the settings that it runs with, innermost first."""

    @abstractmethod
    def find_users(self, description: Description) -> Any:
        """The Activation that those keys stand for, or None if the description lacks them."""

    def describe(self, activation: Any, outer_uses: Sequence[Settings] = ()) -> dict[str, Any]:
        own = activation.params
        formula = self._formula_of(activation, [own, *(own | dict(outer) for outer in outer_uses)])
        marks = {"learned": list(activation.learned)} if activation.learned else {}
        return {"format": FORMAT, **formula, "params": self.params_of(activation), **marks}

    def _formula_of(self, activation: Any, uses: Sequence[Settings]) -> dict[str, Any]:
        formula = activation._formula
        if isinstance(formula, WithSurrogate):  # Only the outermost surrogate has any effect.
            return self._formula_of(formula.original, uses) | {"surrogate": self.describe(formula.surrogate)}
        if isinstance(formula, Shaped):
            shape = {"depth": formula.depth, "shape": formula.shape._asdict()}
            return {"name": formula.name, "original": self.describe(formula.original, uses), **shape}
        if formula.built_in:
            return {"name": formula.name}
        return {"name": formula.name, **self.describe_users(activation, uses)}

    def rebuild(self, description: Description) -> Any:
        if description.get("format") != FORMAT:
            raise ValueError(
                f"this activation was saved in format {description.get('format')!r}, "
                f"but this release of nonlin reads format {FORMAT}: upgrade nonlin"
            )
        if "original" in description:
            original = self.rebuild(description["original"])
            found = _shaped(original, int(description["depth"]), **description["shape"])
        else:
            found = self.find_users(description) or _built_in(description["name"])
        if "surrogate" in description:
            found = found.with_surrogate(self.rebuild(description["surrogate"]))
        found = self.with_params(found, description["params"])
        return found.learning(description["learned"]) if "learned" in description else found


def _built_in(name: str) -> Any:
    if name not in BY_KEY or not BY_KEY[name]._formula.built_in:
        raise ValueError(f"this release of nonlin has no built-in activation {name!r}: upgrade nonlin")
    return BY_KEY[name]


def _shaped(original: Any, depth: int, parameter: str | None = None, **constants: float) -> Any:
    if original.kind != "elementwise" or parameter not in (None, *original.params):
        raise ValueError(f"the saved form for a depth of {depth} does not fit {original.name}")
    plain = {name: float(value) for name, value in constants.items()}
    return original._shaped(depth, Leak(**plain, parameter=parameter) if "slope" in plain else Curve(**plain))
