"""An Activation in a saved Keras model: its name and parameters, and for a user's own a fingerprint."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nonlin.adapters.recording import BY_KEY
from nonlin.function.formula import Formula, is_choice
from nonlin.function.shaped import Shaped
from nonlin.function.shaping import Curve, Leak

FORMAT = 1


def to_config(activation: Any) -> dict[str, Any]:
    params = activation.params
    if not isinstance(params.get("rng"), int | None):
        raise TypeError(f"{activation.name} holds a random generator, which cannot be saved: give a seed")
    plain = {name: _plain(value) for name, value in params.items()}
    marks = {"learned": list(activation.learned)} if activation.learned else {}
    return {"format": FORMAT, **_identity(activation._formula, params), "params": plain, **marks}


def _plain(value: Any) -> Any:
    if is_choice(value) or isinstance(value, int | float):
        return value
    if isinstance(value, tuple):
        return [_plain(entry) for entry in value]
    if not isinstance(value, np.ndarray):
        import keras

        value = keras.ops.convert_to_numpy(value)
    array = np.asarray(value)
    return array.astype(bool if array.dtype == bool else float).tolist()


def _identity(formula: Formula, params: Mapping[str, Any]) -> dict[str, Any]:
    if hasattr(formula, "surrogate") and hasattr(formula, "base"):
        # Only the outermost surrogate has any effect.
        return _identity(formula.base, params) | {"surrogate": to_config(formula.surrogate)}
    if isinstance(formula, Shaped):
        shape = {"depth": formula.depth, "shape": formula.shape._asdict()}
        return {"name": formula.name, "original": to_config(formula.original), **shape}
    if formula.built_in:
        return {"name": formula.name}
    return {"name": formula.name, "fingerprint": formula.fingerprint(params)}


def from_config(config: Mapping[str, Any]) -> Any:
    if config.get("format") != FORMAT:
        raise ValueError(
            f"this activation was saved in format {config.get('format')!r}, "
            f"but this release of nonlin reads format {FORMAT}: upgrade nonlin"
        )
    name, params = config["name"], config["params"]
    if "original" in config:
        found = _shaped(from_config(config["original"]), int(config["depth"]), **config["shape"])
    elif "fingerprint" in config:
        found = _users_own(name, config["fingerprint"], params)
    elif name in BY_KEY and BY_KEY[name]._formula.built_in:
        found = BY_KEY[name]
    else:
        raise ValueError(f"this release of nonlin has no built-in activation {name!r}: upgrade nonlin")
    if "surrogate" in config:
        found = found.with_surrogate(from_config(config["surrogate"]))
    defaults = {key: _plain(value) for key, value in found.params.items()}
    changed = {key: value for key, value in params.items() if key not in defaults or defaults[key] != value}
    found = found.with_params(**changed) if changed else found
    return found.learning(config["learned"]) if "learned" in config else found


def _shaped(original: Any, depth: int, parameter: str | None = None, **constants: float) -> Any:
    if original.kind != "elementwise" or parameter not in (None, *original.params):
        raise ValueError(f"the saved form for a depth of {depth} does not fit {original.name}")
    plain = {name: float(value) for name, value in constants.items()}
    return original._shaped(depth, Leak(**plain, parameter=parameter) if "slope" in plain else Curve(**plain))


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
