"""The elementwise kernel: each program takes consecutive positions, whatever the shape.

With a mask, Triton would move single elements unless it were compiled for the size. So programs
take WIDE positions and no mask while they can, and the last few take NARROW ones.
"""

from nonlin.backends.gpu.expressions import DIALECT, Names
from nonlin.backends.gpu.signature import Signature
from nonlin.backends.gpu.source import Kernel, Source
from nonlin.graph.expansion import Expanded, expand
from nonlin.graph.nodes import Node, walk

_WORTH_A_VOTE = 24  # Operations saved on each element, for which threads may wait for one another.


def generate(signature: Signature) -> Source:
    kernel = Kernel(signature)
    guarded = expand(signature.outputs, signature.precision, DIALECT).outputs
    quick = expand(signature.outputs, signature.precision, DIALECT, speculate=True)
    saving = _operations(guarded) - _operations([*quick.outputs, *quick.checks]) - 2 * len(quick.checks)

    numbers = kernel.numbers()
    kernel.count(signature.rank)
    kernel.line("whole = count // WIDE")
    with kernel.block("if program < whole"):
        kernel.unravel("program * WIDE + tl.arange(0, WIDE)", signature.rank)
        names = dict(numbers)
        kernel.load(guarded, names, None)
        if saving >= _WORTH_A_VOTE and quick.checks:
            kernel.load([*quick.outputs, *quick.checks], names, None)
            with kernel.block(f"if {_all_usual(kernel, quick, names)}"):
                _write(kernel, quick.outputs, dict(names), None)
            with kernel.block("else"):
                _write(kernel, guarded, dict(names), None)
        else:
            _write(kernel, guarded, names, None)
    with kernel.block("else"):
        position = kernel.unravel(
            "whole * WIDE + (program - whole) * NARROW + tl.arange(0, NARROW)", signature.rank
        )
        names, mask = dict(numbers), kernel.assign(f"{position} < count", "inside")
        kernel.load(guarded, names, mask)
        _write(kernel, guarded, names, mask)
    return kernel.source("NARROW", "WIDE")


def _operations(roots: list[Node]) -> int:
    return sum(node.varies for node in walk(roots))


def _write(kernel: Kernel, outputs: list[Node], names: Names, mask: str | None) -> None:
    for index, value in enumerate(kernel.evaluate(outputs, names)):
        kernel.store(index, value, mask)


def _all_usual(kernel: Kernel, quick: Expanded, names: Names) -> str:
    """Whether the whole tile may take the short graph, which then gives the same bits."""
    usual = kernel.assign("tl.full((WIDE,), 1, tl.int1)")
    for node, bounds in quick.checks.items():
        (value,) = kernel.evaluate([node], names)
        low, high = (kernel.constant(kernel.precision.round(bound)) for bound in bounds)
        usual = kernel.assign(f"{usual} & ({value} >= {low}) & ({value} <= {high})")
    return f"tl.min({usual}.to(tl.int32), 0) == 1"
