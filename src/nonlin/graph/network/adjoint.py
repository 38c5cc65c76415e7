"""Reverse mode for network graphs. What it gives is a network graph too."""

import collections
import functools
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from nonlin.graph import adjoint
from nonlin.graph.network.graph import NetworkGraph
from nonlin.graph.network.nodes import (
    ADD,
    APPLIED,
    JOINED,
    MULTIPLY,
    OPERAND,
    PRODUCT,
    SPREAD,
    ZEROS,
    Kind,
    added,
    applied,
    is_batch,
    multiplied,
    operand,
    over_rows,
    piece,
    product,
)
from nonlin.graph.nodes import Node, walk
from nonlin.graph.program import Program, Result


def pullback(grads: Iterable[tuple[Node, Node]], wanted: Sequence[Node]) -> dict[Node, Node]:
    """From pairs of a batch and its gradient, the gradients of the `wanted` operands that they depend on."""
    terms = collections.defaultdict[Node, list[tuple[Node, ...]]](list)
    for node, grad in grads:
        terms[node].append((grad,))
    nodes, varying = walk(terms), set(wanted)
    for node in nodes:
        if not varying.isdisjoint(node.args):
            varying.add(node)

    for node in reversed(nodes):
        if node.op == OPERAND or node not in varying or node not in terms:
            continue
        grad = added(term for (term,) in terms[node])
        for argument, term in _terms(node, grad, varying):
            terms[argument].append(term)
    return {
        node: added(term for (term,) in terms[node]) if is_batch(node) else over_rows(node, terms[node])
        for node in wanted
        if node in terms
    }


def _terms(node: Node, grad: Node, varying: set[Node]) -> list[tuple[Node, tuple[Node, ...]]]:
    """What a node adds to the gradient of each of its arguments that varies."""
    positions = tuple([i for i, argument in enumerate(node.args) if argument in varying])
    if node.op == JOINED:
        return [(node.args[i], (piece(grad, i, len(node.args)),)) for i in positions]
    if node.op == APPLIED:
        program, index = node.value
        # These rules read only the batches that they must, so the others need not be computed again.
        if program in (ADD, SPREAD, ZEROS):
            # SPREAD and ZEROS take only the shape of their first argument.
            return [(node.args[i], (grad,)) for i in positions if program is ADD or i > 0]
        if program is MULTIPLY:
            return [(node.args[i], (multiplied(grad, node.args[1 - i]),)) for i in positions]
        found = applied(_pullback_of(program, index, positions), grad, *node.args)
        return [(node.args[i], (term,)) for i, term in zip(positions, found, strict=True)]
    # A product has a term for its batch, its weight and any bias.
    batch, weight, backwards = node.args[0], node.args[1], node.value
    for_weight = (batch, grad) if backwards else (grad, batch)
    terms: list[tuple[Node, ...]] = [(product(grad, weight, backwards=not backwards),), for_weight, (grad,)]
    return [(node.args[i], terms[i]) for i in positions]


@functools.lru_cache(maxsize=1024)
def _pullback_of(program: Program, index: int, positions: tuple[int, ...]) -> Program:
    """For one result. A parameter's gradient is left as a batch, for the network graph to add up."""
    if len(program.results) > 1:
        program = replace(program, results=(program.results[index],))
    backward = adjoint.pullback(program, positions)
    return replace(backward, results=tuple([Result(result.node) for result in backward.results]))


class Passes(NamedTuple):
    """The backward pass takes a gradient for each result, some of the operands, and what was kept."""

    forward: NetworkGraph
    backward: NetworkGraph
    passed_on: tuple[int, ...]  # The positions of the operands that it takes.
    wanted: tuple[Node, ...]  # The operands whose gradients it gives.

    def for_backward(self, operands: Sequence[Any], kept: Sequence[Any], grads: Sequence[Any]) -> list[Any]:
        return [*grads, *[operands[position] for position in self.passed_on], *kept]


@functools.lru_cache(maxsize=1024)
def passes(graph: NetworkGraph, wanted: tuple[Node, ...], used: tuple[bool, ...] | None = None) -> Passes:
    """Only products are kept. The rest takes less time to compute again than to read from memory.

    `used` says which results have gradients, if not all do. The forward pass is the same whichever they are.
    """
    pairs = [(node, operand(Kind.BATCH, f"gradient {i}")) for i, node in enumerate(graph.results)]
    pairs = pairs if used is None else list(itertools.compress(pairs, used))
    gradients = pullback(pairs, wanted)
    results = tuple(gradients.values())
    products = [node for node in walk(graph.results) if node.op == PRODUCT]
    read = {argument for node in walk(results, set(products)) for argument in node.args}
    if used is None:
        kept = tuple([node for node in products if node in read])
        forward = replace(graph, keeps=kept, layer=None) if kept else graph
    else:
        forward = passes(graph, wanted).forward
    passed_on = tuple([i for i, node in enumerate(graph.operands) if node in read or not is_batch(node)])
    operands = (*(grad for _, grad in pairs), *(graph.operands[i] for i in passed_on))
    backward = NetworkGraph(operands, results, given=forward.keeps, streams=graph.streams)
    return Passes(forward, backward, passed_on, tuple(gradients))
