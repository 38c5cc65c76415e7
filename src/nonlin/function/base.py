"""What every Activation has: the way from a call to a program, and being copied and saved."""

from __future__ import annotations

import copy
import inspect
import uuid
from collections.abc import Callable, Iterable, Mapping
from sys import modules
from typing import Any, ClassVar, NoReturn, Self, TypeAlias, TypeVar

from numpy import ndarray

from nonlin.adapters.axes import Axes
from nonlin.adapters.dispatch import ADAPTER_OF_TYPE, adapter_for, is_recorded, record
from nonlin.adapters.numpy.shortcut import new_shortcut
from nonlin.adapters.recording import BY_KEY, Origin, Recordable
from nonlin.backends.launches import LAUNCHES
from nonlin.function import config, export, layers, pickling
from nonlin.function.formula import DTYPE, BuiltInFormula, Formula, is_choice
from nonlin.function.parameters import Parameterised
from nonlin.function.trace import LARGEST_IN_16_BITS
from nonlin.function.variant import parameter_key
from nonlin.function.vectors import operand_names, stacked
from nonlin.graph.caching import cached_property

# For type checkers: a result has the type of x, except that a list gives an ndarray.
Array = TypeVar("Array")
Listed: TypeAlias = list[Any] | tuple[Any, ...]
Floats: TypeAlias = "ndarray[Any, Any]"

_REPEATING = ("backward", "gated_backward", "derivative")  # These must draw what the call drew.


def _has_state(rng: Any) -> bool:
    """Whether a second draw would differ. Every library's classes with a state have such a name."""
    return rng is None or any(
        kind.__name__.endswith(("Generator", "RandomState")) for kind in type(rng).__mro__
    )


def _comparable(value: Any) -> Any:
    """Numbers and ndarrays count by value. A tensor or a generator may change, so it counts by identity."""
    if isinstance(value, tuple):
        return tuple(map(_comparable, value))
    if isinstance(value, ndarray):
        return value.dtype, value.shape, value.tobytes()
    if is_choice(value):
        return type(value), value
    # Unlike the numbers, their texts tell -0.0 from 0.0, and are equal for NaN.
    return repr(value).removesuffix(".0") if isinstance(value, int | float) else id(value)


