"""The kinds of node in a network graph. They are `Node`s, so equal ones are one object.

Most stand for a *batch*, an array of shape (..., units) with a row for each sample.
"""

import enum
import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from nonlin.graph.extent import Extent
from nonlin.graph.nodes import Node, apply, const
from nonlin.graph.primitives import row_sum
from nonlin.graph.program import Operand, Program, Result, Role

OPERAND, PRODUCT, APPLIED, OVER_ROWS = "operand", "product", "applied", "over rows"
JOINED, PIECE = "joined", "piece"


class Kind(enum.Enum):
    BATCH = enum.auto()
    NOISE = enum.auto()  # A batch of random numbers.
    WEIGHT = enum.auto()  # Of shape (outputs, inputs).
    BIAS = enum.auto()
    PARAMETER = enum.auto()  # Of an activation. It broadcasts against a batch.


class Name(NamedTuple):
    kind: Kind
    label: str
    layer: int


def operand(kind: Kind, label: str = "", layer: int = 0) -> Node:
    return apply(OPERAND, value=Name(kind, label, layer))


def kind_of(node: Node) -> Kind:
    """A sum over the rows is of the kind of the operand whose shape it has."""
    if node.op == OVER_ROWS:
        node = node.args[0]
    return node.value.kind if node.op == OPERAND else Kind.BATCH


def is_batch(node: Node) -> bool:
    return kind_of(node) in (Kind.BATCH, Kind.NOISE)


def product(batch: Node, weight: Node, bias: Node | None = None, *, backwards: bool = False) -> Node:
    """batch @ weight.T + bias, or batch @ weight if it goes `backwards` through a layer."""
    return apply(PRODUCT, batch, weight, *([] if bias is None else [bias]), value=backwards)


def applied(program: Program, *arguments: Node) -> tuple[Node, ...]:
    """A node for each of the program's results."""
    return tuple([apply(APPLIED, *arguments, value=(program, i)) for i in range(len(program.results))])


def over_rows(like: Node, terms: Iterable[Sequence[Node]]) -> Node:
    """A *total*: the sum of some terms over all rows. It has the shape of the operand `like`.

    For a weight, a term is a pair of batches (a, b), and stands for a.T @ b. Otherwise it is one batch.
    """
    return apply(OVER_ROWS, like, *itertools.chain(*terms))


def joined(batches: Sequence[Node]) -> Node:
    """Batches of one width, side by side."""
    return batches[0] if len(batches) == 1 else apply(JOINED, *batches)


def piece(batch: Node, index: int, count: int) -> Node:
    """Undoes `joined`."""
    return apply(PIECE, batch, value=(index, count))


def added(batches: Iterable[Node]) -> Node:
    return functools.reduce(lambda a, b: applied(ADD, a, b)[0], batches)


def multiplied(a: Node, b: Node) -> Node:
    return applied(MULTIPLY, a, b)[0]


def spread(vector: Node, like: Node) -> Node:
    """A batch that has the vector in each row."""
    return applied(SPREAD, like, vector)[0]


def zeros_like(batch: Node) -> Node:
    return applied(ZEROS, batch)[0]


_A, _B = (Operand(apply("input", value=name)) for name in "ab")
IDENTITY = Program((_A,), (Result(_A.leaf),))
ADD = Program((_A, _B), (Result(_A.leaf + _B.leaf),))
MULTIPLY = Program((_A, _B), (Result(_A.leaf * _B.leaf),))
SPREAD = Program((_A, _B._replace(role=Role.PARAMETER)), (Result(_B.leaf),), guarded=True)
ZEROS = Program((_A,), (Result(const(0.0)),), guarded=True)
TOTAL = Program((_A,), (Result(row_sum(_A.leaf), Extent.ROW),), rowwise=True, keepdims=False)

X = operand(Kind.BATCH, "x")
