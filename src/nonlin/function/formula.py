"""A formula: a Python function, its parameters, and the graphs that it traces to."""

from __future__ import annotations

import contextlib
import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from nonlin.function.capture import calls_type, captured
from nonlin.function.trace import (
    NOISE,
    WHERE,
    Trace,
    X,
    parameter,
    stand_in,
    stand_in_of_shape,
    trace_of,
    vector_stand_in,
)
from nonlin.function.variant import Variant
from nonlin.function.vectors import MOST_COEFFICIENTS, coefficient_names, length_of, operand_names
from nonlin.graph.adjoint import GRAD
from nonlin.graph.caching import cached_property
from nonlin.graph.nodes import Node, apply, const, walk
from nonlin.graph.tracing import FormulaError, Traced, UsedAsVector
from nonlin.graph.tracing.refusals import advice_for

RESERVED = ("out", "order", "axis", "where", "wrt", "rng", "subgradient")
REQUIRED = inspect.Parameter.empty

# The parameters that select a graph, with their values. All others are run-time arguments.
# A vector's length selects one too, and its entry holds the names of its coefficients.
Choices: TypeAlias = tuple[tuple[str, bool | str | tuple[Any, ...] | None], ...]

# Settings that nonlin adds for the few formulas that depend on them. No parameter can have such a name.
DTYPE = "dtype of the input"  # Its name, if it has 16 bits.
SHAPES = "shapes of the parameters"  # Each name and shape, for the values that are unlike their defaults.

_MOST_SWITCHES = 6  # Each bool parameter doubles the number of graphs that are traced ahead.


def is_choice(value: Any) -> bool:
    return value is None or type(value) is bool or isinstance(value, str)


def _shape_of(value: Any) -> tuple[int, ...]:
    if isinstance(value, Traced) and value.node.varies:
        value = value.sample
    return tuple([1 if size is None else int(size) for size in np.shape(value)])


