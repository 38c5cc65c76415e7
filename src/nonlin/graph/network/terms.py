"""The graph of a network's derivatives for its inputs."""

import collections
import itertools
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from nonlin.graph.network.adjoint import pullback
from nonlin.graph.network.graph import NetworkGraph
from nonlin.graph.network.nodes import PRODUCT, Kind, X, joined, operand, spread, zeros_like
from nonlin.graph.network.streams import LAPLACIAN, Pushforward, Slopes, Stream
from nonlin.graph.nodes import Node, walk

Term: TypeAlias = Stream | str


class TermsGraph(NamedTuple):
    """It takes the network's operands, some columns of the first weight, and rows of an identity matrix.

    A Jacobian or a Hessian is one batch, in which the streams stand side by side.
    """

    graph: NetworkGraph
    columns: dict[int, Node]  # By the input's number.
    is_reversed: bool  # Whether the Jacobian is by reverse mode, and so has a run of inputs for each output.


def graph_of_terms(
    network: NetworkGraph, terms: Sequence[Term], inputs: int, outputs: int, slopes: Slopes
) -> TermsGraph:
    (y,), every = network.results, range(inputs)
    columns = [operand(Kind.PARAMETER, f"column {index}") for index in every]
    forward, seeds = Pushforward(columns, slopes), list[Node]()

    def stream(*indices: int) -> Node:
        found = forward.of(y, tuple(sorted(indices)))
        return zeros_like(y) if found is None else found

    # Reverse mode takes a stream for each output. Forward mode takes one for each input that has none yet.
    named = {index for term in terms if not isinstance(term, str) for index in term}
    is_reversed = not {"hessian", "laplacian"} & {*terms} and (outputs < inputs - len(named) or not inputs)
    if is_reversed and "jacobian" in terms:
        seeds = [operand(Kind.PARAMETER, f"output {index}") for index in range(outputs)]

    def result(term: Term) -> Node:
        if term == "jacobian":
            rows = [pullback([(y, spread(seed, y))], [X])[X] for seed in seeds]
            return joined(rows or [stream(index) for index in every])
        if term == "hessian":
            return joined([stream(*pair) for pair in itertools.product(every, every)])
        return stream(*LAPLACIAN) if isinstance(term, str) else stream(*term)

    results = tuple(map(result, terms))
    needed = set(walk(results))
    used = {index: column for index, column in enumerate(columns) if column in needed}
    uses = collections.Counter(node.args[1] for node in needed if node.op == PRODUCT)
    operands = (*network.operands, *used.values(), *seeds)
    return TermsGraph(
        NetworkGraph(operands, results, streams=max(uses.values(), default=1)), used, is_reversed
    )
