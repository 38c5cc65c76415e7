"""A *bound call* has no arguments, and reads and writes the same arrays each time."""

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

from nonlin.adapters.numpy.arguments import Array, name_of, prepare
from nonlin.adapters.numpy.execution import execute
from nonlin.adapters.numpy.launch import address_of, launch_for, layouts_of
from nonlin.backends import selection
from nonlin.backends.planner import Call
from nonlin.graph.program import Program

BoundCall: TypeAlias = Callable[[], object]


@selection.chooses_path
def bound_program(
    program: Program, operands: Sequence[Array], axis: int | None, outs: Sequence[Array]
) -> BoundCall:
    """The first operand gives the dtype. No result may be a parameter's gradient."""
    if (target := selection.cpu_target()) is None:
        return functools.partial(execute, prepare(program, operands, axis), outs)
    in_place = address_of(outs[0]) in map(address_of, operands)
    call = Call(program, axis, name_of(operands[0].dtype), layouts_of(operands), layouts_of(outs), in_place)
    return functools.partial(launch_for(call, target), *operands, *outs)
