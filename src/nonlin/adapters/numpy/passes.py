"""A chain's forward and backward passes for a training loop, as steps on arrays that stay in place.

Checking arrays, choosing kernels and allocating results for each batch would take up to a third of the time.
So the passes are gone through once, and what they would run is recorded.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nonlin.adapters.layers.composition import Kept
from nonlin.adapters.numpy.arguments import Array, DType
from nonlin.adapters.numpy.launch import ArrayLaunchBuilder, address_of, aligned_empty, runnable
from nonlin.adapters.numpy.layers import LAYERS, ArrayLayers
from nonlin.adapters.numpy.steps import Step, bound_program
from nonlin.backends import selection
from nonlin.backends.cpu.layers.planner import plan_layers
from nonlin.backends.cpu.layers.rules import trains_as_one
from nonlin.backends.cpu.layers.task import Goal, Task
from nonlin.backends.layouts import Layout
from nonlin.backends.planner import LAUNCHES, Launch, remember
from nonlin.graph.chain import Chain, Layer
from nonlin.graph.program import Program


class Passes(NamedTuple):
    forward: list[Step]
    backward: list[Step]


@dataclass
class SparseBatch:
    """Stands for a sparse x, which cannot be overwritten. The caller sets `matrix` for each batch."""

    shape: tuple[int, int]
    dtype: DType
    matrix: Any = None


class _Transposed(NamedTuple):
    batch: SparseBatch
    shape: tuple[int, int]

    @property
    def matrix(self) -> Any:
        return self.batch.matrix.T


@selection.chooses_path
def bound_passes(
    chain: Chain, operands: Sequence[Any], y: Array, grad: Array, gradients: Mapping[int, Array]
) -> Passes:
    """Steps that compute `y`, and steps that compute from `grad` the gradients for these positions' operands.

    Nothing is checked. x has two axes, and one dtype with the weights: float32 or float64. The activations
    are elementwise, and a parameter that has a gradient has one axis at most.
    """
    recorder, wanted = _Recorder(y.dtype), tuple(sorted(gradients))
    outs, weights = [gradients[position] for position in wanted], sum(operands[i].size for i in chain.weights)
    if trains_as_one(weights, len(y)) and (
        results := recorder.launched(Task(chain, Goal.VALUE_AND_TAPE), operands, [y])
    ):
        forward = recorder.finished(results[:1], [y])
        if found := recorder.launched(
            Task(chain, Goal.GRADIENTS, wanted), (*operands, results[1], grad), outs
        ):
            return Passes(forward, recorder.finished(found, outs))
    kept: list[Any] = []
    forward = recorder.finished([recorder.layer_by_layer(chain, operands, kept)], [y])
    recorder.gradient_of = {id(operands[position]): gradients[position] for position in wanted}
    return Passes(
        forward, recorder.finished(recorder.gradients(chain, operands, Kept(kept), grad, wanted), outs)
    )


class _Recorder(ArrayLayers):
    """Each operation computes nothing. It adds a step, and returns the arrays that this step will fill."""

    def __init__(self, dtype: DType) -> None:
        self.dtype, self.steps = dtype, list[Step]()
        self.gradient_of: dict[int, Array] = {}  # By the id of a weight.
        self._values_of: dict[int, Array] = {}  # By the id of a layer's sums.
        self._next_outs: Sequence[Array] = ()

    def finished(self, results: Sequence[Array], outs: Sequence[Array]) -> list[Step]:
        """Hand over the steps so far. A result that is not in its place yet may be partial sums."""
        steps, self.steps = self.steps, []
        for result, out in zip(results, outs, strict=True):
            if address_of(result) != address_of(out):
                axes = tuple(range(result.ndim - out.ndim))
                steps.append(functools.partial(np.add.reduce, result, axes, None, out))
        return steps

    def launched(self, task: Task, operands: Sequence[Any], outs: Sequence[Array] = ()) -> Any:
        if not (found := self.layouts(task.chain, operands)) or not (planned := _unchecked(task, *found)):
            return None
        (launch, layouts), outs = planned, outs or self._next_outs
        results = [
            outs[i] if i < len(outs) and _has_layout(outs[i], own) else self._new(own.shape, own.strides)
            for i, own in enumerate(layouts)
        ]
        self.steps.append(functools.partial(launch, *operands, *results))
        return results

    def product(self, x: Any, weight: Any, bias: Any) -> Any:
        out = self._next_outs[0] if self._next_outs else self._new((x.shape[0], len(weight)))
        if isinstance(x, np.ndarray):
            self.steps.append(functools.partial(np.matmul, x, weight.T, out))
        else:
            self.steps.append(lambda: np.copyto(out, x.matrix @ weight.T))
        if bias is not None:
            self.steps.append(functools.partial(np.add, out, bias, out))
        return out

    def evaluate(self, program: Program, operands: Sequence[Any]) -> list[Any]:
        arrays = [np.asarray(operand, self.dtype) for operand in operands]
        outs = [self._new(arrays[0].shape)]
        if len(program.results) == 1:
            self.steps.append(bound_program(program, arrays, None, outs))
            return outs
        leaves = program.leaves
        outs += [
            self._new(arrays[leaves.index(r.gradient_of.leaf)].shape)
            for r in program.results[1:]
            if r.gradient_of
        ]

        def with_sums() -> None:
            for out, result in zip(outs, LAYERS.evaluate(program, arrays), strict=True):
                out[...] = result

        self.steps.append(with_sums)
        return outs

    def noise(self, like: Any, rng: Any) -> Any:
        out = self._new(like.shape)
        self.steps.append(functools.partial(rng.random, dtype=self.dtype, out=out))
        return out

    def total(self, array: Any) -> Any:
        """As a product with ones, which is several times as quick as NumPy's sum."""
        return self.linear(np.ones((1, len(array)), self.dtype), array.T)[0]

    def cast(self, array: Any, like: Any) -> Any:
        return array

    def transposed(self, matrix: Any) -> Any:
        return _Transposed(matrix, matrix.shape[::-1]) if isinstance(matrix, SparseBatch) else matrix.T

    def is_by_column(self, weight: Any) -> bool:
        return bool(weight.flags.f_contiguous)

    def one_layer(self, chain: Chain, operands: Sequence[Any], kept: list[Any] | None) -> Any:
        """The values have an array of their own anyway, so the backward pass need not compute them again."""
        before, values = len(kept or ()), super().one_layer(chain, operands, kept)
        if kept:
            self._values_of[id(kept[before])] = values
        return values

    def activated(self, layer: Layer, arguments: Sequence[Any]) -> Any:
        known = self._values_of.get(id(arguments[0]))
        return super().activated(layer, arguments) if known is None else known

    def weight_gradient(self, delta: Any, inputs: Any, weight: Any) -> Any:
        """The product goes straight to its place."""
        out = self.gradient_of[id(weight)]
        self._next_outs = [out.T if self.is_by_column(weight) else out]
        gradient, self._next_outs = super().weight_gradient(delta, inputs, weight), ()
        return gradient

    def _new(self, shape: Sequence[int], strides: Sequence[int] | None = None) -> Array:
        return aligned_empty(shape, self.dtype, strides=strides)


def _unchecked(
    task: Task, layouts: tuple[Layout | None, ...], dtype: str
) -> tuple[Launch, list[Layout]] | None:
    """A launch that takes the operands and then an array for each result, and the layouts of those."""
    if (known := LAUNCHES.get(key := (_unchecked, task, layouts), ...)) is not ...:
        return known  # type: ignore[no-any-return]
    target = LAYERS.target_for(task.chain, layouts, dtype)
    if target is None or (plan := plan_layers(task, layouts, dtype, target, LAYERS.threads())) is None:
        return remember(key, None)
    return remember(key, (runnable(ArrayLaunchBuilder, plan, target, (), ()), plan.buffers))


def _has_layout(array: Array, layout: Layout) -> bool:
    return array.shape == layout.shape and (
        array.strides == layout.strides or (array.flags.c_contiguous and array.flags.f_contiguous)
    )
