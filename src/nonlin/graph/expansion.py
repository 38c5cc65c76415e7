"""Expands a graph until it holds only what a back end has, dropping the guards that ranges allow.

An approximation is written once, with all its guards, and marks the range that its argument
`usually` has. Expanding with `speculate` takes those marks as facts. That gives a shorter graph
and the checks under which it computes the same bits as the full one.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from nonlin.graph import primitives as p
from nonlin.graph.approximations import APPROXIMATIONS, Approximation
from nonlin.graph.compounds import compounds
from nonlin.graph.nodes import Node, apply, const, rewrite, walk
from nonlin.graph.precision import Precision
from nonlin.graph.ranges import Range, decide, passes_nan, range_of
from nonlin.graph.simplification import simplified

# What every back end has.
BASIC = frozenset(
    {"input", "mask", "param", "const", "add", "sub", "mul", "div", "neg", "abs", "sqrt", "copysign"}
    | {"rint", "floor", "lt", "le", "eq", "isnan", "and", "or", "not", "where", "row_sum", "row_max"}
    | {"row_position"}
)

_MODERATE = 2.0**30  # Products of a few such numbers are still finite.


@dataclass(frozen=True, eq=False)
class Dialect:
    """The operations that a back end has beyond the basic ones, and its own approximations."""

    native: frozenset[str]
    own: Mapping[str, Approximation] = field(default_factory=dict)


Checks: TypeAlias = dict[Node, tuple[float, float]]  # The range that each node must be in.


class Expanded(NamedTuple):
    outputs: list[Node]
    checks: Checks


def expand(
    roots: Sequence[Node], precision: Precision, dialect: Dialect, *, speculate: bool = False
) -> Expanded:
    # Fusing comes first and ignores ranges, so that both versions round in the same places.
    whole = rewrite(roots, lambda node: next((c for c in compounds(node) if c.op in dialect.own), node))
    fused = rewrite(rewrite(whole, _fuse_products), _fuse_sums)
    rare = [node.args[0] for node in walk(fused) if node.op == "rarely"] if speculate else []

    def settled(node: Node) -> Node:
        """Dropping a rare branch before it is expanded also drops the checks that it would need."""
        return simplified(node) if node.op != "rarely" else const(False) if speculate else node.args[0]

    checked = [p.usually(p.where(condition, 2, 1), 1, 1) for condition in rare]
    expander = _Expander(precision, dialect, speculate)
    expanded = expander.expand(rewrite([*checked, *fused], settled))
    return Expanded(expanded[len(checked) :], expander.checks)


def _fuse_products(node: Node) -> Node:
    node = simplified(node)
    if node.op in ("stop_gradient", "derived_as", "with_slope"):
        return node.args[0]
    if node.op not in ("mul", "times"):
        return node
    for factor, other in (node.args, node.args[::-1]):
        if other.op == "sigmoid" and factor.varies and factor.op != "sigmoid":
            return apply("scaled_sigmoid", factor, other.args[0], value=node.op)
    if node.op == "times":
        a, b = node.args
        return apply("absorbed", a, b) * apply("absorbed", b, a)
    return node


def _fuse_sums(node: Node) -> Node:
    match node.op, node.args:
        case "add", (c, product) if product.op == "mul":
            return p.fma(product.args[0], product.args[1], c)
        case "add", (product, c) if product.op == "mul":
            return p.fma(product.args[0], product.args[1], c)
    return node


class _Expander:
    def __init__(self, precision: Precision, dialect: Dialect, speculate: bool) -> None:
        self.precision = precision
        self.dialect = dialect
        self.speculate = speculate
        self.ranges: dict[Node, Range] = {}  # Has exactly the nodes that are finished.
        self.checks: Checks = {}

    def expand(self, roots: Sequence[Node]) -> list[Node]:
        return rewrite(roots, self._finish, known=self.ranges)

    def _finish(self, node: Node) -> Node:
        """Expand one node whose arguments are finished."""
        if node in self.ranges:
            return node
        ranges = [self.ranges[arg] for arg in node.args]
        reduced = self._reduce(node, ranges)
        if reduced is not node:
            return self.expand([reduced])[0]
        bounds = range_of(node, ranges, self.precision)
        if node.op in BASIC or node.op in self.dialect.native:
            self.ranges[node] = bounds
            return node
        approximation = self.dialect.own.get(node.op) or APPROXIMATIONS[node.op]
        fixed = () if node.value is None else (node.value,)
        (result,) = self.expand([approximation(self.precision, *node.args, *fixed)])
        self.ranges[result] = self.ranges[result].within(bounds)
        return result

    def _reduce(self, node: Node, ranges: list[Range]) -> Node:
        """What ranges and identities make of a node."""
        match node.op, node.args:
            case "const", _ if not node.is_condition:
                return const(self.precision.round(node.value))
            case "limit", _:
                return const(getattr(self.precision, node.value))
            case "usually", (x,):
                self._assume(x, *node.value)
                return x
            case "unless_finite", (x, guarded):  # `guarded` acts as x does wherever x is finite.
                if not ranges[0].finite:
                    self._assume(x, -_MODERATE, _MODERATE)
                return x if self.ranges[x].finite else guarded
            case "if_sure", (condition, quick, general):  # The two agree wherever the condition holds.
                return quick if condition.is_const(True) else general
            case "fused_add", (a, c):
                return p.fma(a.args[0], a.args[1], c) if a.op == "mul" else a + c
            case "nan_guard", (y, x):
                return y if passes_nan(y, x) else p.where(p.isnan(x), x, y)
        outcome = decide(node.op, ranges)
        return simplified(node) if outcome is None else const(outcome)

    def _assume(self, node: Node, low: float, high: float) -> None:
        known = self.ranges[node]
        narrowed = known.within(Range(low, high, False))
        if not self.speculate or narrowed == known or narrowed.low > narrowed.high:
            return
        if low == -high and node.op in ("neg", "abs"):
            self._assume(node.args[0], low, high)
        else:
            earlier_low, earlier_high = self.checks.get(node, (low, high))
            self.checks[node] = (max(low, earlier_low), min(high, earlier_high))
        self.ranges[node] = narrowed
        self._infer_finite(node)

    def _infer_finite(self, node: Node) -> None:
        """A finite sum or product has finite terms."""
        if node.op in ("add", "sub", "mul", "fma", "neg", "abs"):
            for arg in node.args:
                if not self.ranges[arg].finite:
                    largest = self.precision.max
                    self.ranges[arg] = self.ranges[arg].within(Range(-largest, largest, False))
                    self._infer_finite(arg)
