"""A chain's forward and backward passes for a training loop, whose arrays stay the same from step to step.

Checking the arrays and allocating the results at each step would take a third of a small network's time.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nonlin.adapters.numpy.arguments import Array
from nonlin.adapters.numpy.launch import ArrayLaunchBuilder, aligned_empty, runnable
from nonlin.adapters.numpy.layers import LAYERS
from nonlin.backends import selection
from nonlin.backends.cpu.layers.planner import plan_layers
from nonlin.backends.cpu.layers.task import Goal, Task
from nonlin.backends.layouts import Layout
from nonlin.backends.planner import LAUNCHES, Launch, remember
from nonlin.graph.chain import Chain

Step: TypeAlias = Callable[[], object]


class Passes(NamedTuple):
    forward: list[Step]
    backward: list[Step]


class _Unchecked(NamedTuple):
    """The launch takes the operands, and then arrays with these layouts for its results."""

    launch: Launch
    results: list[Layout]


@selection.chooses_path
def bound_passes(
    chain: Chain, operands: list[Any], y: Array, grad: Array, gradients: Mapping[int, Array]
) -> Passes:
    """Steps that compute `y`, and steps that compute from `grad` the gradients for the operands at these
    positions.

    All arrays have one dtype, which is float32 or float64, and a parameter that has a gradient has at most
    one axis. A sparse x cannot be overwritten, so the caller replaces it in `operands`.
    """
    wanted, found = tuple(sorted(gradients)), LAYERS.layouts(chain, operands)
    if found and (forward := _unchecked(Task(chain, Goal.VALUE_AND_TAPE), *found)):
        value, tape = forward.results
        given = (*found[0], tape, Layout(grad.shape, grad.strides, value.dtype))
        if backward := _unchecked(Task(chain, Goal.GRADIENTS, wanted), given, value.dtype):
            kept = _empty(tape)
            return Passes(
                _steps(forward, operands, [y, kept]),
                _steps(backward, [*operands, kept, grad], [gradients[position] for position in wanted]),
            )
    waiting = []

    def forward_in_python() -> None:
        checked, y[...], kept = LAYERS.forward(chain, operands)
        waiting.append((checked, kept))

    def backward_in_python() -> None:
        for position, result in zip(
            wanted, LAYERS.gradients(chain, *waiting.pop(), grad, wanted), strict=True
        ):
            gradients[position][...] = result

    return Passes([forward_in_python], [backward_in_python])


def _unchecked(task: Task, layouts: tuple[Layout | None, ...], dtype: str) -> _Unchecked | None:
    if (known := LAUNCHES.get(key := (_Unchecked, task, layouts), ...)) is not ...:
        return known  # type: ignore[no-any-return]
    target = LAYERS.target_for(task.chain, layouts, dtype)
    if target is None or (plan := plan_layers(task, layouts, dtype, target, LAYERS.threads())) is None:
        return remember(key, None)
    return remember(key, _Unchecked(runnable(ArrayLaunchBuilder, plan, target, (), ()), plan.buffers))


def _empty(layout: Layout) -> Array:
    return aligned_empty(layout.shape, layout.dtype, strides=layout.strides)


def _steps(unchecked: _Unchecked, operands: Sequence[Any], outs: Sequence[Array]) -> list[Step]:
    """The launch, and a sum for each result that it gives as partial sums or in another order."""
    written, sums = [], list[Step]()
    for layout, out in zip(unchecked.results, outs, strict=True):
        if (layout.shape, layout.strides) == (out.shape, out.strides) or _is_one_run(layout, out):
            written.append(out)
        else:
            written.append(_empty(layout))
            axes = tuple(range(len(layout.shape) - out.ndim))
            sums.append(functools.partial(np.add.reduce, written[-1], axes, None, out))
    return [functools.partial(unchecked.launch, *operands, *written), *sums]


def _is_one_run(layout: Layout, out: Array) -> bool:
    """Whether both are a single row or column with no gaps, which has only one order."""
    return layout.shape == out.shape and out.flags.c_contiguous and out.flags.f_contiguous
