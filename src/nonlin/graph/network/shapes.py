"""The one check of a network graph's shapes, which also finds how wide each batch is."""

from collections.abc import Sequence
from typing import Any

from nonlin.graph.extent import Extent
from nonlin.graph.network.graph import NetworkGraph
from nonlin.graph.network.nodes import JOINED, PIECE, PRODUCT, X, is_batch
from nonlin.graph.nodes import Node, walk


def widths(graph: NetworkGraph, shapes: Sequence[Sequence[Any]]) -> dict[Node, Any]:
    """The units of each batch, given the operands' shapes. A size that is not known yet passes the check."""
    given = {node: tuple(shape) for node, shape in zip(graph.operands, shapes, strict=False)}
    if not given[graph.operands[0]]:
        raise ValueError("x must have shape (..., inputs), but it is a single number")
    found = {node: shape[-1] for node, shape in given.items() if is_batch(node) and shape}
    found |= {node: given[node.args[1]][node.value] for node in graph.given}  # These are products.
    is_alone = len(graph.weights) == 1

    def name(weight: Node) -> str:
        return "the layer" if is_alone else f"layer {weight.value.layer}"

    for op, arguments, results, program, backwards in graph.operations:
        if program:
            for node, result in zip(results, program.results, strict=True):
                found[node] = 1 if result.extent == Extent.ROW else found[arguments[program.subject]]
        elif op == JOINED:
            found[results[0]] = found[arguments[0]] * len(arguments)
        elif op == PIECE:
            found[results[0]] = found[arguments[0]] // results[0].value[1]
        elif op == PRODUCT:
            (batch, weight, *bias), (node,) = arguments, results
            if len(shape := given[weight]) != 2:
                raise ValueError(
                    f"the weight of {name(weight)} must have shape (outputs, inputs), not {shape}"
                )
            found[node], inputs = shape[::-1] if backwards else shape
            if _differ(width := found[batch], inputs):
                before = [own.args[1] for own in walk([batch]) if own.op == PRODUCT]
                source = f"{name(before[-1])} gives" if before else "x has" if batch is X else "it is given"
                hint = "; a weight has shape (outputs, inputs), so try weight.T" * (width == found[node])
                raise ValueError(f"{name(weight)} takes {inputs} inputs, but {source} {width}{hint}")
            if bias and (len(own := given[bias[0]]) != 1 or _differ(own[0], shape[0])):
                raise ValueError(f"{name(weight)} has {shape[0]} outputs, but its bias has shape {own}")
    return found


def _differ(first: Any, second: Any) -> bool:
    return isinstance(first, int) and isinstance(second, int) and first != second
