"""Finds where a function jumps or has a kink: only where one of its graph's choices changes."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nonlin.function import Activation, activation
from nonlin.function.trace import NOISE, X, parameter
from nonlin.graph import primitives as p
from nonlin.graph.derivatives import derivative
from nonlin.graph.nodes import Node, const, rewrite, substitute, walk
from nonlin.graph.tracing import Traced

Points = NDArray[np.float64]

_STEP = 1e-10  # How far to each side of a point its limits are taken, relative to its size.
_GAP = 1e-7  # Sides that differ by less than this, beyond what the step explains, agree.


class Break(NamedTuple):
    """A point at which pieces meet, with the value and slope to its left, at it and to its right."""

    x: float
    values: tuple[float, float, float]
    slopes: tuple[float, float, float]

    @property
    def is_jump(self) -> bool:
        return _differ(self.values)

    @property
    def is_kink(self) -> bool:
        return not self.is_jump and _differ(self.slopes[::2])


def _differ(sides: tuple[float, ...]) -> bool:
    return max(sides) - min(sides) > _GAP * max(1, *map(abs, sides))


def fixed(function: Activation) -> Any:
    """The function, with any random draw at its median."""
    return _compiled(_with_values(function)) if function._binding.variant.random else function


def constants_of(function: Activation) -> list[float]:
    """The numbers in the formula, including its parameters' values."""
    return [float(node.value) for node in walk([_with_values(function)]) if node.op == "const"]


def _with_values(function: Activation) -> Node:
    numbers = function._binding.numbers
    if any(np.ndim(value) or math.isnan(value) for value in numbers.values()):
        raise ValueError(f"the parameters of {function.name} must be single numbers here")
    values = {parameter(name): const(float(value)) for name, value in numbers.items()}
    graph = substitute(function._binding.variant.graph, values | {NOISE: const(0.5)})
    # A slope that is declared for a parameter has its own breaks, which are none of the curve's.
    return rewrite([graph], lambda n: n.args[0] if n.op == "with_slope" and not n.args[1].varies else n)[0]


def _compiled(graph: Node) -> Any:
    return activation(lambda x: Traced(graph))


def without_corrections(graph: Node) -> Node:
    """The graph without the terms that make up for rounding errors. In exact arithmetic they are 0."""

    def rule(node: Node) -> Node:
        is_correction = node.op == "stop_gradient" and any(
            part.op in ("product_error", "product_less") for part in walk([node])
        )
        return const(0.0) if is_correction else node

    return rewrite([graph], rule)[0]


def _switch(node: Node) -> Node | None:
    """An expression whose sign changes where this node goes from one piece to another."""
    match node.op, node.args:
        case (("lt" | "le" | "eq" | "max" | "min"), (a, b)):
            return a - b
        case ("abs", (a,)) | ("copysign", (_, a)):
            return a
        case "floor", (a,):
            return p.sin(math.pi * a)
        case "remainder", (a, b):
            return p.sin(math.pi * a / b)
        case "rint", (a,):
            return p.cos(math.pi * a)
    return None


def sign_changes(function: Callable[[Points], Points], grid: Points) -> Points:
    """Where the function goes from one sign to the other, to the last bit or a round number near it."""
    signs = np.sign(function(grid))
    grid, signs = grid[np.abs(signs) == 1], signs[np.abs(signs) == 1]
    crossing = np.flatnonzero(signs[:-1] != signs[1:])
    low, high, before = grid[crossing], grid[crossing + 1], signs[crossing]
    for _ in range(80):
        middle = (low + high) / 2
        unchanged = np.sign(function(middle)) == before
        low, high = np.where(unchanged, middle, low), np.where(unchanged, high, middle)
    rounded = np.round(high, 9) + 0.0
    is_round = np.abs(rounded - high) <= 1e-14 * np.maximum(1, np.abs(high))
    return np.asarray(np.where(is_round, rounded, high))


def find_breaks(function: Activation, grid: Points) -> list[Break]:
    """Every meeting of pieces within the grid, including the smooth ones."""
    curve, graph = fixed(function), without_corrections(_with_values(function))
    switches = {_switch(node) for node in walk([graph]) if node.varies}
    found = [sign_changes(_compiled(switch), grid) for switch in switches if switch is not None]
    x = np.unique(np.concatenate([[], *found]))
    step = _STEP * np.maximum(1, np.abs(x))
    x, step = (part[np.diff(x, prepend=-np.inf) > step] for part in (x, step))
    offsets = np.outer(step, [-1, 0, 1])
    values, slopes = curve.value_and_derivative(x[:, None] + offsets)
    further, further_slopes = curve.value_and_derivative(x[:, None] + 2 * offsets)
    with np.errstate(all="ignore"):
        # Each side's limit is extrapolated from two values, since the slope may be a surrogate's.
        limits = 2 * values - further
        slopes = np.where(np.isfinite(slopes), 2 * slopes - further_slopes, slopes)
    return [
        Break(point, tuple(sides), tuple(rates))
        for point, sides, rates in zip(x.tolist(), limits.tolist(), slopes.tolist(), strict=True)
    ]


def misleading_ties(function: Activation, breaks: list[Break]) -> list[Break]:
    """Smooth meetings where the written derivative is wrong, as that of max(x, 0) - max(-x, 0) is at 0."""
    smooth = [point for point in breaks if not point.is_jump and not point.is_kink]
    by_rules = _compiled(derivative(_with_values(function), X))
    return [point for point in smooth if _differ((by_rules(point.x), point.slopes[1]))]
