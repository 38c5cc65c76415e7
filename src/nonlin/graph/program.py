"""A graph with a calling convention: what back ends run and adapters call."""

from dataclasses import dataclass, field

from nonlin.graph.caching import cached_property
from nonlin.graph.nodes import REDUCTIONS, Node, apply, walk

# Searches along a row. They go by comparisons alone, and GPU kernels lack them.
ROW_SCANS = frozenset({"row_first", "row_level"})


@dataclass(frozen=True, eq=False)
class Program:
    """Operands are the `inputs`, whose common float type the results have, then the `params`."""

    inputs: tuple[Node, ...]
    params: tuple[Node, ...]
    outputs: tuple[Node, ...]
    subject: Node  # The input that the function is applied to.
    rowwise: bool = False
    row_inputs: frozenset[Node] = frozenset()  # Inputs with one value for each row.
    # The outputs that are gradients, by position, each with the operand to whose shape it is summed.
    summed_to: dict[int, Node] = field(default_factory=dict)
    pullback: Node | None = None  # The subject's gradient, given the input "grad", if a formula has its own.
    guarded: bool = False  # Whether its results are made NaN wherever the subject is NaN.
    # For a built-in function's value, plain or gated: its name, by which an exporter finds its own operator.
    name: str | None = None

    @property
    def operands(self) -> tuple[Node, ...]:
        return self.inputs + self.params

    @cached_property
    def results(self) -> tuple[Node, ...]:
        """The outputs, made NaN wherever the subject is, even if the formula would swallow it."""
        if not self.guarded:
            return self.outputs
        return tuple(apply("nan_guard", output, self.subject) for output in self.outputs)

    @cached_property
    def ops(self) -> frozenset[str]:
        return frozenset(node.op for node in walk(self.outputs))

    @cached_property
    def parameter_gradients(self) -> tuple[bool, ...]:
        """For each output, whether it is one. It keeps the compute type: a sum soon outgrows float16."""
        return tuple(self.summed_to.get(i) in self.params for i in range(len(self.outputs)))

    @cached_property
    def reduced(self) -> tuple[bool, ...]:
        """For each output, whether it has one value for each row."""
        along_row = varying_along_row(walk(self.outputs), set(self.operands))
        gradient = len(self.inputs) > 1  # It has x's shape, even if it is the same all along a row.
        return tuple(self.rowwise and not gradient and output not in along_row for output in self.outputs)


def varying_along_row(nodes: list[Node], leaves: set[Node]) -> set[Node]:
    """Those of `nodes`, given arguments first, that `leaves` reach other than through a reduction."""
    varying = set(leaves)
    for node in nodes:
        if node.op not in REDUCTIONS and not varying.isdisjoint(node.args):
            varying.add(node)
    return varying
