"""The loops of an elementwise kernel.

Blocks of several vectors run a graph with its guards left out. After a block with an unusual value
in it, and at the ends of a row, the full graph runs a vector or two at a time. Both give the same bits.
"""

import functools
import itertools

from nonlin.backends.cpu.ir import Function, Value, Variable
from nonlin.backends.cpu.memory import Stream, open_streams
from nonlin.backends.cpu.signature import FEW_COLUMNS, Signature
from nonlin.backends.cpu.targets import Target
from nonlin.backends.cpu.vectors import Values, Vectors, pairwise
from nonlin.backends.layouts import ITEM_BYTES
from nonlin.backends.work import Access
from nonlin.graph.expansion import Checks, expand
from nonlin.graph.nodes import Node, walk
from nonlin.graph.precision import Precision

_WORTH_ALIGNING = 1024  # elements
_WARY_FOR = 128  # Elements. Unusual values come in crowds, and a failed check is a mispredicted branch.


def _operations(roots: list[Node]) -> int:
    """Roughly the loop's instructions. Negations are free, and a minimum or maximum is one."""
    nodes = [node for node in walk(roots) if node.varies]
    extremes = sum(
        n.op == "where" and n.args[0].op == "lt" and {*n.args[0].args} == {*n.args[1:]} for n in nodes
    )
    return sum(bool(node.args) and node.op != "neg" for node in nodes) - extremes


@functools.lru_cache(maxsize=256)
def short_lengths(outputs: tuple[Node, ...], precision: Precision, target: Target) -> range:
    """The lengths at which `ShortRows` is quicker. A long graph gains more from filling a block."""
    lanes, operations = (
        target.vector_bits // precision.bits,
        _operations(expand(outputs, precision, target.dialect).outputs),
    )
    return range(lanes, FEW_COLUMNS if operations <= 12 else 4 * lanes if operations <= 60 else 2 * lanes)


class ElementwiseKernel:
    """What the loops for long and for short rows have in common."""

    def __init__(self, code: Function, signature: Signature, target: Target) -> None:
        self.code, self.signature = code, signature
        self.vectors = Vectors(code, target, signature.precision)
        self.guarded = self.outputs = expand(signature.outputs, signature.precision, target.dialect).outputs

    def emit(self) -> None:
        code = self.code
        pointers, rows, columns, row_strides, column_strides = code.arguments
        first = open_streams(self.vectors, self.signature, pointers, column_strides)
        strides = [row_strides.word(i).load() for i in range(len(first))]
        with code.loop(0, rows) as row:
            streams = [stream.moved(row * stride) for stream, stride in zip(first, strides, strict=True)]
            leaves = dict(zip(self.signature.leaves, streams, strict=False))
            inputs = {leaf: stream for leaf, stream in leaves.items() if not stream.uniform}
            self.row(inputs, streams[len(leaves) :], self._invariants(leaves), columns)

    def row(self, inputs: dict[Node, Stream], outputs: list[Stream], fixed: Values, length: Value) -> None:
        raise NotImplementedError

    def roots(self) -> list[Node]:
        return self.guarded

    def _invariants(self, leaves: dict[Node, Stream]) -> Values:
        """Everything that is the same all along the row."""
        start = self.code.integer(0)
        values = {leaf: [stream.load(start)] for leaf, stream in leaves.items() if stream.uniform}
        for node in walk(self.roots()):
            if node not in leaves and all(arg in values for arg in node.args):
                self.vectors.evaluate([node], values)
        return values

    def write(self, outputs: list[Stream], places: list[tuple[Value, Value | None]], values: Values) -> None:
        """Evaluate the guarded graph and store it, at each (index, active lanes)."""
        self.vectors.evaluate(self.guarded, values)
        for stream, node in zip(outputs, self.guarded, strict=True):
            for (index, count), value in zip(places, itertools.cycle(values[node])):
                stream.store(index, value, count)


class ShortRows(ElementwiseKernel):
    """For many rows of a few vectors each, and at least one, where a row's set-up is what counts."""

    def row(self, inputs: dict[Node, Stream], outputs: list[Stream], fixed: Values, length: Value) -> None:
        def read(index: Value) -> Values:
            return fixed | {leaf: [stream.load(index)] for leaf, stream in inputs.items()}

        # The last vector overlaps the one before. Reading it first makes that right in place too.
        end = length - self.vectors.lanes
        last = read(end)
        with self.code.loop(0, end, self.vectors.lanes) as index:
            self.write(outputs, [(index, None)], read(index))
        self.write(outputs, [(end, None)], last)


