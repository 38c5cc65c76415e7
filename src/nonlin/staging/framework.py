"""The way from a call to a framework's operations: types, shapes, one differentiable step, and sums."""

import functools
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
from nonlin.staging.shapes import shape_of
from nonlin.staging.step import Step


def refuse_out(out: Any) -> None:
    if out is not None:
        raise TypeError(
            "only NumPy arrays take out=: use the value that is returned, and pass parameters by keyword"
        )


class Arrays(ABC):
    """Computes a step with the operations that a subclass supplies."""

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

    def whole(self, step: Step, operands: Sequence[Any]) -> Any:
        """An array of the compute type, with the operands' common shape."""
        return functools.reduce(self.spread, operands[1:], self.cast(operands[0], step.precision.name))

    def results(self, step: Step, values: Sequence[Any], x: Any) -> list[Any]:
        """The values, in the shapes and dtypes of the step's results."""
        return [
            self.cast(self.spread(value, x, step.axis if reduced else None), dtype)
            for value, reduced, dtype in zip(values, step.program.reduced, step.dtypes, strict=True)
        ]

    def compute(
        self, step: Step, operands: Sequence[Any], dialect: Dialect, roots: Sequence[Node] = ()
    ) -> list[Any]:
        """The step's results, by the framework's own operations. `roots` may be another form of its graph."""
        x = self.whole(step, operands)
        leaves = {
            leaf: array if leaf.is_condition else self.cast(array, step.precision.name)
            for leaf, array in zip(step.program.operands, operands, strict=True)
        }
        library = self.library(x, step.axis)
        values = portable.evaluate(roots or step.program.results, leaves, step.precision, library, dialect)
        return self.results(step, values, x)


class Framework(Arrays):
    """Stages a call. Every operation that `stage` uses must be differentiable."""

    @abstractmethod
    def differentiable(self, step: Step, operands: Sequence[Any]) -> Sequence[Any]:
        """The step's results, with nonlin's derivatives."""

    def gradients(
        self, step: Step, wanted: Sequence[bool], grads: Sequence[Any], operands: Sequence[Any], result: Any
    ) -> list[Any]:
        """Those of the `wanted` operands. `result` is the step's own if it `keeps_output`, or else None."""
        moving = [array for array, flag in zip(operands, wanted, strict=True) if flag]
        dtypes = [_unsummed_type(array, [*grads, *operands]) for array in moving]
        kept = operands if result is None else [result, *operands[1:]]
        found = self.differentiable(step.backward(wanted, dtypes, result is not None), [*grads, *kept])
        return [self.cast(self.sum_to(g, a), a.dtype.name) for g, a in zip(found, moving, strict=True)]

    def stage(self, program: Program, operands: Sequence[Any], dtype: str, axis: int | None) -> list[Any]:
        """The program's results, of this dtype. An operand is an array or a Python float."""
        given = {
            leaf: self._converted(leaf, value, dtype)
            for leaf, value in zip(program.operands, operands, strict=True)
        }
        arrays = dict(given)
        if axis is not None:
            rank = len(given[program.subject].shape)
            axis = normalize_axis_index(axis, rank) - rank
        # TensorFlow may not know even a rank, and then checks shapes itself as it runs.
        if all(getattr(array.shape, "rank", 0) is not None for array in given.values()):
            checked_shapes(program, {leaf: shape_of(array) for leaf, array in given.items()}, axis)
        for leaf in program.row_inputs:
            arrays[leaf] = self.expand_dims(given[leaf], max(axis or 0, -1 - len(given[leaf].shape)))

        summed = {index: given[leaf] for index, leaf in program.summed_to.items()}
        dtypes = tuple(
            _unsummed_type(summed[index], list(arrays.values())) if index in summed else dtype
            for index in range(len(program.outputs))
        )
        results = list(self.differentiable(Step(program, axis, dtypes), list(arrays.values())))
        for index, result in enumerate(results):
            if program.reduced[index]:
                results[index] = self.squeeze(result, axis or 0)
            elif index in summed:
                result = self.sum_to(result, summed[index])
                results[index] = result if program.parameter_gradients[index] else self.cast(result, dtype)
        return results

    def _converted(self, leaf: Node, value: Any, dtype: str) -> Any:
        """A mask, an input that has the results' dtype, or anything else in the compute type."""
        name = "float" if isinstance(value, float) else value.dtype.name
        if leaf.op == "mask":
            if name != "bool":
                raise TypeError(f"{leaf.value} must be a boolean mask, not of dtype {name}")
            return value
        if not name.startswith(("float", "bfloat", "int", "uint", "bool")):
            raise TypeError(f"{leaf.value} must be real (float, integer or boolean), not dtype {name}")
        return self.cast(value, dtype if leaf.op == "input" and name == dtype else precision_of(dtype).name)


def _unsummed_type(operand: Any, others: Sequence[Any]) -> str:
    """The dtype of an operand's gradient. If that is yet to be summed, it needs more than 16 bits."""
    whole = all(other.shape in (operand.shape, ()) for other in others)
    return str(operand.dtype.name if whole else precision_of(operand.dtype.name).name)
