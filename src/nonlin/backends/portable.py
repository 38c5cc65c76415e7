"""Evaluates a graph with an array library's own operations."""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from nonlin.graph import primitives as p
from nonlin.graph.approximations.exponential import LN2
from nonlin.graph.expansion import Dialect, expand
from nonlin.graph.nodes import Node, walk
from nonlin.graph.precision import Precision
from nonlin.graph.simplification import ARITHMETIC

# What an array library must supply beyond Python's operators. "const" makes a scalar of the compute type.
Library = Mapping[str, Callable[..., Any]]

_OPERATORS: Library = {**ARITHMETIC, "and": operator.and_, "or": operator.or_, "not": operator.invert}


def _exp_nonpositive(precision: Precision, x: Node, boost: int) -> Node:
    if not boost:
        return p.exp(x)
    root = p.exp(0.5 * x)  # e^x itself would lose its digits among the subnormals.
    return p.where(x < -precision.exp_limit, root * 2.0**boost * root, p.exp(x) * 2.0**boost)


def _decay(precision: Precision, x: Node, rate: float) -> Node:
    return p.where(x > (precision.exp_limit + 1) / -rate, 0, p.exp(rate * x))


DIALECT = Dialect(
    frozenset({"min", "max", "pow", "exp", "exp2", "expm1", "log", "log1p", "tanh"})
    | {"sin", "cos", "arctan", "remainder", "row_sorted", "row_cumsum"},
    {
        "flushed_exp": lambda precision, x: p.exp(x),
        "decay": _decay,
        "exp_nonpositive": _exp_nonpositive,
        "log1p_unit": lambda precision, x: p.log1p(x),
        "log2": lambda precision, x: p.log(x) / LN2,
        "tan": lambda precision, x: p.sin(x) / p.cos(x),
        "sin_squared": lambda precision, x: p.sin(x) * p.sin(x),
    },
)


def named_as_in_numpy(module: Any, **other_names: str) -> dict[str, Any]:
    """The elementwise part of a Library, from a module that has NumPy's names but for these."""
    same = ("sqrt", "copysign", "rint", "floor", "isnan", "where", "pow", "remainder")
    transcendental = ("exp", "exp2", "expm1", "log", "log1p", "tanh", "sin", "cos", "arctan")
    names = {op: op for op in same + transcendental} | {"min": "minimum", "max": "maximum"} | other_names
    return {op: getattr(module, name) for op, name in names.items()}


def forms_for_export(library: Library) -> Library:
    """Operations in terms of the library's others. Exporters refuse them, or use forms that cancel near 0."""
    where, exp, either = library["where"], library["exp"], library.get("or", operator.or_)

    def copysign(size: Any, sign: Any) -> Any:
        return where(either(sign < 0, 1 / sign < 0), -abs(size), abs(size))

    def expm1(x: Any) -> Any:
        return where(abs(x) < 1, library["tanh"](x / 2) * (exp(x) + 1), exp(x) - 1)

    def log1p(x: Any) -> Any:
        rounded = 1 + x
        return library["log"](rounded) + where(abs(x) < 1, (x - (rounded - 1)) / rounded, 0.0)

    return {"copysign": copysign, "expm1": expm1, "log1p": log1p, "exp2": lambda x: library["pow"](2.0, x)}


@functools.lru_cache(maxsize=1024)
def _schedule(
    roots: tuple[Node, ...], precision: Precision, dialect: Dialect
) -> tuple[list[Node], dict[Node, list[Node]]]:
    """The expanded outputs, and the nodes in order, each with those that are dead after it."""
    outputs = expand(roots, precision, dialect).outputs
    steps: dict[Node, list[Node]] = {node: [] for node in walk(outputs)}
    last_user = {arg: node for node in steps for arg in node.args if arg not in outputs}
    for arg, node in last_user.items():
        steps[node].append(arg)
    return outputs, steps


def evaluate(
    roots: Sequence[Node],
    leaves: Mapping[Node, Any],
    precision: Precision,
    library: Library,
    dialect: Dialect = DIALECT,
) -> list[Any]:
    """The value of each root. Row operations keep their axis, and a result may need broadcasting."""
    outputs, steps = _schedule(tuple(roots), precision, dialect)
    values = dict(leaves)
    for node, dead in steps.items():
        if node.op == "const":
            values[node] = library["const"](node.value)
        elif node.args:
            function = library.get(node.op) or _OPERATORS[node.op]
            values[node] = function(*[values[arg] for arg in node.args])
        for arg in dead:
            del values[arg]
    return [values[output] for output in outputs]
