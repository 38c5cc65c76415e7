"""The loop of an elementwise kernel.

Blocks of several vectors run a graph with its guards left out. A block with an unusual value in
it, and the ends of a row, run the full graph one vector at a time. Both give the same bits.
"""

import functools
import itertools

from nonlin.backends.cpu.ir import Function, Value, Variable
from nonlin.backends.cpu.memory import Stream, open_streams
from nonlin.backends.cpu.signature import ITEM_BYTES, Layout, Signature
from nonlin.backends.cpu.targets import Target
from nonlin.backends.cpu.vectors import Values, Vectors, pairwise
from nonlin.graph.expansion import expand
from nonlin.graph.nodes import Node, walk

_WORTH_ALIGNING = 1024  # elements


def _operations(roots: list[Node]) -> int:
    """Roughly the loop's instructions. Negations are free, and a minimum or maximum is one."""
    nodes = [node for node in walk(roots) if node.varies]
    extremes = sum(
        n.op == "where" and n.args[0].op == "lt" and {*n.args[0].args} == {*n.args[1:]} for n in nodes
    )
    return sum(bool(node.args) and node.op != "neg" for node in nodes) - extremes


class ElementwiseKernel:
    def __init__(self, code: Function, signature: Signature, target: Target) -> None:
        self.code, self.signature = code, signature
        self.vectors = Vectors(code, target, signature.precision)
        self.guarded = expand(signature.outputs, signature.precision, target.dialect).outputs
        self.quick, self.checks = expand(
            signature.outputs, signature.precision, target.dialect, speculate=True
        )
        if _operations(self.guarded) <= _operations(self.quick) + 2 * len(self.checks):
            self.quick, self.checks = self.guarded, {}  # The guards cost no more than the checks would.
        self.copies = self._unrolling()

    def _unrolling(self) -> int:
        """Four vectors hide latency. A long graph has parallel work of its own, and compiles slowly."""
        if any(operand.layout is Layout.STRIDED for operand in self.signature.operands):
            return 1 if self.vectors.lanes > 8 else 2
        operations = _operations(self.quick)
        return 4 if operations <= 45 else 2 if operations <= 120 else 1

    def emit(self) -> None:
        code = self.code
        pointers, rows, columns, row_strides, column_strides = code.arguments
        streams = open_streams(self.vectors, self.signature, pointers, column_strides)
        with code.loop(0, rows) as row:
            self._row([s.moved(row * row_strides.word(i).load()) for i, s in enumerate(streams)], columns)

    def _row(self, streams: list[Stream], length: Value) -> None:
        code, lanes = self.code, self.vectors.lanes
        leaves = dict(zip(self.signature.leaves, streams, strict=False))
        outputs = streams[len(leaves) :]
        fixed = self._invariants(leaves)
        inputs = {leaf: stream for leaf, stream in leaves.items() if not stream.uniform}
        block = lanes * self.copies
        self.last_start = self._last_start([*inputs.values()], outputs, length)
        position, stop = code.variable(0), code.variable(self._until_aligned(outputs[0], length))
        with code.repeat(lambda: position.get() < length):
            with code.repeat(lambda: position.get() < stop.get(), turns=3):
                self._guarded_vector(position, stop.get(), inputs, outputs, dict(fixed))
            last_block = length - block
            with code.repeat(lambda: position.get() <= last_block, turns=500) as leave:
                self._quick_block(position, leave, inputs, outputs, dict(fixed))
            stop.set(code.smaller(position.get() + block, length))

    def _invariants(self, leaves: dict[Node, Stream]) -> Values:
        """Everything that is the same all along the row."""
        start = self.code.integer(0)
        values = {leaf: [stream.load(start)] for leaf, stream in leaves.items() if stream.uniform}
        for node in walk([*self.guarded, *self.quick, *self.checks]):
            if node not in leaves and all(arg in values for arg in node.args):
                self.vectors.evaluate([node], values)
        return values

    def _last_start(self, inputs: list[Stream], outputs: list[Stream], length: Value) -> Value:
        """Where a whole vector can end the row by computing some elements twice, or -1 if it cannot."""
        start = length - self.vectors.lanes
        for source, result in itertools.product(inputs, outputs):
            start = self.code.select(~source.pointer.equals(result.pointer), start, -1)
        return start

    def _until_aligned(self, output: Stream, length: Value) -> Value:
        """How many elements come before a vector of the output stops straddling cache lines."""
        if output.operand.layout is not Layout.DENSE:
            return self.code.integer(0)
        size = ITEM_BYTES[output.operand.dtype]
        gap = (output.pointer.cast("ptrtoint", "i64") * -1) & (self.vectors.lanes * size - 1)
        return self.code.select(length >= _WORTH_ALIGNING, gap // size, 0)

    def _guarded_vector(
        self,
        position: Variable,
        stop: Value,
        inputs: dict[Node, Stream],
        outputs: list[Stream],
        values: Values,
    ) -> None:
        code, start = self.code, position.get()
        advance, whole = code.smaller(stop - start, self.vectors.lanes), self.last_start >= 0
        index = code.select(whole, code.smaller(start, self.last_start), start)
        count = code.select(~whole, advance, self.vectors.lanes)
        values.update({leaf: [stream.load(index, count)] for leaf, stream in inputs.items()})
        self.vectors.evaluate(self.guarded, values)
        for stream, node in zip(outputs, self.guarded, strict=True):
            stream.store(index, values[node][0], count)
        position.set(start + advance)

    def _quick_block(
        self,
        position: Variable,
        leave: str,
        inputs: dict[Node, Stream],
        outputs: list[Stream],
        values: Values,
    ) -> None:
        indices = [position.get() + copy * self.vectors.lanes for copy in range(self.copies)]
        values.update({leaf: stream.load_all(indices) for leaf, stream in inputs.items()})
        if self.checks:
            self.vectors.evaluate(self.checks, values)
            self.code.jump_if(self._any_unusual(values), leave)
        self.vectors.evaluate(self.quick, values)
        for stream, node in zip(outputs, self.quick, strict=True):
            stream.store_all(indices, values[node])
        position.set(indices[0] + self.copies * self.vectors.lanes)

    def _any_unusual(self, values: Values) -> Value:
        """Compares bit patterns, which order as the floats do and put NaN above them all."""
        code, vectors, to_bits = self.code, self.vectors, self.signature.precision.to_bits
        outside = []
        for node, (low, high) in self.checks.items():
            if low < 0:
                low, patterns = 0, [vectors.bits(code.lanewise("fabs", value)) for value in values[node]]
            else:
                patterns = [vectors.bits(value) - to_bits(low) for value in values[node]]
            largest = pairwise(patterns, functools.partial(code.lanewise, "umax"))
            outside.append(code.compare("icmp ugt", largest, to_bits(high) - to_bits(low)))
        return vectors.any(pairwise(outside, Value.__or__))
