"""An Activation's keywords: checking them, and sorting them into a graph and its arguments."""

import difflib
import numbers
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy import ndarray

from nonlin.adapters.dispatch import ADAPTER_OF_TYPE
from nonlin.function.formula import REQUIRED, SHAPES, Formula, is_choice
from nonlin.function.variant import Variant
from nonlin.function.vectors import unstacked
from nonlin.graph.caching import cached_property
from nonlin.graph.tracing import Traced
from nonlin.graph.tracing.vectors import Vector

_NUMBERS = (int, np.float32, np.float64)
_CHECKABLE = (float, ndarray, np.bool_)
_SEQUENCES = (tuple, list, range, Traced, Vector)

# For keywords that other libraries have.
_ADVICE = {
    "approximate": "GELU's tanh form is gelu_tanh",
    "depth": "for a deep network, write .for_depth(n)",
    "dim": "write axis=",
    "inplace": "for an ndarray, write out=x",
    "learn": "mark a parameter with .learning(name)",
    "channels": "give it to nonlin.torch.Module or nonlin.keras.Layer, or pass an array that broadcasts to x",
    "keepdims": "add the axis to the result instead",
    "out": "out= is for methods that return one array",
}


class Binding(NamedTuple):
    """Parameter values, sorted into the graph that they select and its run-time arguments."""

    variant: Variant
    numbers: dict[str, Any]  # By operand, so a vector has an entry for each coefficient.
    values: tuple[Any, ...]
    rng: Any


def nearest(name: str, known: list[str]) -> str:
    """The end of an error message about an unknown name."""
    return "".join(
        f"; did you mean {match!r}?" for match in difflib.get_close_matches(name, known, n=1, cutoff=0.5)
    )


def is_integer(value: Any) -> bool:
    """Python's or NumPy's, and not a bool."""
    return type(value) is int or (isinstance(value, numbers.Integral) and not isinstance(value, bool))


def as_ndarray(array: Any) -> Any:
    """From any library and device. NumPy cannot take PyTorch's bfloat16."""
    if hasattr(array, "detach"):
        array = array.detach().cpu()
        array = array.float() if array.is_floating_point() and array.element_size() < 4 else array
    return np.asarray(array)


class _DefaultBinding:
    """The binding of a call without keywords. It is cached, unless it holds parts of a live vector."""

    def __get__(self, instance: Any, owner: Any = None) -> Binding:
        if instance is None:
            return self  # type: ignore[return-value]
        binding: Binding = instance._bind({})
        if not instance._holds_live_vector():
            vars(instance)["_binding"] = binding
        return binding


