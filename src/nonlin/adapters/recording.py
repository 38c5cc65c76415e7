"""What an adapter may know of an Activation, for tools that record a call where others run a program."""

import weakref
from typing import Any, NamedTuple

# For tracers whose graphs hold strings but no objects. A key stands for a formula, whatever its parameters.
BY_KEY: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()


class Recordable:
    """The base class of Activations."""

    _key: str
    _overrides: dict[str, Any]  # The parameters that `with_params` has set.


class Origin(NamedTuple):
    """Which call a program is for."""

    activation: Any
    method: tuple[Any, ...]
    choices: dict[str, Any]  # The parameters that selected its graph.
    fingerprint: str
    tests_nan: bool
    params: dict[str, Any]  # As they were given, with each vector whole.
    learned: tuple[str, ...]
