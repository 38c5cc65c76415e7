"""nonlin's CPU kernels as XLA custom calls, where they gain more than XLA loses by not fusing them."""

import hashlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nonlin.adapters.jax import internals
from nonlin.adapters.jax.handler import handler
from nonlin.adapters.jax.producers import View, rounded_sum, terms
from nonlin.adapters.staging.kernels import call_of, target_for
from nonlin.adapters.staging.step import Step, costly_nodes
from nonlin.backends import selection
from nonlin.backends.cpu import jit
from nonlin.backends.cpu.scheduling import Schedule, schedule
from nonlin.backends.cpu.targets import Target
from nonlin.backends.layouts import Layout
from nonlin.backends.planner import Call, Source, plan
from nonlin.backends.work import Work
from nonlin.graph.nodes import apply, substitute, to_listing
from nonlin.graph.program import Operand, Program, Result

# With fewer elements, a kernel saves less than it takes to call. XLA takes several loops over rows.
_FEWEST, _FEWEST_IN_ROWS = 2048, 128

# By name and target. The schedules keep their kernels for good, since XLA cannot unregister a custom call.
_REGISTERED: dict[tuple[str, Target], tuple[Schedule, bool]] = {}


@selection.chooses_path
def lower(context: Any, operands: Sequence[Any], step: Step) -> Any:
    """The results of a custom call, or None if XLA's own operations should run the step."""
    target = target_for(step, [aval.dtype.name for aval in context.avals_in])
    version = internals.ffi_version()
    if target is None or version is None or not internals.can_call_kernels(context):
        return None
    shapes = [aval.shape for aval in context.avals_in]
    if not _gains(step, math.prod(np.broadcast_shapes(*shapes))):
        return None
    # A bias becomes one more leaf of the graph, which adds it to its operand.
    terms_of: list[tuple[Operand, View, Any]] = []
    sums = {}
    for operand, value, aval in zip(step.program.operands, operands, context.avals_in, strict=True):
        bias = operand._replace(leaf=apply("input", value=f"bias of {operand.name}"))
        views = terms(value)
        terms_of += [(term, view, aval) for term, view in zip((operand, bias), views, strict=False)]
        if len(views) > 1:
            sums[operand.leaf] = rounded_sum(operand.leaf, bias.leaf, aval.dtype)
    own = tuple(term for term, _, _ in terms_of)
    results = tuple(
        Result(substitute(root, sums), r.extent)
        for root, r in zip(step.program.roots, step.program.results, strict=True)
    )
    program = Program(own, results, [term.leaf for term in own].index(step.program.x), step.program.rowwise)
    layouts = [Layout.of_elements(aval.shape, view.strides, aval.dtype.name) for _, view, aval in terms_of]
    offsets = [view.offset * aval.dtype.itemsize for _, view, aval in terms_of]
    name = _registered(call_of(step._replace(program=program), layouts), offsets, version, target)
    holders = [aval.update(shape=tuple(view.holder.type.shape)) for _, view, aval in terms_of]
    return name and internals.custom_call(context, name, holders, [view.holder for _, view, _ in terms_of])


def _gains(step: Step, size: int) -> bool:
    narrow = step.dtypes[0] != step.precision.name  # XLA is slow to convert 16-bit floats.
    large = size >= (_FEWEST if step.axis is None else _FEWEST_IN_ROWS)
    return large and bool(narrow or costly_nodes(step.program.roots, step.precision))


def _registered(call: Call, offsets: list[int], version: tuple[int, int], target: Target) -> str | None:
    """The custom call's name, or None if XLA refuses it.

    A name stands for the same work in every process, as JAX's caches assume.
    """
    graphs = [to_listing(node) for node in (*call.program.leaves, *call.program.roots)]
    name = f"nonlin_{hashlib.sha256(repr((graphs, call[1:], offsets)).encode()).hexdigest()[:32]}"

    def shifted(work: Work, sources: list[Source]) -> Schedule:
        return schedule(target, work, [*map(Source, range(len(offsets)), offsets), *sources[len(offsets) :]])

    with jit.compiling:
        if (name, target) not in _REGISTERED:
            scheduled = plan(call, shifted).schedule
            address = handler(scheduled.job, len(call.operands), len(call.outs), version, target)
            _REGISTERED[name, target] = scheduled, internals.register_handler(name, address)
    return name if _REGISTERED[name, target][1] else None
