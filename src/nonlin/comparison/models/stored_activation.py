"""An Activation in a .nonlin file: its description, unless it has a user's formula.

The file must load without that formula's source, and may come from anyone. So it then holds the one graph
that predicts, and each step is checked when it is read.
"""

import itertools
import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nonlin.function import Activation, Elementwise, config
from nonlin.function.formula import RESERVED, StoredFormula
from nonlin.function.trace import parameter
from nonlin.graph.approximations import APPROXIMATIONS
from nonlin.graph.expansion import BASIC
from nonlin.graph.nodes import REDUCTIONS, ROW_SCANS, Node, from_listing, rewrite, to_listing, walk
from nonlin.graph.precision import SINGLE

_MOST_NODES = 20_000
# These change only derivatives or speed. Each stands for its first argument.
_HINTS = ("stop_gradient", "derived_as", "with_slope")
_RESOLVED = {"usually", "limit", "rarely", "unless_finite", "if_sure", "fused_add", "nan_guard"}
_OPERATIONS = (BASIC | APPROXIMATIONS.keys() | _RESOLVED) - REDUCTIONS - ROW_SCANS - {"mask"}
_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)

Value = bool | int | float | str | tuple[float, ...] | None


@dataclass(frozen=True)
class StoredActivation:
    name: str
    built_in: dict[str, Any] | None = None  # Its description, as `function/config.py` writes it.
    graph: list[tuple[str, tuple[int, ...], Value]] = field(default_factory=list)
    params: dict[str, float | list[float]] = field(default_factory=dict)
    tests_nan: bool = False

    @classmethod
    def of(cls, activation: Activation) -> "StoredActivation":
        numbers = activation._binding.numbers
        if lost := [name for name, value in numbers.items() if np.isnan(np.asarray(value, float)).any()]:
            raise ValueError(f"the parameter {lost[0]!r} of {activation.name} is NaN")
        described = config.to_config(activation)
        return (
            cls._as_graph(activation)
            if config.needs_definition(described)
            else cls(activation.name, described)
        )

    @classmethod
    def _as_graph(cls, activation: Activation) -> "StoredActivation":
        variant, numbers, *_ = activation._binding
        used = [node.value for node in walk([variant.graph]) if node.op == "param"]
        spare = (name for index in itertools.count() if (name := f"_{index}") not in used)
        names = {name: name if _is_plain(name) else next(spare) for name in used}

        def for_prediction(node: Node) -> Node:
            if node.op == "param":
                return parameter(names[node.value])
            return node.args[0] if node.op in _HINTS else node

        listing = to_listing(rewrite([variant.graph], for_prediction)[0])
        params = {names[name]: np.squeeze(np.asarray(numbers[name], float)).tolist() for name in used}
        return cls(activation.name, None, list(listing), params, variant.trace.tests_nan)

    def restored(self) -> Any:
        """Nothing from the file reaches the compiler but numbers, and names that it already knows."""
        if self.built_in is not None:
            return config.from_config(self.built_in)
        if not 0 < len(self.graph) <= _MOST_NODES or not all(map(_is_plain, self.params)):
            raise ValueError("an activation's graph is empty or too large, or has a badly named parameter")
        for position, (op, arguments, value) in enumerate(self.graph):
            if not (self._is_known(op, value) and all(0 <= argument < position for argument in arguments)):
                raise ValueError(f"an activation's graph has the unknown step {op!r:.40}")
        graph = from_listing(tuple(self.graph))
        defaults = {name: np.array(v) if isinstance(v, list) else v for name, v in self.params.items()}
        return Elementwise(StoredFormula(self.name, None, defaults, {(): (graph, graph, self.tests_nan)}))

    def _is_known(self, op: str, value: Value) -> bool:
        match op:
            case "input":
                return value == "x"
            case "param":
                return value in self.params
            case "limit":
                return isinstance(getattr(SINGLE, str(value), None), int | float)
        return op in _OPERATIONS and not isinstance(value, str)


def _is_plain(name: str) -> bool:
    return _NAME.fullmatch(name) is not None and name not in RESERVED
