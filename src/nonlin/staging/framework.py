"""The way from a call to a framework's operations: types, shapes, one differentiable step, and sums."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from numpy.lib.array_utils import normalize_axis_index

from nonlin.backends import portable
from nonlin.backends.cpu.signature import precision_of
from nonlin.graph.expansion import Dialect
from nonlin.graph.nodes import Node
from nonlin.graph.program import Program
from nonlin.shapes import checked_shapes
from nonlin.staging.computation import Computation
from nonlin.staging.shapes import shape_of


def refuse_out(out: Any) -> None:
    if out is not None:
        raise TypeError(
            "only NumPy arrays take out=: use the value that is returned, and pass parameters by keyword"
        )


class Framework(ABC):
    """A subclass supplies the operations. All that `stage` uses must be differentiable."""

    @abstractmethod
    def dtype_name(self, array: Any) -> str: ...

    @abstractmethod
    def cast(self, value: Any, dtype: str) -> Any: ...

    @abstractmethod
    def expand_dims(self, array: Any, axis: int) -> Any: ...

    @abstractmethod
    def squeeze(self, array: Any, axis: int) -> Any: ...

    @abstractmethod
    def spread(self, value: Any, like: Any, but: int | None = None) -> Any:
        """`value`, broadcast against `like` on every axis `but` one."""

    @abstractmethod
    def sum_to(self, value: Any, like: Any) -> Any:
        """`value`, summed over the axes along which `like` was broadcast."""

    @abstractmethod
    def library(self, x: Any, axis: int | None) -> portable.Library:
        """The operations on arrays of x's dtype, whose rows lie as x's do."""

    @abstractmethod
    def differentiable(self, computation: Computation, operands: Sequence[Any]) -> Sequence[Any]:
        """`compute`, with nonlin's slopes as its derivative."""

    def compute(self, computation: Computation, operands: Sequence[Any], dialect: Dialect) -> list[Any]:
        leaves = dict(zip(computation.leaves, operands, strict=True))
        x, axis = leaves[computation.subject], computation.axis
        precision = precision_of(self.dtype_name(x))
        values = portable.evaluate(computation.guarded, leaves, precision, self.library(x, axis), dialect)
        return [
            self.spread(value, x, axis if per_row else None)
            for value, per_row in zip(values, computation.per_row, strict=True)
        ]

    def stage(self, program: Program, operands: Sequence[Any], dtype: str, axis: int | None) -> list[Any]:
        """The program's results, of this dtype. An operand is an array or a Python float."""
        compute_type = precision_of(dtype).name
        given = {
            leaf: self._converted(leaf, value, compute_type)
            for leaf, value in zip(program.operands, operands, strict=True)
        }
        if axis is not None:
            axis = normalize_axis_index(axis, len(given[program.subject].shape))
        # TensorFlow may not know even a rank, and then checks shapes itself as it runs.
        if all(getattr(array.shape, "rank", 0) is not None for array in given.values()):
            checked_shapes(program, {leaf: shape_of(array) for leaf, array in given.items()}, axis)

        arrays = dict(given)
        for leaf in program.inputs:
            if leaf in program.row_inputs and axis is not None:
                rank = len(given[program.subject].shape)
                arrays[leaf] = self.expand_dims(given[leaf], max(axis - rank, -1 - len(given[leaf].shape)))
            elif leaf is not program.subject:
                arrays[program.subject] = self.spread(arrays[program.subject], given[leaf])
        fixed = [leaf for leaf, value in zip(given, operands, strict=True) if isinstance(value, float)]
        computation = Computation(program.outputs, program.operands, program.subject, axis, frozenset(fixed))
        results = list(self.differentiable(computation, list(arrays.values())))
        for index, reduced in enumerate(program.reduced):
            if reduced and axis is not None:
                results[index] = self.squeeze(results[index], axis)
            elif computation.per_row[index]:
                results[index] = self.spread(results[index], arrays[program.subject])
            if index in program.summed_to:
                results[index] = self.sum_to(results[index], given[program.summed_to[index]])
        return [self.cast(result, dtype) for result in results]

    def _converted(self, leaf: Node, value: Any, compute_type: str) -> Any:
        name = "float64" if isinstance(value, float) else self.dtype_name(value)
        if leaf.op == "mask":
            if name != "bool":
                raise TypeError(f"{leaf.value} must be a boolean mask, not of dtype {name}")
            return value
        if not name.startswith(("float", "bfloat", "int", "uint", "bool")):
            raise TypeError(f"{leaf.value} must be real (float, integer or boolean), not dtype {name}")
        return self.cast(value, compute_type)
