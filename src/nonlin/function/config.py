"""An Activation's description as JSON, for Keras and .nonlin files. A user's formula is a fingerprint."""

from collections.abc import Mapping, Sequence
from typing import Any

from nonlin.adapters.recording import BY_KEY
from nonlin.function.description import Container, Description, Settings
from nonlin.function.formula import is_choice
from nonlin.function.parameters import as_ndarray, is_integer


class _Config(Container):
    def params_of(self, activation: Any) -> dict[str, Any]:
        """The defaults too, so that a later change to one does not reach a saved model."""
        params = activation.params
        if (rng := params.get("rng")) is not None and not is_integer(rng):
            raise TypeError(f"{activation.name} holds a random generator, which cannot be saved: give a seed")
        return {name: _plain(value) for name, value in params.items()}

    def with_params(self, activation: Any, params: Settings) -> Any:
        defaults = {name: _plain(value) for name, value in activation.params.items()}
        changed = {name: value for name, value in params.items() if (name, value) not in defaults.items()}
        return activation.with_params(**changed) if changed else activation

    def describe_users(self, activation: Any, uses: Sequence[Settings]) -> dict[str, Any]:
        return {"fingerprint": activation._formula.fingerprint(uses[0])}

    def find_users(self, description: Description) -> Any:
        if "fingerprint" not in description:
            return None
        return _users_own(description["name"], description["fingerprint"], description["params"])


to_config, from_config = _Config().describe, _Config().rebuild


def needs_definition(config: Description) -> bool:
    """Whether it loads only where a user's formula has been defined."""
    parts = [config[key] for key in ("original", "surrogate") if key in config]
    return "fingerprint" in config or any(map(needs_definition, parts))


def _plain(value: Any) -> Any:
    if is_choice(value) or isinstance(value, int | float):
        return value
    if is_integer(value):
        return int(value)
    if isinstance(value, tuple):
        return [_plain(entry) for entry in value]
    array = as_ndarray(value)
    return array.astype(bool if array.dtype == bool else float).tolist()


def _users_own(name: str, fingerprint: str, params: Mapping[str, Any]) -> Any:
    alive = (reference() for reference in reversed(BY_KEY.valuerefs()))  # The newest comes first.
    candidates = [a for a in alive if a is not None and a.name == name and not a._formula.built_in]
    if not candidates:
        raise ValueError(
            f"the model uses the activation {name!r}, which is not defined: "
            "import the module that defines it with @nonlin.activation, then load the model"
        )
    for candidate in candidates:
        if _matches(candidate, fingerprint, params):  # Only the saved marks count, and not its own.
            return candidate._changed({}, ()) if candidate.learned else candidate
    raise ValueError(
        f"the formula of the activation {name!r} has changed since the model was saved: "
        "import the definition that it was saved with, or build the model again and call load_weights"
    )


def _matches(candidate: Any, fingerprint: str, params: Mapping[str, Any]) -> bool:
    try:
        return bool(candidate._formula.fingerprint(candidate.params | dict(params)) == fingerprint)
    except (TypeError, ValueError):  # It refuses the saved choices, so it is another formula.
        return False