class Formula:
    """What every formula has. A subclass says where its graphs come from."""

    built_in = False
    check: Callable[..., str | None] | None = None  # Given numeric parameters, says what is wrong with them.
    supplied: tuple[str, ...] = ()  # The function's arguments that nonlin fills in: "noise" and "where".
    name: str
    doc: str | None
    defaults: dict[str, Any]
    vectors: dict[str, int]  # The parameters that are vectors of coefficients, with their default lengths.

    def __init__(self, name: str, doc: str | None) -> None:
        self.name, self.doc = name, doc
        self._traces: dict[Choices, Trace] = {}
        self._variants: dict[tuple[Choices, bool], Variant] = {}

    def choices(self, settings: Mapping[str, Any]) -> Choices:
        """Those of the settings that select a graph, in order of name."""
        chosen = {k: v for k, v in settings.items() if k in self.defaults and is_choice(v)}
        shapes = {SHAPES: settings[SHAPES]} if SHAPES in settings else {}
        return tuple(sorted((chosen | shapes | self._coefficients(settings)).items()))

    def unusual_shapes(self, numbers: Mapping[str, Any]) -> tuple[tuple[str, tuple[int, ...]], ...]:
        """The value for SHAPES. A single number is like its default, unless it is a fraction for an int."""
        found = []
        for name, default in self.defaults.items():
            if name in numbers:
                shape = _shape_of(value := numbers[name])
                is_whole = type(value) is float and value.is_integer()
                if shape != np.shape(default) or (type(default) is int and not is_whole):
                    found.append((name, shape))
        return tuple(found)

    def _coefficients(self, settings: Mapping[str, Any]) -> dict[str, tuple[str, ...]]:
        found = {}
        for name, length in self.vectors.items():
            if is_choice(value := settings.get(name, REQUIRED)):
                continue
            if value is not REQUIRED and not (length := length_of(value)):
                raise ValueError(
                    f"{name} of {self.name} is a vector of coefficients: give a tuple, or an array whose "
                    f"first axis indexes them, and not {value!r}"
                )
            if length > MOST_COEFFICIENTS:
                raise ValueError(
                    f"{name} of {self.name} has {length} coefficients along its first axis, but a vector "
                    f"may have at most {MOST_COEFFICIENTS}"
                )
            found[name] = coefficient_names(name, length)
        return found

    def trace(self, settings: Mapping[str, Any]) -> Trace:
        """The graph that these settings select. It is made once at most."""
        choices = self.choices(settings)
        trace = self._traces.get(choices) or self._traces.setdefault(choices, self._new_trace(dict(choices)))
        return trace.for_dtype(settings[DTYPE]) if DTYPE in settings else trace

    def fingerprint(self, settings: Mapping[str, Any]) -> str:
        return self.trace(settings).fingerprint

    def variant(self, settings: Mapping[str, Any], rowwise: bool) -> Variant:
        chosen = {name: value for name, value in settings.items() if is_choice(value) or name == SHAPES}
        key = (*chosen.items(), *self._coefficients(settings).items()), rowwise
        if key in self._variants:
            return self._variants[key]
        self.trace(settings)  # This may show that another parameter is a vector.
        vectors = self._coefficients(settings)
        numeric = operand_names(
            vectors, [name for name in (*self.defaults, "subgradient") if name not in chosen]
        )
        masked = rowwise and settings.get("where") is not None
        variant = self._new_variant(settings, list(numeric), rowwise, masked)
        variant.vectors = vectors
        return self._variants.setdefault(((*chosen.items(), *vectors.items()), rowwise), variant)

    def _new_trace(self, chosen: dict[str, Any]) -> Trace:
        raise NotImplementedError

    def _new_variant(
        self, settings: Mapping[str, Any], numeric: list[str], rowwise: bool, masked: bool
    ) -> Variant:
        trace = self.trace(settings)
        if trace.rowwise and not rowwise:
            raise FormulaError(
                f"{self.name} is elementwise by default, so {dict(self.choices(settings))} cannot make it "
                "row-wise: define a function of its own for that"
            )
        return Variant.of_users_formula(trace, numeric, rowwise, masked)

    def _described(self, chosen: Mapping[str, Any]) -> str:
        unusual = [
            f"{name} of length {len(choice)}" if isinstance(choice, tuple) else f"{name}={choice!r}"
            for name, choice in chosen.items()
            if name != SHAPES
            and choice is not self.defaults[name]
            and not (isinstance(choice, tuple) and len(choice) == length_of(self.defaults[name]))
        ]
        unusual += [
            f"{name} of shape {shape}" if shape else f"a float for {name}"
            for name, shape in chosen.get(SHAPES, ())
        ]
        return f"{self.name} with {', '.join(unusual)}" if unusual else self.name

    def _switched(self, settings: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        """The settings, with the bool parameters in each of their positions."""
        chosen = dict(self.choices(settings))
        switches = [name for name, value in chosen.items() if isinstance(value, bool)][:_MOST_SWITCHES]
        for positions in itertools.product((False, True), repeat=len(switches)):
            yield chosen | dict(zip(switches, positions, strict=True))

    def _trace_ahead(self, settings: Mapping[str, Any]) -> dict[Choices, Trace]:
        """The graphs of these settings and of every position of their bool parameters."""
        trace = self.trace(settings)
        traces = {self.choices(settings): trace}
        for switched in self._switched(settings):
            # A formula may refuse some positions. It then raises again if they are asked for.
            with contextlib.suppress(Exception):
                traces[self.choices(switched)] = self.trace(switched)
        return traces

    def stored(self, uses: Iterable[Mapping[str, Any]]) -> Formula:
        """A copy that pickles without its source. It holds the graphs for the defaults and these settings."""
        traces = self._trace_ahead(self.defaults)
        for settings in uses:
            traces |= self._trace_ahead(self.defaults | dict(settings))
        traces |= {choices: own for choices, own in list(self._traces.items()) if SHAPES in dict(choices)}
        return StoredFormula(self.name, self.doc, self.defaults, traces, self.vectors)


class _FromFunction(Formula):
    def __init__(self, function: Callable[..., Any], name: str) -> None:
        super().__init__(name, function.__doc__)
        self._function = function

    @cached_property
    def _arguments(self) -> list[inspect.Parameter]:
        """The function's arguments after the input."""
        arguments = list(inspect.signature(self._function).parameters.values())
        if not arguments or arguments[0].kind > inspect.Parameter.POSITIONAL_OR_KEYWORD:
            raise FormulaError(f"{self.name} must take the input as its first argument")
        return arguments[1:]

    @cached_property
    def defaults(self) -> dict[str, Any]:  # type: ignore[override]
        return {a.name: self._default(a) for a in self._arguments if a.name not in self.supplied}

    def _default(self, argument: inspect.Parameter) -> Any:
        value = argument.default
        if argument.kind not in (argument.POSITIONAL_OR_KEYWORD, argument.KEYWORD_ONLY):
            raise FormulaError(
                f"each parameter of {self.name} must be a keyword of its own, unlike {argument}"
            )
        if argument.name in RESERVED:
            raise FormulaError(
                f"{argument.name!r} is reserved: give that parameter of {self.name} another name"
            )
        if callable(value) and value is not REQUIRED:
            raise FormulaError(
                f"{argument.name} of {self.name} must be a number, an array, a bool, a string or None: "
                "call a function directly, without making it a parameter"
            )
        if isinstance(value, np.ndarray | list):
            return np.array(value)  # A copy, which later changes to the caller's array cannot reach.
        return value.item() if isinstance(value, np.generic) else value

    def _run(self, function: Callable[..., Any], chosen: Mapping[str, Any], **supplied: Traced) -> Trace:
        try:
            return trace_of(function(Traced(X), **self._stand_ins(chosen, self.defaults), **supplied))
        except Exception as error:
            context = self._described(chosen)
            if advice := advice_for(error):
                raise FormulaError(f"{context}: {advice}").with_traceback(error.__traceback__) from None
            has_vectors = any(isinstance(choice, tuple) and name != SHAPES for name, choice in chosen.items())
            if has_vectors and isinstance(error, IndexError | ValueError):
                raise _WrongLength(f"{context}: {error}") from error
            if isinstance(error, FormulaError):
                error.args = (f"{context}: {error}",)
            raise

    def _stand_ins(self, chosen: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
        """The function's keywords."""
        keywords = {name: stand_in(name, value) for name, value in defaults.items()}
        for name, shape in chosen.get(SHAPES, ()):
            keywords[name] = stand_in_of_shape(name, defaults[name], shape)
        return keywords | {
            name: vector_stand_in(name, choice, defaults[name]) if isinstance(choice, tuple) else choice
            for name, choice in chosen.items()
            if name != SHAPES
        }


class _WrongLength(ValueError):
    """A formula failed for vectors of these lengths, and may not for others."""


class UsersFormula(_FromFunction):
    """A user's formula keeps the meaning that it has now, whatever happens to the variables that it reads."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        super().__init__(function, name)
        self._captured = captured(function) if self.defaults or calls_type(function) else None
        self._is_new, self.vectors = True, {}
        self._trace_ahead(self.defaults)  # It may find vectors, whose lengths are then among the choices.
        self.rowwise = any(trace.rowwise for trace in self._trace_ahead(self.defaults).values())
        self._default_choices = self.choices(self.defaults)
        self._is_new = False

    def trace(self, settings: Mapping[str, Any]) -> Trace:
        """A parameter is first taken for a number or an array. If it is then indexed, it becomes a vector."""
        while True:
            try:
                return super().trace(settings)
            except UsedAsVector as use:
                if not (found := [name for name in use.names if self._can_become_vector(name)]):
                    raise FormulaError(*use.args).with_traceback(use.__traceback__) from None
                self.vectors.update({name: length_of(self.defaults[name]) or 1 for name in found})
            except _WrongLength as error:
                # A vector without a default gets the first length for which the formula can be traced.
                unknown = [name for name in self.vectors if self.defaults[name] is REQUIRED]
                if not (self._is_new and unknown) or self._traces:
                    raise
                if self.vectors[unknown[0]] >= MOST_COEFFICIENTS:
                    advice = f"give {' and '.join(unknown)} a default, which shows the length"
                    raise FormulaError(f"{self.name} could not be traced: {advice}") from error
                self.vectors.update({name: self.vectors[name] + 1 for name in unknown})

    def _can_become_vector(self, name: str) -> bool:
        default = self.defaults.get(name, 0.0)
        used_whole = parameter(name) in walk(trace.graph for trace in list(self._traces.values()))
        return name not in self.vectors and not isinstance(default, float | int) and not used_whole

    def _run(self, function: Callable[..., Any], chosen: Mapping[str, Any], **supplied: Traced) -> Trace:
        try:
            return super()._run(function, chosen)
        except FormulaError:
            raise
        except TypeError:
            # Python itself refuses to index a number. With arrays in their place, the formula says which.
            arrays = {name: v if np.ndim(v) else np.ones(2) for name, v in self.defaults.items()}
            try:
                function(Traced(X), **self._stand_ins(chosen, arrays))
            except UsedAsVector as use:
                use.args = (f"{self.name}: {use}",)
                raise use from None
            except Exception:  # The first error is the one to report.
                pass
            raise

    def _new_trace(self, chosen: dict[str, Any]) -> Trace:
        function = self._captured or self._function
        if self._is_new:
            return self._probed(function if calls_type(self._function) else self._function, chosen)
        # The capture cannot reach into every object, so the defaults show whether one has changed.
        defaults = self._default_choices
        if self._run(function, dict(defaults)) != self._traces[defaults]._replace(asks_types=False):
            raise FormulaError(
                f"{self.name} cannot be traced for {chosen}, because something that it reads has changed "
                "since it was defined: define it again, or make that value a parameter"
            )
        if SHAPES not in chosen:
            return self._probed(function, chosen)
        usual = self.trace({name: choice for name, choice in chosen.items() if name != SHAPES})
        try:
            trace = self._run(function, chosen)
        except UsedAsVector as use:
            raise FormulaError(
                f"{self._described(chosen)} asks for a parameter's type or shape, and then indexes or "
                f"reduces {' or '.join(use.names)}: delete that branch, and pass an array that broadcasts"
            ) from None
        # It is still the same formula, so a saved model must know it by the same fingerprint.
        return trace._replace(written=usual.written, asks_types=True)

    def _probed(self, function: Callable[..., Any], chosen: dict[str, Any]) -> Trace:
        """`isinstance` cannot be watched, so the formula is run with other types to see if they matter."""
        trace = self._run(function, chosen)
        names = [name for name in self.defaults if name not in chosen]
        arrays = [(name, None) for name in names]
        numbers = [
            (name, ()) for name in names if type(stand_in(name, self.defaults[name]).sample) is not float
        ]
        singly = [[change] for change in (arrays + numbers)[:_MOST_SWITCHES]] if len(names) > 1 else []
        for changes in filter(None, [arrays, numbers, *singly]):
            with contextlib.suppress(Exception):
                if self._run(function, chosen | {SHAPES: changes}) == trace:
                    continue
            # A formula that draws its constants at random differs at every run, whatever the types are.
            return trace._replace(asks_types=self._run(function, chosen) == trace)
        return trace


class BuiltInFormula(_FromFunction):
    """A built-in formula is traced on first use, which keeps importing nonlin quick."""

    built_in = True
    _variant_type = Variant

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        check: Callable[..., str | None] | None = None,
        pullback: Callable[..., Any] | None = None,
    ) -> None:
        super().__init__(function, function.__name__)
        self.check = check
        self._pullback = pullback  # A backward pass of its own, which takes the gradient and then x.

    @cached_property
    def supplied(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(a.name for a in self._arguments if a.name in ("noise", "where"))

    @cached_property
    def vectors(self) -> dict[str, int]:  # type: ignore[override]
        """A tuple as the default declares one, since they must be known before the first trace."""
        return {name: len(value) for name, value in self.defaults.items() if isinstance(value, tuple)}

    def _extras(self, masked: bool) -> dict[str, Traced]:
        return {"noise": Traced(NOISE), "where": Traced(WHERE if masked else const(True), np.ones(1, bool))}

    def _traced(self, function: Callable[..., Any], settings: Mapping[str, Any], masked: bool) -> Trace:
        choices, extras = self.choices(settings), self._extras(masked)
        trace = self._run(function, dict(choices), **{name: extras[name] for name in self.supplied})
        # A saved model knows it by name, so that its formula can be improved.
        return trace._replace(written=apply("built_in", value=(self.name, choices)), tests_nan=False)

    def _new_trace(self, chosen: dict[str, Any]) -> Trace:
        return self._traced(self._function, chosen, masked=False)

    def _new_variant(
        self, settings: Mapping[str, Any], numeric: list[str], rowwise: bool, masked: bool
    ) -> Variant:
        trace = self._traced(self._function, settings, True) if masked else self.trace(settings)
        pullback = None
        if own := self._pullback:
            pullback = self._traced(
                lambda x, **params: own(Traced(GRAD), x, **params), settings, masked
            ).graph
        return self._variant_type(trace, numeric, rowwise, masked, own_gradient=pullback, name=self.name)


class StoredFormula(Formula):
    """A user's formula after unpickling."""

    def __init__(
        self,
        name: str,
        doc: str | None,
        defaults: dict[str, Any],
        traces: Mapping[Choices, tuple[Any, ...]],
        vectors: Mapping[str, int] | None = None,
    ) -> None:
        super().__init__(name, doc)
        self.defaults, self.vectors = defaults, dict(vectors or {})
        self._traces = {choices: Trace(*fields) for choices, fields in traces.items()}

    def _new_trace(self, chosen: dict[str, Any]) -> Trace:
        raise ValueError(
            f"{self._described(chosen)} has no graph, since it was pickled without its source: "
            "choose such parameters through with_params before pickling"
        )

    def stored(self, uses: Iterable[Mapping[str, Any]]) -> Formula:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        traces = {choices: tuple(trace) for choices, trace in self._traces.items()}
        return StoredFormula, (self.name, self.doc, self.defaults, traces, self.vectors)


def TracedFormula(
    name: str,
    doc: str | None,
    defaults: dict[str, Any],
    graphs: dict[Choices, Node],
    fingerprints: dict[Choices, str],
) -> StoredFormula:
    """What pickles of format 1 call to get their formula back."""
    traces = {c: (graph, apply("fingerprint", value=fingerprints[c])) for c, graph in graphs.items()}
    return StoredFormula(name, doc, defaults, traces)
