"""The one node type, and the walks that every pass is made of."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any, TypeAlias

NodeOrNumber: TypeAlias = "Node | float"

CONDITIONS = frozenset({"lt", "le", "eq", "and", "or", "not", "isnan", "mask", "row_first", "rarely"})
REDUCTIONS = frozenset({"row_sum", "row_max", "row_sum_but_largest"})  # Only CPU kernels bring in the last.
# What depends on an entry's place, and so changes along a row even if its argument does not.
POSITIONAL = frozenset({"row_position", "row_rank", "row_first"})
ROW_SCANS = frozenset({"row_first", "row_level"})  # Searches along a row. GPU kernels lack them.


class Node:
    """An operation on other nodes. Nodes are interned, so equal expressions are one object.

    A node is a float of whatever precision the graph is later given, or a condition. The leaves
    are `input`, `mask` and `param` (whose `value` is a name) and `const`.
    """

    __slots__ = ("__weakref__", "args", "op", "value", "varies")

    def __init__(self, op: str, args: tuple[Node, ...], value: Any) -> None:
        self.op = op
        self.args = args
        self.value = value
        self.varies: bool = op in ("input", "mask") or any(arg.varies for arg in args)

    @property
    def is_condition(self) -> bool:
        if self.op == "as_written":
            return self.args[0].is_condition
        return self.op in CONDITIONS or (self.op == "const" and isinstance(self.value, bool))

    def is_const(self, value: float) -> bool:
        return self.op == "const" and bool(self.value == value)

    def with_args(self, args: Sequence[Node]) -> Node:
        return self if tuple(args) == self.args else apply(self.op, *args, value=self.value)

    def __repr__(self) -> str:
        return f"<{self.op} {self.value}>" if not self.args else f"<{self.op} of {len(self.args)}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return from_listing, (to_listing(self),)

    def __bool__(self) -> bool:
        raise TypeError("a graph node has no truth value")

    def __add__(self, other: NodeOrNumber) -> Node:
        return apply("add", self, other)

    def __radd__(self, other: float) -> Node:
        return apply("add", other, self)

    def __sub__(self, other: NodeOrNumber) -> Node:
        return apply("sub", self, other)

    def __rsub__(self, other: float) -> Node:
        return apply("sub", other, self)

    def __mul__(self, other: NodeOrNumber) -> Node:
        return apply("mul", self, other)

    def __rmul__(self, other: float) -> Node:
        return apply("mul", other, self)

    def __truediv__(self, other: NodeOrNumber) -> Node:
        return apply("div", self, other)

    def __rtruediv__(self, other: float) -> Node:
        return apply("div", other, self)

    def __neg__(self) -> Node:
        return apply("neg", self)

    def __abs__(self) -> Node:
        return apply("abs", self)

    def __lt__(self, other: NodeOrNumber) -> Node:
        return apply("lt", self, other)

    def __le__(self, other: NodeOrNumber) -> Node:
        return apply("le", self, other)

    def __gt__(self, other: NodeOrNumber) -> Node:
        return apply("lt", other, self)

    def __ge__(self, other: NodeOrNumber) -> Node:
        return apply("le", other, self)

    def __and__(self, other: Node) -> Node:
        return apply("and", self, other)

    def __or__(self, other: Node) -> Node:
        return apply("or", self, other)

    def __invert__(self) -> Node:
        return apply("not", self)


_interned: weakref.WeakValueDictionary[tuple[Any, ...], Node] = weakref.WeakValueDictionary()
_interning = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_interning.acquire, after_in_parent=_interning.release, after_in_child=_interning.release
    )


def apply(op: str, *args: NodeOrNumber, value: Any = None) -> Node:
    """The node for `op` on these arguments. `value` is what the operation fixes at compile time."""
    nodes = tuple([arg if isinstance(arg, Node) else const(float(arg)) for arg in args])
    # repr tells apart what == does not: 0.0 and -0.0, 1.0 and True. It also makes NaN equal itself.
    key = (op, nodes, repr(value) if op == "const" else value)
    with _interning:
        node = _interned.get(key)
        if node is None:
            node = _interned[key] = Node(op, nodes, value)
    return node


def const(value: float) -> Node:
    return apply("const", value=value)


def walk(roots: Iterable[Node], known: Container[Node] = ()) -> list[Node]:
    """Every node under `roots`, arguments first, stopping short of those already `known`."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, arguments_done = stack.pop()
        if arguments_done:
            order.append(node)
        elif node not in seen and node not in known:
            seen.add(node)
            stack.append((node, True))
            stack.extend([(arg, False) for arg in reversed(node.args)])
    return order


def rewrite(roots: Sequence[Node], rule: Callable[[Node], Node], known: Container[Node] = ()) -> list[Node]:
    """Rebuild a graph from the leaves up, passing each node, with its new arguments, through `rule`."""
    rebuilt: dict[Node, Node] = {}
    for node in walk(roots, known):
        rebuilt[node] = rule(node.with_args([rebuilt.get(arg, arg) for arg in node.args]))
    return [rebuilt.get(root, root) for root in roots]


def substitute(root: Node, replacements: dict[Node, Node]) -> Node:
    """The graph with some leaves replaced, all at once."""
    return rewrite([root], lambda node: node if node.args else replacements.get(node, node))[0]


Listing: TypeAlias = tuple[tuple[str, tuple[int, ...], Any], ...]


# Stored pickles and fingerprints have these names for two of the operations.
_STORED_AS = {"stop_gradient": "held", "divide_no_nan": "over"}
_READ_AS = {stored: op for op, stored in _STORED_AS.items()}


def to_listing(root: Node) -> Listing:
    """The graph as plain data, for pickles and fingerprints."""
    position = {node: index for index, node in enumerate(walk([root]))}
    return tuple(
        (_STORED_AS.get(node.op, node.op), tuple(position[arg] for arg in node.args), node.value)
        for node in position
    )


def from_listing(listing: Listing) -> Node:
    nodes: list[Node] = []
    for op, args, value in listing:
        nodes.append(apply(_READ_AS.get(op, op), *(nodes[index] for index in args), value=value))
    return nodes[-1]