class Parameterised:
    _options: ClassVar[Mapping[str, Any]] = {}  # Keywords beyond the formula's, with their defaults.
    _by_rows: ClassVar[bool] = False  # Whether the formula takes whole rows.

    def __init__(self, formula: Formula, overrides: Mapping[str, Any] | None) -> None:
        self.name, self._formula, self._overrides = formula.name, formula, dict(overrides or {})

    @property
    def params(self) -> dict[str, Any]:
        """The parameters that have a value, by name."""
        own = {*self._formula.defaults, *self._overrides, "axis"}
        return {
            name: value for name, value in self._settings.items() if name in own and value is not REQUIRED
        }

    @cached_property
    def _settings(self) -> dict[str, Any]:
        random = {"rng": None} if "noise" in self._formula.supplied else {}
        return {**self._formula.defaults, **self._options, **random, **self._overrides}

    _binding = _DefaultBinding()

    def _holds_live_vector(self) -> bool:
        """Whether a vector is a framework's array, which training changes between calls."""
        vectors = (self._overrides.get(name) for name in self._formula.vectors)
        return not all(vector is None or isinstance(vector, tuple | ndarray) for vector in vectors)

    @property
    def _learnable(self) -> list[str]:
        """The formula's parameters that are numbers, or that have no value yet."""
        return [name for name in self._formula.defaults if not is_choice(self._settings[name])]

    def _check_learnable(self, names: Iterable[str]) -> None:
        for name in names:
            if not isinstance(name, str):
                raise TypeError(f"the parameters to learn are given by name, not as {name!r}")
            if name not in self._formula.defaults:
                known = self._learnable
                raise ValueError(
                    f"{self.name} has no parameter {name!r} to learn{nearest(name, known)} "
                    f"(it can learn {', '.join(known) or 'none'})"
                )
            value = self._settings[name]
            if value is None or value is REQUIRED:
                raise ValueError(
                    f"{name} of {self.name} needs a starting value to be learned: give it a number to start "
                    f"at, as in {self.name}.with_params({name}=0.5).learning({name!r})"
                )
            if is_choice(value):
                raise ValueError(f"{self.name} cannot learn {name}={value!r}, which is not a number")

    def _checked_axis(self, value: Any) -> Any:
        if not is_integer(value):
            raise TypeError(f"axis must be one integer, not {value!r}")
        return int(value)

    def _checked(self, name: str, value: Any) -> Any:
        """A keyword's value as nonlin keeps it."""
        if name not in self._settings:
            known = list(self._settings)
            hint = f"; {_ADVICE[name]}" if name in _ADVICE else nearest(name, known)
            if name in ("dim", "axis") and "axis" not in known:
                hint = f"; it works on each element alone, so leave {name}= out"
            raise TypeError(f"{self.name} has no parameter {name!r}{hint} (it takes {known})")
        if name in self._formula.vectors and type(value) is not ndarray and isinstance(value, _SEQUENCES):
            return self._checked_vector(name, tuple(value))
        if name == "rng" or isinstance(value, Traced):
            return value
        if name == "where":
            return np.bool_(value) if isinstance(value, bool) else value
        if name == "axis":
            return self._checked_axis(value)
        value = value.item() if isinstance(value, np.generic) else value
        default = self._formula.defaults.get(name, 0.0)
        numeric_default = self._formula.built_in or (default is not None and default is not REQUIRED)
        if isinstance(default, bool | str):
            if not is_choice(value) or isinstance(value, bool) != isinstance(default, bool):
                raise TypeError(f"{name} of {self.name} must be a {type(default).__name__}, not {value!r}")
        elif isinstance(value, complex | bytes) or (isinstance(value, bool | str) and numeric_default):
            raise TypeError(f"{name} of {self.name} must be a real number or an array, not {value!r}")
        elif isinstance(value, numbers.Real) and not isinstance(value, bool):
            return float(value)
        return np.asarray(value) if isinstance(value, list | tuple) else value

    def _checked_vector(self, name: str, entries: tuple[Any, ...]) -> Any:
        """A tuple of floats or of a framework's arrays, or else one ndarray."""
        if any(entry is None or issubclass(type(entry), str | bytes | complex) for entry in entries):
            raise TypeError(f"{name} of {self.name} must hold real numbers or arrays, not {entries!r}")
        entries = tuple([float(e) if issubclass(type(e), numbers.Real) else e for e in entries])
        kinds = {type(entry) for entry in entries} - {float}
        return (
            np.array(np.broadcast_arrays(*entries)) if kinds and kinds <= {list, tuple, ndarray} else entries
        )

    def _bind(self, params: Mapping[str, Any]) -> Binding:
        settings = self._settings | {name: self._checked(name, value) for name, value in params.items()}
        if missing := [name for name, value in settings.items() if value is REQUIRED]:
            example = f"{self.name}(x, {', '.join(f'{name}=...' for name in missing)})"
            raise TypeError(f"{self.name} needs a value for {' and '.join(missing)}: write {example}")
        rng = settings.pop("rng", None)
        settings.pop("axis", None)
        settings.setdefault("subgradient", None)
        for name in self._formula.vectors:  # A tracer would warn if its tensor were asked for its length.
            if len(getattr(settings[name], "shape", ())):
                settings[name] = tuple(unstacked(settings[name]))
        variant = self._formula.variant(settings, rowwise=self._by_rows)
        for name, operands in variant.vectors.items():
            settings.update(zip(operands, unstacked(settings[name]), strict=True))
        given = {
            name: settings[name] for name in (*variant.numeric, "where") if settings.get(name) is not None
        }
        given = {name: float(value) if type(value) is int else value for name, value in given.items()}
        self._check_values(given)
        if variant.trace.asks_types and (shapes := self._formula.unusual_shapes(given)):
            variant = self._formula.variant(settings | {SHAPES: shapes}, rowwise=self._by_rows)
        return Binding(variant, given, tuple(given.values()), rng)

    def _check_values(self, given: Mapping[str, Any]) -> None:
        """Values in another library's arrays go unchecked: they may be traced, or on a device."""
        if any(isinstance(value, Traced) for value in given.values() if type(value) is not float):
            return
        weight, check = given.get("subgradient"), self._formula.check
        if (
            weight is not None
            and isinstance(weight, _CHECKABLE)
            and not np.all((weight >= 0) & (weight <= 1))
        ):
            raise ValueError(f"subgradient must be from 0 to 1, not {weight}")
        if check is None:
            return
        for value in given.values():
            if type(value) is not float:
                if not all(isinstance(other, _CHECKABLE) for other in given.values()):
                    return
                # Beside an array, a Python float would be rounded to its dtype.
                given = {name: np.float64(v) if type(v) is float else v for name, v in given.items()}
                break
        if problem := check(**given):
            raise ValueError(f"{self.name}: {problem}")

    def _resolve(self, params: dict[str, Any]) -> Binding:
        """`_bind`, quickly if the call gives only numbers and arrays, under names seen before."""
        template = self._templates.get(names := tuple(params))
        if template is None:
            binding = self._bind(params)
            # It is kept without the values, which may be large.
            is_reusable = not (self._holds_live_vector() or binding.variant.trace.asks_types)
            if is_reusable and binding.numbers.keys() >= params.keys():
                self._templates[names] = binding._replace(
                    numbers=binding.numbers | dict.fromkeys(names), values=()
                )
                if not (self._formula.check or "subgradient" in params or binding.variant.needs_dtype):
                    self._unchecked[names] = self._templates[names]
            return binding
        given = template.numbers | params
        for name in names:
            if (
                (kind := type(params[name])) is not float
                and kind is not ndarray
                and not ADAPTER_OF_TYPE.get(kind)
            ):
                if kind not in _NUMBERS:
                    return self._bind(params)
                given[name] = float(params[name])
        if self._formula.check is not None or "subgradient" in params:
            self._check_values(given)
        return tuple.__new__(Binding, (template.variant, given, tuple(given.values()), template.rng))

    @cached_property
    def _templates(self) -> dict[tuple[str, ...], Binding]:
        return {}

    @cached_property
    def _unchecked(self) -> dict[tuple[str, ...], Binding]:
        """The templates for which any number will do."""
        return {}

    @cached_property
    def _incomplete(self) -> bool:
        return any(value is REQUIRED for value in self._settings.values())
