"""A step as a call for the planner, on arrays that a framework holds."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from nonlin.adapters.staging.step import Step
from nonlin.backends import selection
from nonlin.backends.cpu.targets import Target
from nonlin.backends.layouts import ITEM_BYTES, Layout, dense_strides
from nonlin.backends.planner import Call
from nonlin.graph.extent import Extent


def target_for(step: Step, dtypes: Iterable[str]) -> Target | None:
    """What to compile the step for, or None if no kernel can run it on operands of these dtypes."""
    return selection.cpu_target() if ITEM_BYTES.keys() >= {*dtypes, *step.dtypes} else None


def call_of(step: Step, operands: Sequence[Layout]) -> Call:
    """Its outs are dense. No result is summed, and a batch may have left x smaller than another operand."""
    program, shape = step.program, np.broadcast_shapes(*(operand.shape for operand in operands))
    operands, x = list(operands), operands[program.subject]
    operands[program.subject] = Layout(shape, x.broadcast_strides(len(shape)), x.dtype)
    per_row = tuple(1 if axis - len(shape) == step.axis else size for axis, size in enumerate(shape))
    shapes = [per_row if result.extent == Extent.ROW else shape for result in program.results]
    outs = tuple(map(Layout.of_elements, shapes, map(dense_strides, shapes), step.dtypes))
    unsummed = replace(
        program, results=tuple(result._replace(gradient_of=None) for result in program.results)
    )
    return Call(unsummed, step.axis, step.precision.name, tuple(operands), outs)