class Activation(Parameterised, Recordable):
    """A function, with its derivatives, for any array library. Immutable, and safe to share."""

    kind: ClassVar[str]
    __call__: Callable[..., Any]

    def __init__(
        self,
        formula: Formula,
        overrides: Mapping[str, Any] | None = None,
        source: Activation | None = None,
        learned: tuple[str, ...] = (),
    ) -> None:
        super().__init__(formula, overrides)
        self.learned = learned  # The parameters that `learning` has marked.
        self.__name__ = self.__qualname__ = formula.name
        self.__doc__ = formula.doc
        self._source = source  # What `with_params` made it from, which shares its key.
        if source is None:
            built_in = isinstance(formula, BuiltInFormula)
            self._key: str = self.name if built_in else f"{self.name}:{uuid.uuid4().hex}"
            BY_KEY.setdefault(self._key, self)
        else:
            self._key = source._key

    def with_params(self, **params: Any) -> Self:
        """The same function with other defaults."""
        if is_recorded(None):  # The values are checked when the recorded call runs.
            return self._changed(params, self.learned)
        fixed = {name: self._checked(name, value) for name, value in params.items()}
        fixed = {name: value.copy() if isinstance(value, ndarray) else value for name, value in fixed.items()}
        changed = self._changed(fixed, self.learned)
        if not changed._incomplete:
            changed._bind({})  # Report a wrong value now, not at the first call.
        changed._check_learnable(self.learned)
        return changed

    def learning(self, *names: str | Iterable[str] | bool) -> Self:
        """The same function, with these parameters marked as trainable. No name, or True, marks all numbers.

        nonlin's modules, layers and estimators train them, starting from their present values.
        """
        marked = list(self.learned)
        for group in names or (True,):
            if isinstance(group, bool):
                marked += self._learnable if group else []
            else:
                marked += group if isinstance(group, Iterable) and not isinstance(group, str) else [group]
        if not is_recorded(None):  # torch.compile cannot follow the checks.
            self._check_learnable(marked)
        learned = tuple(dict.fromkeys(marked))
        return self if learned == self.learned else self._changed({}, learned)

    def _changed(self, params: Mapping[str, Any], learned: tuple[str, ...]) -> Self:
        overrides = {**self._overrides, **params}
        return type(self)(self._formula, overrides, self._source or self, learned)

    def _for_dtype_of(self, x: Any) -> Self:
        """For a variant that `needs_dtype`: itself, or a twin if x has 16 bits."""
        dtype = getattr(x, "dtype", None)
        name = str(getattr(dtype, "name", dtype)).removeprefix("torch.")
        # A symbolic call is run again on real arrays.
        if name not in LARGEST_IN_16_BITS or hasattr(adapter_for(x), "record"):
            return self
        return self._twins.get(name) or self._twins.setdefault(
            name, self._changed({DTYPE: name}, self.learned)
        )

    @cached_property
    def _twins(self) -> dict[str, Self]:
        return {}

    def _run(
        self,
        method: tuple[Any, ...],
        inputs: tuple[Any, ...],
        params: dict[str, Any],
        out: Any,
        axis: Axes | None = None,
    ) -> Any:
        last = inputs[-1]
        numpy = type(last) is ndarray
        if (not numpy or "torch._dynamo" in modules) and is_recorded(last):
            return record(last, self._key, "_run", method, inputs, self._overrides | params, out, axis)
        if params and numpy and axis is None and (template := self._unchecked.get(tuple(params))):
            given = template.numbers | params  # The shortcut checks the types, which saves a microsecond.
            key = template.variant[method], last.dtype
            result = (LAUNCHES.get(key) or new_shortcut(*key))(inputs, tuple(given.values()), out)
            if result is not None:
                return result
        variant, _, values, rng = self._resolve(params) if params else self._binding
        program = variant[method]
        if variant.needs_dtype and (twin := self._for_dtype_of(inputs[program.subject])) is not self:
            return twin._run(method, inputs, params, out, axis)
        if variant.random:
            x = inputs[program.subject]
            if method[0] in _REPEATING and _has_state(rng):
                advice = f"pass {method[0]} the same rng= seed as the call, and not a generator"
                raise ValueError(f"{self.name} is random: {advice}")
            values = (*values, adapter_for(x).uniform(x, rng))
        elif numpy and (axis is None or axis == -1 or axis == last.ndim - 1):
            key = program, last.dtype
            result = (LAUNCHES.get(key) or new_shortcut(*key))(inputs, values, out)
            if result is not None:
                return result
        operands = inputs + values
        adapter: Any = ADAPTER_OF_TYPE.get(type(inputs[0])) or adapter_for(*operands)
        if "record" in adapter.__dict__:  # `hasattr` takes ten times as long when it finds nothing.
            settings, trace = self._settings | params, variant.trace
            choices = dict(self._formula.choices(settings))
            origin = Origin(
                self._source or self,
                method,
                choices,
                trace.fingerprint,
                trace.tests_nan,
                settings,
                self.learned,
            )
            return adapter.record(origin, program, operands, axis, out)
        return adapter.evaluate(program, operands, axis, out)

    def _gradients(
        self,
        method: str,
        wrt: Any,
        inputs: tuple[Any, ...],
        params: dict[str, Any],
        out: Any,
        axis: Axes | None = None,
    ) -> Any:
        """One array for a single name, and a tuple for a tuple of names."""
        names = (wrt,) if isinstance(wrt, str) else wrt
        if (
            not isinstance(names, tuple | list)
            or not names
            or not all(isinstance(name, str) for name in names)
        ):
            raise TypeError(f"wrt must be a name or a tuple of names, not {wrt!r}")
        if out is not None and not isinstance(wrt, str):
            raise TypeError("out= takes one array, so it cannot go with a tuple in wrt=")
        last = inputs[-1]
        if is_recorded(last):
            return record(
                last, self._key, "_gradients", method, wrt, inputs, self._overrides | params, out, axis
            )
        keys = tuple([parameter_key(name) if name in self._formula.defaults else name for name in names])
        vectors = (self._resolve(params) if params else self._binding).variant.vectors
        if not vectors.keys().isdisjoint(names):
            vectors = {parameter_key(name): operands for name, operands in vectors.items()}
            operands = operand_names(vectors, keys)
            parts = self._run((method, operands), inputs, params, None, axis)
            results = stacked(vectors, keys, parts if len(operands) > 1 else [parts], out)
            return results[0] if isinstance(wrt, str) else tuple(results)
        result = self._run((method, keys), inputs, params, out, axis)
        return (result,) if len(names) == 1 and not isinstance(wrt, str) else result

    def dense(self, x: Any, *weight_and_bias: Any, **params: Any) -> Any:
        """dense(x, weight, bias=None): the layer f(x @ weight.T + bias), in one pass.

        x has shape (..., inputs), and the weight (outputs, inputs). The function's parameters are keywords.
        """
        return layers.dense(self, x, weight_and_bias, params)

    def to_c(self, name: str | None = None, *, dtype: Any = "float32") -> str:
        """An elementwise function's C header: `float name(float x)` and `float name_derivative(float x)`."""
        return export.function_to_c(self, name, dtype)

    def _refuse_missing_input(self, params: Mapping[str, Any]) -> NoReturn:
        keywords = ", ".join(f"{name}={value!r}" for name, value in params.items())
        if not keywords:
            raise TypeError(
                f"{self.name} needs an input: write {self.name}(x), or pass {self.name} without ()"
            )
        raise TypeError(
            f"{self.name} needs an input: write {self.name}(x, {keywords}) to apply it, or "
            f"{self.name}.with_params({keywords}) for the function with these parameters"
        )

    def _refuse_positional(self) -> None:
        raise TypeError(f"{self.name} takes its parameters by keyword: {self.name}{self.__signature__}")

    @property
    def __signature__(self) -> inspect.Signature:
        argument = inspect.Parameter
        keywords = {**self._settings, "out": None}
        if keywords.get("subgradient", 0) is None:
            del keywords["subgradient"]  # It changes derivatives only.
        return inspect.Signature(
            [argument("x", argument.POSITIONAL_OR_KEYWORD)]
            + [
                argument(name, argument.KEYWORD_ONLY, default=value)
                for name, value in keywords.items()
                if name != "x"
            ]
        )

    def __get__(self, instance: object, owner: type | None = None) -> Self:
        return self  # Being a descriptor is what makes help() show it as a function, with its signature.

    @cached_property
    def _identity(self) -> tuple[Any, ...]:
        settings = sorted((name, _comparable(value)) for name, value in self._settings.items())
        return type(self), self._formula, frozenset(self.learned), tuple(settings)

    def __eq__(self, other: object) -> bool:
        """The same formula with the same parameters, so that JAX does not trace an equal one again."""
        return self is other or (isinstance(other, Activation) and self._identity == other._identity)

    def __hash__(self) -> int:
        return hash(self._identity)

    def __repr__(self) -> str:
        changes = ", ".join(f"{name}={value!r}" for name, value in self._overrides.items())
        marks = f".learning({', '.join(map(repr, self.learned))})" if self.learned else ""
        return (f"{self.name}.with_params({changes})" if changes else self.name) + marks

    def get_config(self) -> dict[str, Any]:
        """What Keras saves."""
        return config.to_config(self)

    from_config = staticmethod(config.from_config)

    def __reduce__(self) -> tuple[Any, ...]:
        return pickling.reduced(self)

    def __deepcopy__(self, memo: Any) -> Self:
        plain = all(
            is_choice(value) or isinstance(value, float | int | ndarray) for value in self._overrides.values()
        )
        if plain:
            return self
        return type(self)(self._formula, copy.deepcopy(self._overrides, memo), learned=self.learned)

    def __copy__(self) -> Self:
        return self


def _with_params(
    origin: tuple[Callable[..., Activation], tuple[Any, ...]], overrides: dict[str, Any]
) -> Activation:
    """What the pickles of earlier releases call."""
    rebuild, arguments = origin
    return rebuild(*arguments).with_params(**overrides)
