"""The graph of each NumPy reduction along a row. Each takes the options that change its meaning."""

import math
from collections.abc import Callable

from nonlin.graph import primitives as p
from nonlin.graph.nodes import Node
from nonlin.graph.tracing.refusals import FormulaError


def _mean(x: Node) -> Node:
    return p.row_sum(x) / p.row_length()


def _max(x: Node) -> Node:
    return p.nan_guard(p.row_max(x), p.row_nan(x))


def _var(x: Node, ddof: float = 0, correction: float = 0) -> Node:
    deviation, lost = x - _mean(x), ddof + correction
    freedom = p.maximum(p.row_length() - lost, 0) if lost else p.row_length()
    return p.row_sum(deviation * deviation) / freedom


def _std(x: Node, ddof: float = 0, correction: float = 0) -> Node:
    return p.sqrt(_var(x, ddof, correction))


def _norm(x: Node, ord: float | None = None) -> Node:
    if ord in (None, 2):
        return p.sqrt(p.row_sum(x * x))
    if ord in (1, math.inf):
        return p.row_sum(abs(x)) if ord == 1 else _max(abs(x))
    raise FormulaError(
        f"a norm's ord must be 1, 2 or np.inf, not {ord!r}: "
        "write np.sum(abs(x) ** p, axis=-1, keepdims=True) ** (1 / p)"
    )


REDUCTIONS: dict[str, Callable[..., Node]] = {
    "sum": p.row_sum,
    "mean": _mean,
    **dict.fromkeys(("max", "amax"), _max),
    **dict.fromkeys(("min", "amin"), lambda x: -_max(-x)),
    "var": _var,
    "std": _std,
    **dict.fromkeys(("norm", "vector_norm"), _norm),
}
