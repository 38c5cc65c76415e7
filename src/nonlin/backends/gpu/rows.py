"""The kernel for graphs with reductions: each program takes ROWS rows, COLUMNS entries at a time."""

import math

from nonlin.backends import passes
from nonlin.backends.gpu.expressions import DIALECT, Names
from nonlin.backends.gpu.signature import Rows, Signature
from nonlin.backends.gpu.source import Kernel, Source
from nonlin.graph.expansion import expand
from nonlin.graph.nodes import Node, walk

_IDENTITIES = {"row_sum": 0.0, "row_max": -math.inf}


def generate(signature: Signature, rows: Rows) -> Source:
    return _RowKernel(signature, rows).source("ROWS", "COLUMNS")


class _RowKernel(Kernel):
    def __init__(self, signature: Signature, rows: Rows) -> None:
        super().__init__(signature)
        self.along = along = signature.rank - 1
        self.outputs = expand(signature.outputs, signature.precision, DIALECT).outputs
        steps = passes.plan_passes(self.outputs, rows.reduced, signature.leaves).sweeps

        names = self.numbers()
        if rows.pieces:
            self.line(f"pieces = (size{along} + COLUMNS - 1) // COLUMNS")
            self.line("piece = program % pieces")
            self.line("program = program // pieces")
        self.count(along)
        row = self.unravel("program * ROWS + tl.arange(0, ROWS)[:, None]", along)
        self.line(f"present = {row} < count")
        if rows.looped:
            for step in steps:
                self._loop(step, names)
        else:  # The tile stays in registers, so memory is read once.
            self._enter_tile("piece * COLUMNS + " if rows.pieces else "")
            self.load(self.outputs, names, "inside")
            for step in steps:
                names |= self._visit(step, names)

        for output in steps[-1].per_row_outputs:
            index = len(signature.leaves) + output
            address = self.address(index, along) + f" + piece * stride{index}_{along}" * rows.pieces
            self.store(output, self.evaluate([self.outputs[output]], names)[0], "present", address)

    def _enter_tile(self, start: str) -> None:
        column = self.indices[self.along] = self.assign(f"{start}tl.arange(0, COLUMNS)[None, :]", "column")
        self.line(f"inside = present & ({column} < size{self.along})")

    def load(self, roots: list[Node], names: Names, mask: str | None) -> None:
        for node in walk(roots, known=names):
            if node.op == "row_position":
                names[node] = self.assign(f"{self.indices[self.along]}.to({self.float})")
        super().load(roots, names, mask)

    def _visit(self, step: passes.Pass, names: Names) -> Names:
        """Write one tile of the pass's outputs, and reduce that tile."""
        self.load([*step.reductions, *(self.outputs[output] for output in step.outputs)], names, "inside")
        reduced = {}
        for node in step.reductions:
            (value,) = self.evaluate(node.args, names)
            terms = f"tl.where(inside, {value}, {self.constant(_IDENTITIES[node.op])})"
            reduced[node] = self.assign(f"tl.{node.op.removeprefix('row_')}({terms}, 1)[:, None]")
        for output in step.outputs:
            self.store(output, self.evaluate([self.outputs[output]], names)[0], "inside")
        return reduced

    def _loop(self, step: passes.Pass, names: Names) -> None:
        if not step.reductions and not step.outputs:
            return
        self.evaluate(step.known, names)

        def running(start: float, prefix: str) -> str:
            return self.assign(self.constant(start, "(ROWS, 1)"), prefix)

        totals = {node: running(_IDENTITIES[node.op], "total") for node in step.reductions}
        losses = {node: running(0.0, "lost") for node in step.reductions if node.op == "row_sum"}
        tile = self.assign("tl.full((), 0, tl.int64)", "tile")
        # The interpreter has no `for` with a bound that is known only at run time.
        with self.block(f"while {tile} * COLUMNS < size{self.along}"):
            self._enter_tile(f"{tile} * COLUMNS + ")
            for node, part in self._visit(step, dict(names)).items():
                if node in losses:
                    self._add(totals[node], losses[node], part)
                else:
                    self.line(f"{totals[node]} = tl.maximum({totals[node]}, {part})")
            self.line(f"{tile} += 1")
        names |= totals

    def _add(self, total: str, lost: str, part: str) -> None:
        """Kahan's sum, whose error ignores the length. An infinite total has no correction."""
        term = self.assign(f"{part} - {lost}")
        rounded = self.assign(f"{total} + {term}")
        finite = f"tl.abs({rounded}) < {self.constant(math.inf)}"
        self.line(f"{lost} = tl.where({finite}, ({rounded} - {total}) - {term}, {self.constant(0.0)})")
        self.line(f"{total} = {rounded}")
