"""The way from a call to a framework's operations: types, shapes, one differentiable step, and sums."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from nonlin.adapters.axes import Axes, Reshaping, along_several_axes, with_row_axis
from nonlin.adapters.staging.shapes import shape_of
from nonlin.adapters.staging.step import Step
from nonlin.backends import portable
from nonlin.backends.layouts import precision_of
from nonlin.backends.shapes import checked_shapes, from_front
from nonlin.graph.expansion import Dialect
from nonlin.graph.extent import Extent
from nonlin.graph.nodes import Node
from nonlin.graph.program import Operand, Program, Role


def refuse_out(out: Any) -> None:
    if out is not None:
        raise TypeError(
            "only NumPy and PyTorch take out=: use the value that is returned, and pass parameters by keyword"
        )


class Arrays(ABC):
    """Computes a step with the operations that a subclass supplies."""

    @abstractmethod
    def cast(self, value: Any, dtype: str) -> Any: ...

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
            self.cast(self.spread(value, x, step.axis if result.extent == Extent.ROW else None), dtype)
            for value, result, dtype in zip(values, step.program.results, step.dtypes, strict=True)
        ]

    def compute(
        self, step: Step, operands: Sequence[Any], dialect: Dialect, roots: Sequence[Node] = ()
    ) -> list[Any]:
        """The step's results, by the framework's own operations. `roots` may be another form of its graph."""
        x = self.whole(step, operands)
        leaves = {
            leaf: array if leaf.is_condition else self.cast(array, step.precision.name)
            for leaf, array in zip(step.program.leaves, operands, strict=True)
        }
        library = self.library(x, step.axis)
        values = portable.evaluate(roots or step.program.roots, leaves, step.precision, library, dialect)
        return self.results(step, values, x)


class Framework(Arrays):
    """Stages a call. Every operation that `stage` uses must be differentiable."""

    reshaping: Reshaping

    @abstractmethod
    def differentiable(self, step: Step, operands: Sequence[Any]) -> Sequence[Any]:
        """The step's results, with nonlin's derivatives."""

    def gradients(
        self, step: Step, wanted: Sequence[int], grads: Sequence[Any], operands: Sequence[Any], result: Any
    ) -> list[Any]:
        """Those of the operands at the `wanted` positions. `result` is the step's if it `keeps_output`."""
        arrays = [operands[position] for position in wanted]
        dtypes = [_unsummed_type(array, [*grads, *operands]) for array in arrays]
        kept = operands if result is None else [result, *operands[1:]]
        found = self.differentiable(step.backward(wanted, dtypes, result is not None), [*grads, *kept])
        return [self.cast(self.sum_to(g, a), a.dtype.name) for g, a in zip(found, arrays, strict=True)]

    def stage(self, program: Program, operands: Sequence[Any], dtype: str, axis: Axes | None) -> list[Any]:
        """The program's results, of this dtype. An operand is an array or a Python float."""
        arrays = [self._converted(*pair, dtype) for pair in zip(program.operands, operands, strict=True)]
        run = functools.partial(self._staged, dtype)
        if not isinstance(axis, int | None):
            return along_several_axes(self.reshaping, run, program, arrays, axis)
        return run(program, arrays, axis)

    def _staged(self, dtype: str, program: Program, arrays: Sequence[Any], axis: int | None) -> list[Any]:
        if axis is not None:
            rank = len(arrays[program.subject].shape)
            axis = from_front(axis, rank) - rank
        # TensorFlow may not know even a rank, and then checks shapes itself as it runs.
        if all(getattr(array.shape, "rank", 0) is not None for array in arrays):
            checked_shapes(program, [*map(shape_of, arrays)], axis)
        if axis is not None and not program.keepdims:
            return with_row_axis(
                self.reshaping, functools.partial(self._staged, dtype), program, arrays, axis
            )
        owners = [r.gradient_of and arrays[program.operands.index(r.gradient_of)] for r in program.results]
        dtypes = tuple(dtype if owner is None else _unsummed_type(owner, arrays) for owner in owners)
        results = list(self.differentiable(Step(program, axis, dtypes), arrays))
        for index, owner in enumerate(owners):
            if owner is not None:
                total = self.sum_to(results[index], owner)
                results[index] = (
                    total if program.results[index].is_parameter_gradient else self.cast(total, dtype)
                )
        return results

    def _converted(self, operand: Operand, value: Any, dtype: str) -> Any:
        """A mask, an input that has the results' dtype, or anything else in the compute type."""
        name = "float" if isinstance(value, float) else value.dtype.name
        if operand.role is Role.MASK:
            if name != "bool":
                raise TypeError(f"{operand.name} must be a boolean mask, not of dtype {name}")
            return value
        if operand.role is Role.LABEL and "int" not in name:
            raise TypeError(f"{operand.name} must be integers, not of dtype {name}")
        if not name.startswith(("float", "bfloat", "int", "uint", "bool")):
            raise TypeError(f"{operand.name} must be real (float, integer or boolean), not dtype {name}")
        return self.cast(
            value, dtype if operand.role is Role.INPUT and name == dtype else precision_of(dtype).name
        )


def _unsummed_type(operand: Any, others: Sequence[Any]) -> str:
    """The dtype of an operand's gradient. If that is yet to be summed, it needs more than 16 bits."""
    whole = all(other.shape in (operand.shape, ()) for other in others)
    return str(operand.dtype.name if whole else precision_of(operand.dtype.name).name)