class LongRows(ElementwiseKernel):
    """For any length, and quickest for long ones."""

    def __init__(self, code: Function, signature: Signature, target: Target) -> None:
        super().__init__(code, signature, target)
        quick, checks = expand(signature.outputs, signature.precision, target.dialect, speculate=True)
        self.checks: Checks = {}
        if _operations(self.guarded) > _operations(quick) + 2 * sum(node.varies for node in checks):
            self.outputs, self.checks = quick, checks  # The checks cost less than the guards.
        self.copies = self._unrolling()

    def roots(self) -> list[Node]:
        return [*self.guarded, *self.outputs, *self.checks]

    def _unrolling(self) -> int:
        """Four vectors hide latency. A long graph has parallel work of its own, and compiles slowly."""
        if any(argument.access is Access.STRIDED for argument in self.signature.arguments):
            return 1 if self.vectors.lanes > 8 else 2
        operations = _operations(self.outputs)
        return 4 if operations <= 45 else 2 if operations <= 120 else 1

    def row(self, inputs: dict[Node, Stream], outputs: list[Stream], fixed: Values, length: Value) -> None:
        code, block = self.code, self.vectors.lanes * self.copies
        self.last_start = self._last_start([*inputs.values()], outputs, length)
        last_block = length - block
        if steady := {node: bounds for node, bounds in self.checks.items() if node in fixed}:
            last_block = code.select(~self._any_unusual(steady, fixed), last_block, -1)
        checks = {node: bounds for node, bounds in self.checks.items() if node not in steady}
        position, stop = code.variable(0), code.variable(self._until_aligned(outputs[0], length))
        with code.repeat(lambda: position.get() < length):
            with code.repeat(lambda: position.get() < stop.get(), turns=3):
                self._guarded_step(position, stop.get(), inputs, outputs, dict(fixed))
            with code.repeat(lambda: position.get() <= last_block, turns=500) as leave:
                self._quick_block(position, checks, leave, inputs, outputs, dict(fixed))
            stop.set(code.smaller(position.get() + _WARY_FOR, length))

    def _last_start(self, inputs: list[Stream], outputs: list[Stream], length: Value) -> Value:
        """Where a whole vector can end the row by computing some elements twice, or -1 if it cannot."""
        start = length - self.vectors.lanes
        for source, result in itertools.product(inputs, outputs):
            start = self.code.select(~source.pointer.equals(result.pointer), start, -1)
        return start

    def _until_aligned(self, output: Stream, length: Value) -> Value:
        """How many elements come before a vector of the output stops straddling cache lines."""
        if output.argument.access is not Access.DENSE:
            return self.code.integer(0)
        size = ITEM_BYTES[output.argument.dtype]
        gap = (output.pointer.cast("ptrtoint", "i64") * -1) & (self.vectors.lanes * size - 1)
        return self.code.select(length >= _WORTH_ALIGNING, gap // size, 0)

    def _guarded_step(
        self,
        position: Variable,
        stop: Value,
        inputs: dict[Node, Stream],
        outputs: list[Stream],
        values: Values,
    ) -> None:
        """Two vectors hide some latency, for graphs that can be here for long. They may be the same one."""
        code, lanes, whole = self.code, self.vectors.lanes, self.last_start >= 0
        starts = [position.get()]
        if self.checks and self.copies > 2:
            starts.append(code.select(starts[0] + lanes < stop, starts[0] + lanes, starts[0]))
        places: list[tuple[Value, Value | None]] = [
            (
                code.select(whole, code.smaller(start, self.last_start), start),
                code.select(~whole, code.smaller(stop - start, lanes), lanes),
            )
            for start in starts
        ]
        values.update({leaf: [stream.load(*place) for place in places] for leaf, stream in inputs.items()})
        self.write(outputs, places, values)
        position.set(code.smaller(starts[-1] + lanes, stop))

    def _quick_block(
        self,
        position: Variable,
        checks: Checks,
        leave: str,
        inputs: dict[Node, Stream],
        outputs: list[Stream],
        values: Values,
    ) -> None:
        indices = [position.get() + copy * self.vectors.lanes for copy in range(self.copies)]
        values.update({leaf: stream.load_all(indices) for leaf, stream in inputs.items()})
        if checks:
            self.vectors.evaluate(checks, values)
            self.code.jump_if(self._any_unusual(checks, values), leave)
        self.vectors.evaluate(self.outputs, values)
        for stream, node in zip(outputs, self.outputs, strict=True):
            stream.store_all(indices, values[node])
        position.set(indices[0] + self.copies * self.vectors.lanes)

    def _any_unusual(self, checks: Checks, values: Values) -> Value:
        """Compares bit patterns, which order as the floats do and put NaN above them all."""
        code, vectors, to_bits = self.code, self.vectors, self.signature.precision.to_bits
        outside = []
        for node, (low, high) in checks.items():
            if low < 0:
                low, patterns = 0, [vectors.bits(code.lanewise("fabs", value)) for value in values[node]]
            else:
                patterns = [vectors.bits(value) - to_bits(low) for value in values[node]]
            largest = pairwise(patterns, functools.partial(code.lanewise, "umax"))
            outside.append(code.compare("icmp ugt", largest, to_bits(high) - to_bits(low)))
        return vectors.any(pairwise(outside, Value.__or__))
