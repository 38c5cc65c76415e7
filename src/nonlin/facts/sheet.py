"""One function's facts, as `nonlin show` and the gallery give them."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
from dataclasses import dataclass
from typing import Any

import numpy as np

from nonlin.catalogue import get, names
from nonlin.facts.breaks import Break, constants_of, find_breaks, fixed, misleading_ties
from nonlin.facts.definitions import definition, definition_graph
from nonlin.facts.extremes import FURTHEST, Extreme, extremes
from nonlin.facts.naming import example, label, missing_params
from nonlin.function import Activation, Elementwise
from nonlin.function.shaped import Shaped
from nonlin.function.shaping import Curve
from nonlin.function.trace import X
from nonlin.graph.derivatives import derivative

GAIN_MEANING = (
    "The gain is 1 / sqrt(E[f(z)^2]) for standard normal z. Initial weights with a standard deviation of "
    "gain / sqrt(inputs) let a signal of size 1 keep that size through a layer."
)
_REACH = 1e4  # Breaks are sought at least this far from 0, and past the formula's largest number.
_MOST_LISTED = 6
_LONGEST_PLAIN_FORMULA = 70  # In characters.


@dataclass(frozen=True)
class Facts:
    """Facts that do not apply, or that need a parameter which has no value, are None or empty."""

    name: str
    kind: str
    summary: str
    remarks: str
    parameters: str
    missing: tuple[str, ...] = ()
    formula: str | None = None
    derivative: str | None = None
    minimum: Extreme | None = None
    maximum: Extreme | None = None
    kinks: tuple[Break, ...] = ()
    jumps: tuple[Break, ...] = ()
    gain: float | None = None

    def rows(self) -> dict[str, str]:
        """The facts in words, by heading."""
        rows = {
            "formula": self.formula,
            "derivative": self.derivative,
            "parameters": self.parameters or "none",
        }
        if self.minimum and self.maximum:
            opening, closing = "(["[self.minimum.x is not None], ")]"[self.maximum.x is not None]
            rows["range"] = f"{opening}{_number(self.minimum.value)}, {_number(self.maximum.value)}{closing}"
            rows["minimum"] = _minimum(self.minimum)
            rows["kinks"] = _listed(self.kinks, "slopes") or "none"
            rows["jumps"] = _listed(self.jumps, "values")
            rows["gain"] = "none" if self.gain is None else _number(self.gain)
        elif self.missing:
            rows["other facts"] = f"need a value for each parameter, as in {example(self.name, self.missing)}"
        return {heading: text for heading, text in rows.items() if text}


def outline(wanted: str | Activation) -> Facts:
    """The facts that need no computing."""
    function = get(wanted)
    summary, _, remarks = inspect.cleandoc(function.__doc__ or "").partition("\n\n")
    missing = tuple(missing_params(function))
    parameters = [*missing, *(f"{name}={_value(value)}" for name, value in function.params.items())]
    summary, remarks = (" ".join(text.split()) for text in (summary, remarks))
    return Facts(label(function), function.kind, summary, remarks, ", ".join(parameters), missing)


def describe(wanted: str | Activation) -> Facts:
    """A function's formula, derivative, parameters, range, minimum, kinks, jumps and gain."""
    function = get(wanted)
    facts = outline(function)
    if not isinstance(function, Elementwise):
        return dataclasses.replace(facts, formula=definition(facts.summary))
    facts = _with_formulas(facts, function)
    if facts.missing:
        return facts
    reach = max([_REACH, *(2 * abs(value) for value in constants_of(function) if abs(value) < FURTHEST)])
    grid = np.sinh(np.linspace(-1, 1, 40_000) * np.arcsinh(reach))
    breaks = find_breaks(function, grid)
    if ties := misleading_ties(function, breaks):
        exceptions = ", and ".join(
            f"{_number(tie.slopes[1])} at {_number(tie.x)}" for tie in ties[:_MOST_LISTED]
        )
        facts = dataclasses.replace(facts, derivative=f"{facts.derivative}, but {exceptions}")
    minimum, maximum = extremes(fixed(function), grid, breaks)
    gain = None
    with contextlib.suppress(ValueError):  # There is no gain if the mean square is 0 or infinite.
        gain = function.gain()
    kinks = tuple(point for point in breaks if point.is_kink)
    jumps = tuple(point for point in breaks if point.is_jump)
    return dataclasses.replace(facts, minimum=minimum, maximum=maximum, kinks=kinks, jumps=jumps, gain=gain)


def _with_formulas(facts: Facts, function: Activation) -> Facts:
    from nonlin.facts.notation import written  # SymPy is slow to import, and only this needs it.

    if isinstance(shaped := function._formula, Shaped) and isinstance(curve := shaped.shape, Curve):
        inner = _with_formulas(outline(shaped.original), shaped.original.with_params(**function._overrides))
        formula = f"{curve.written('f')}, with f(x) = {inner.formula}"
        slope = f"{curve.gamma * curve.alpha:g} * f'({curve.argument}), with f'(x) = {inner.derivative}"
        return dataclasses.replace(facts, formula=formula, derivative=slope)
    variant = function.with_params(**dict.fromkeys(facts.missing, 1.0), subgradient=None)._binding.variant
    formula, slope = written(variant.graph), written(derivative(variant.graph, X))
    if function._formula in (get(name)._formula for name in names()):
        # A built-in may be rearranged for accuracy, and then its docstring's definition reads better.
        stated, textbook = definition(facts.summary), definition_graph(facts.summary)
        is_rearranged = len(formula) > _LONGEST_PLAIN_FORMULA or "derived_as" in variant["value",].ops
        if is_rearranged or (textbook is not None and len(stated) < len(formula)):
            formula = stated
        if textbook is not None and formula == stated:
            slope = min(slope, written(derivative(textbook, X)), key=len)
    return dataclasses.replace(facts, formula=formula, derivative=slope)


def _value(value: Any) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(_value, value))})"
    return f"{value:g}" if isinstance(value, float) else str(value)


def _number(value: float) -> str:
    if 1e-9 < abs(value) < 1e-3 or abs(value) > 1e9:
        return f"{value:.6g}"
    return f"{round(value, 6) + 0:.6f}".rstrip("0").rstrip(".")


def _minimum(lowest: Extreme) -> str:
    if lowest.x is None:
        return "none" if np.isinf(lowest.value) else f"none: it approaches {_number(lowest.value)}"
    place = "on a flat stretch that ends at" if lowest.on_interval else "at"
    return f"{_number(lowest.value)} {place} {_number(lowest.x)}"


def _listed(points: tuple[Break, ...], quantity: str) -> str:
    nearest = sorted(sorted(points, key=lambda point: abs(point.x))[:_MOST_LISTED])
    entries = []
    for point in nearest:
        left, at, right = map(_number, getattr(point, quantity))
        entries.append(f"at {_number(point.x)} ({quantity[:-1]} {left} to {right}, and {at} there)")
    return "; ".join(entries) + ("; and more" if len(points) > _MOST_LISTED else "")
