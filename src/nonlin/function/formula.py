"""A formula: a Python function, its parameters, and the graphs that it traces to."""

from __future__ import annotations

import contextvars
import hashlib
import inspect
import itertools
import json
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from nonlin.function.variant import GRAD, NOISE, WHERE, Variant, X, parameter
from nonlin.graph.caching import cached_property
from nonlin.graph.nodes import Node, apply, const, to_listing
from nonlin.graph.textbook import stabilise
from nonlin.graph.tracing import FormulaError, Traced, as_number

RESERVED = ("out", "order", "axis", "where", "wrt", "rng", "subgradient")
REQUIRED = inspect.Parameter.empty

# The parameters that select a graph, with their values. All others are run-time arguments.
Choices: TypeAlias = tuple[tuple[str, bool | str | None], ...]

# Set while tracing for a fingerprint, which must outlive changes in how nonlin writes or rewrites a graph.
VERBATIM = contextvars.ContextVar("verbatim", default=False)


def _with_verbatim(verbatim: bool, function: Callable[..., Any], *arguments: Any) -> Any:
    token = VERBATIM.set(verbatim)
    try:
        return function(*arguments)
    finally:
        VERBATIM.reset(token)


def is_choice(value: Any) -> bool:
    return value is None or isinstance(value, bool | str)


class Formula:
    """`supplied` names arguments of the function that nonlin fills in: "noise" and "where"."""

    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        *,
        check: Callable[..., str | None] | None = None,
        pullback: Callable[..., Any] | None = None,
        supplied: tuple[str, ...] = (),
    ) -> None:
        self.function, self.name, self.doc = function, name, function.__doc__
        self.check = check  # Given numeric parameters, says what is wrong with them.
        self.pullback = pullback  # A row-wise function's backward: (grad, x, ...).
        self._suppliable = supplied
        self._variants: dict[Choices, Variant] = {}

    @cached_property
    def _arguments(self) -> list[inspect.Parameter]:
        """Those after the input."""
        arguments = list(inspect.signature(self.function).parameters.values())
        if not arguments or arguments[0].kind > inspect.Parameter.POSITIONAL_OR_KEYWORD:
            raise FormulaError(f"{self.name} must take the input as its first argument")
        return arguments[1:]

    @cached_property
    def supplied(self) -> tuple[str, ...]:
        return tuple(a.name for a in self._arguments if a.name in self._suppliable)

    @cached_property
    def defaults(self) -> dict[str, Any]:
        for argument in self._arguments:
            if argument.kind not in (argument.POSITIONAL_OR_KEYWORD, argument.KEYWORD_ONLY):
                raise FormulaError(
                    f"each parameter of {self.name} must be a keyword of its own, unlike {argument}"
                )
            if argument.name in RESERVED and argument.name not in self.supplied:
                raise FormulaError(
                    f"{argument.name!r} is reserved: give that parameter of {self.name} another name"
                )
            if callable(argument.default) and argument.default is not REQUIRED:
                raise FormulaError(
                    f"{argument.name} of {self.name} must be a number, an array, a bool, a string or None: "
                    "call a function directly, without making it a parameter"
                )
        given = {a.name: a.default for a in self._arguments if a.name not in self.supplied}
        return {
            name: value.item() if isinstance(value, np.generic) else value for name, value in given.items()
        }

    def variant(self, choices: Choices) -> Variant:
        if choices not in self._variants:
            chosen = dict(choices)
            numeric = [name for name in (*self.defaults, "subgradient") if name not in chosen]
            masked = "where" in self.supplied and "where" not in chosen
            graph = _with_verbatim(False, self.trace, chosen)
            pullback = self.pullback and self._call(self.pullback, chosen, Traced(GRAD))
            name = self.name if self.built_in and type(self) is Formula else None
            self._variants.setdefault(choices, Variant(graph, numeric, masked, pullback, name))
        return self._variants[choices]

    @property
    def built_in(self) -> bool:
        return str(getattr(self.function, "__module__", "")).startswith("nonlin.catalogue.")

    def choices(self, settings: Mapping[str, Any]) -> Choices:
        """Those of the settings that select a graph, in order of name."""
        return tuple(sorted((k, v) for k, v in settings.items() if k in self.defaults and is_choice(v)))

    def fingerprint(self, settings: Mapping[str, Any]) -> str:
        """A digest of the operations as the user wrote them. Built-in functions count by name alone."""
        listing = to_listing(_with_verbatim(True, self.trace, dict(self.choices(settings))))
        return hashlib.sha256(json.dumps(listing).encode()).hexdigest()[:32]

    def trace(self, chosen: Mapping[str, Any]) -> Node:
        if VERBATIM.get() and self.built_in:
            return apply("built_in", value=(self.name, self.choices(chosen)))
        try:
            return self._call(self.function, chosen)
        except FormulaError as error:
            unusual = [f"{k}={v!r}" for k, v in chosen.items() if v is not self.defaults.get(k, v)]
            context = f"{self.name} with {', '.join(unusual)}" if unusual else self.name
            raise FormulaError(f"{context}: {error}").with_traceback(error.__traceback__) from None

    def _call(self, function: Callable[..., Any], chosen: Mapping[str, Any], *before: Traced) -> Node:
        arguments = {name: chosen.get(name, Traced(parameter(name))) for name in self.defaults}
        extras = {"noise": NOISE, "where": const(True) if "where" in chosen else WHERE}
        arguments |= {name: Traced(extras[name]) for name in self.supplied}
        result = function(*before, Traced(X), **arguments)
        if result is None or isinstance(result, tuple):
            raise FormulaError(f"a formula must return one array, not {type(result).__name__}")
        return as_number(result) if VERBATIM.get() else stabilise(as_number(result))

    def frozen(self, settings: Mapping[str, Any]) -> Formula:
        """A copy that holds graphs in place of the function, and so pickles without its source."""
        chosen = dict(self.choices(settings))
        switches = [name for name, value in chosen.items() if isinstance(value, bool)][:4]
        graphs = {}
        for positions in itertools.product((False, True), repeat=len(switches)):
            choice = chosen | dict(zip(switches, positions, strict=True))
            try:
                graphs[self.choices(choice)] = self.trace(choice)
            except (TypeError, ValueError):  # A formula may refuse some combinations.
                if choice == chosen:
                    raise
        fingerprints = {choices: self.fingerprint(dict(choices)) for choices in graphs}
        return TracedFormula(self.name, self.doc, self.defaults, graphs, fingerprints)


class TracedFormula(Formula):
    """A user's formula after unpickling."""

    def __init__(
        self,
        name: str,
        doc: str | None,
        defaults: dict[str, Any],
        graphs: dict[Choices, Node],
        fingerprints: dict[Choices, str],
    ) -> None:
        super().__init__(lambda x: x, name)
        self.doc, self.defaults, self.graphs, self.fingerprints = doc, defaults, graphs, fingerprints

    def trace(self, chosen: Mapping[str, Any]) -> Node:
        return self.graphs[self._known(chosen)]

    def fingerprint(self, settings: Mapping[str, Any]) -> str:
        return self.fingerprints[self._known(settings)]

    def _known(self, settings: Mapping[str, Any]) -> Choices:
        choices = self.choices(settings)
        if choices not in self.graphs:
            raise ValueError(
                f"{self.name} was pickled without its source, and has no graph for {dict(choices)}: "
                "choose such parameters through with_params before pickling"
            )
        return choices

    def frozen(self, settings: Mapping[str, Any]) -> Formula:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return TracedFormula, (self.name, self.doc, self.defaults, self.graphs, self.fingerprints)
