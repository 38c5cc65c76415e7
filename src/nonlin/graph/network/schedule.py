"""Puts a network graph's nodes in order, and fuses neighbouring elementwise ones into one program."""

import collections
import functools
import math
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from nonlin.graph.network.nodes import APPLIED, OPERAND, OVER_ROWS, PIECE, applied, is_batch
from nonlin.graph.nodes import Node, apply, substitute, walk
from nonlin.graph.program import Operand, Program, Result

_MOST_FUSED = 112  # Nodes in one program. A larger kernel would compile slowly, and run out of registers.
_MOST_READ = 48  # Arrays that one program reads, for the same reason.


class Operation(NamedTuple):
    """One call of a program, or one node of another kind."""

    op: str
    arguments: tuple[Node, ...]
    results: tuple[Node, ...]
    program: Program | None = None
    backwards: bool = False  # For a product.


def schedule(roots: Sequence[Node], given: Collection[Node]) -> list[Operation]:
    """The operations that compute the roots from the operands and from the nodes that are `given`."""
    nodes = [node for node in walk(roots, given) if node.op != OPERAND]
    readers = collections.defaultdict[Node, set[Node]](set)
    for node in nodes:
        for argument in node.args:
            readers[argument].add(node)
    stages, groups = _stages(nodes), collections.defaultdict[tuple[int, int], list[Node]](list)
    for node in nodes:
        # A stage starts with products and the like. Its elementwise nodes follow, and then its totals.
        turn = 2 if node.op == OVER_ROWS else 1 if _is_elementwise(node) else 0
        groups[stages[node], turn].append(node)

    operations = []
    for _, members in sorted(groups.items()):
        for group in _connected(members):
            first = group[0]
            if first.op != APPLIED:
                operations.append(Operation(first.op, first.args, (first,), backwards=first.value is True))
            elif {*group} <= {*(results := applied(first.value[0], *first.args))}:  # One call gives them all.
                operations.append(Operation(APPLIED, first.args, results, first.value[0]))
            else:
                shown = [node for node in group if node in roots or not readers[node].issubset(group)]
                operations.append(_fused(group, shown))
    return operations


def last_uses(operations: Sequence[Operation], roots: Collection[Node]) -> list[list[Node]]:
    """For each operation, the nodes that nothing needs after it."""
    last = {node: i for i, own in enumerate(operations) for node in (*own.arguments, *own.results)}
    found: list[list[Node]] = [[] for _ in operations]
    for node, index in last.items():
        if node not in roots:
            found[index].append(node)
    return found


def _is_elementwise(node: Node) -> bool:
    return node.op == APPLIED and not node.value[0].rowwise


def _stages(nodes: Sequence[Node]) -> dict[Node, int]:
    """A node's *stage* counts the nodes on the longest way to it that are not elementwise.

    A batch that is passed in counts from the stage that first needs it. So a backward pass computes an
    activation again just when it computes that activation's slope, and one kernel serves both.
    """

    def advance(node: Node) -> int:
        is_passed_in = node.op == PIECE and node.args[0].op == OPERAND
        return not (node.op == OVER_ROWS or _is_elementwise(node) or is_passed_in)

    def counted_from(starts: dict[Node, int]) -> dict[Node, int]:
        for node in nodes:
            starts[node] = max(starts.get(argument, 0) for argument in node.args) + advance(node)
        return starts

    earliest, needed = counted_from({}), dict[Node, float]()
    for node in reversed(nodes):
        if node.op != OVER_ROWS:
            stage = earliest[node] - advance(node) if earliest[node] else needed.get(node, math.inf)
            for argument in filter(is_batch, node.args):
                needed[argument] = min(needed.get(argument, math.inf), stage)
    return counted_from({n: int(stage) for n, stage in needed.items() if stage < math.inf})


def _connected(members: Sequence[Node]) -> Iterator[list[Node]]:
    """Groups of one stage's nodes that can be computed together, each in the order given."""
    parents: dict[object, object] = {}

    def root(key: object) -> object:
        way = [key]
        while (parent := parents.get(way[-1], way[-1])) != way[-1]:
            way.append(parent)
        parents.update(dict.fromkeys(way, way[-1]))
        return way[-1]

    for node in members:
        if _is_elementwise(node):  # Those that touch the same batch have the same width.
            for argument in filter(is_batch, node.args):
                parents[root(node)] = root(argument)
        elif node.op == APPLIED:
            parents[node] = node.value[0], node.args
    groups = collections.defaultdict[object, list[Node]](list)
    for node in members:
        groups[root(node)].append(node)
    for group in groups.values():
        read = {argument for node in group for argument in node.args}.difference(group)
        if len(group) == 1 or (len(group) <= _MOST_FUSED and len(read) <= _MOST_READ):
            yield group
        else:
            calls = collections.defaultdict[object, list[Node]](list)
            for node in group:
                calls[node.value[0], node.args].append(node)
            yield from calls.values()


def _fused(group: Sequence[Node], shown: Sequence[Node]) -> Operation:
    """One program for all the group. Only the nodes that are `shown` become results."""
    operands: dict[Node, Operand] = {}
    values: dict[Node, Node] = {}
    for node in group:
        program, index = node.value
        for own, argument in zip(program.operands, node.args, strict=True):
            if argument not in values:
                values[argument] = apply(own.leaf.op, value=f"argument {len(operands)}")
                operands[argument] = own._replace(leaf=values[argument])
        leaves = dict(zip(program.leaves, map(values.__getitem__, node.args), strict=True))
        values[node] = substitute(program.roots[index], leaves)
    fused = _program(tuple(operands.values()), tuple([Result(values[node]) for node in shown]))
    return Operation(APPLIED, tuple(operands), tuple(shown), fused)


_program = functools.lru_cache(maxsize=1024)(Program)  # Layers that are alike then share their launches.
