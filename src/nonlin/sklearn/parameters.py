"""The estimators' parameters, with scikit-learn's defaults, and the values that each may have."""

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from nonlin.function import Activation

SCHEMES = ("auto", "glorot", "gain", "orthogonal", "siren")


@dataclass(eq=False, repr=False)
class Parameters:
    hidden_layer_sizes: int | Sequence[int] = (100,)
    activation: str | Activation | Sequence[str | Activation] = "relu"
    _: KW_ONLY
    solver: str = "adam"
    alpha: float = 0.0001
    batch_size: int | str = "auto"
    learning_rate: str = "constant"
    learning_rate_init: float = 0.001
    power_t: float = 0.5
    max_iter: int = 200
    shuffle: bool = True
    random_state: int | np.random.RandomState | None = None
    tol: float = 1e-4
    verbose: bool | int = False
    warm_start: bool = False
    momentum: float = 0.9
    nesterovs_momentum: bool = True
    early_stopping: bool = False
    validation_fraction: float = 0.1
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8
    n_iter_no_change: float = 10
    max_fun: int = 15000
    init: str = "auto"


_Rule = tuple[str, Callable[[Any], Any]]


def _is_count(value: Any) -> bool:
    return isinstance(value, Integral) and int(value) >= 1


def _number(wording: str, holds: Callable[[float], bool]) -> _Rule:
    return f"a number {wording}", lambda value: isinstance(value, Real) and holds(float(value))


def _one_of(*options: str) -> _Rule:
    return "one of " + ", ".join(map(repr, options)), lambda v: isinstance(v, str) and v in options


_COUNT: _Rule = ("a whole number from 1 up", _is_count)
_SWITCH: _Rule = ("True or False", lambda value: isinstance(value, bool | np.bool_))
_POSITIVE = _number("above 0", lambda value: 0 < value < math.inf)
_NOT_NEGATIVE = _number("from 0 up", lambda value: 0 <= value < math.inf)
_FRACTION = _number("from 0 to below 1", lambda value: 0 <= value < 1)

_RULES: dict[str, _Rule] = {
    "solver": _one_of("adam", "sgd", "lbfgs"),
    "init": _one_of(*SCHEMES),
    "learning_rate": _one_of("constant", "invscaling", "adaptive"),
    "batch_size": (f"'auto' or {_COUNT[0]}", lambda v: v == "auto" if isinstance(v, str) else _is_count(v)),
    "n_iter_no_change": (f"{_COUNT[0]}, or infinity", lambda v: _is_count(v) or np.array_equal(v, math.inf)),
    "verbose": ("a bool or a level from 0 up", lambda v: isinstance(v, Integral | np.bool_) and int(v) >= 0),
    "momentum": _number("from 0 to 1", lambda value: 0 <= value <= 1),
    **dict.fromkeys(("max_iter", "max_fun"), _COUNT),
    **dict.fromkeys(("shuffle", "warm_start", "nesterovs_momentum", "early_stopping"), _SWITCH),
    **dict.fromkeys(("learning_rate_init", "epsilon"), _POSITIVE),
    **dict.fromkeys(("alpha", "power_t", "tol"), _NOT_NEGATIVE),
    **dict.fromkeys(("validation_fraction", "beta_1", "beta_2"), _FRACTION),
}


def check_parameters(settings: Parameters) -> None:
    for name, (wording, holds) in _RULES.items():
        if not holds(value := getattr(settings, name)):
            raise ValueError(f"{name} must be {wording}, not {value!r}")


def hidden_widths(sizes: Any) -> list[int]:
    widths = list(sizes) if np.iterable(sizes) else [sizes]
    if not all(map(_is_count, widths)):
        raise ValueError(f"hidden_layer_sizes must be whole numbers from 1 up, not {sizes!r}")
    return [int(width) for width in widths]


_own_to_thread = threading.local()


def random_state_for(seed: Any) -> np.random.RandomState:
    """Making a RandomState is a third of a small partial_fit, so each thread seeds the same one again."""
    if not isinstance(seed, Integral):
        return check_random_state(seed)  # type: ignore[no-any-return]
    if not hasattr(_own_to_thread, "state"):
        _own_to_thread.state = np.random.RandomState()
    _own_to_thread.state.seed(seed)
    return _own_to_thread.state  # type: ignore[no-any-return]
