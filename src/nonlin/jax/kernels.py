"""nonlin's CPU kernels as XLA custom calls, where they gain more than XLA loses by not fusing them."""

import ctypes
import functools
import hashlib
import math
import operator
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from nonlin.backends.cpu import jit, planning
from nonlin.backends.cpu.targets import Target
from nonlin.graph.nodes import Node, apply, substitute, to_listing
from nonlin.jax.handler import handler
from nonlin.jax.producers import View, terms
from nonlin.staging.kernels import target_for, work_of
from nonlin.staging.step import Step, costly_nodes

# With fewer elements, a kernel saves less than it takes to call. XLA takes several loops over rows.
_FEWEST, _FEWEST_IN_ROWS = 2048, 128

_JOBS: list[bytes] = []  # They keep their kernels for good, since XLA cannot unregister a custom call.


def lower(context: Any, operands: Sequence[Any], step: Step) -> Any:
    """The results of a custom call, or None if XLA's own operations should run the step."""
    target = target_for(step, [aval.dtype.name for aval in context.avals_in])
    if target is None or not _is_local(context.module_context):
        return None
    shapes = [aval.shape for aval in context.avals_in]
    if not _gains(step, math.prod(np.broadcast_shapes(*shapes))):
        return None
    # A bias becomes one more leaf of the graph, which adds it to its operand.
    views: dict[Node, View] = {}
    holders, sums = [], {}
    for leaf, operand, aval in zip(step.program.operands, operands, context.avals_in, strict=True):
        own = dict(zip((leaf, apply("input", value=f"bias of {leaf.value}")), terms(operand), strict=False))
        views |= own
        sums[leaf] = functools.reduce(operator.add, own)
        holders += [aval.update(shape=tuple(view.holder.type.shape)) for view in own.values()]
    work = work_of(step, shapes, [a.dtype.name for a in holders], [view.strides for view in views.values()])
    work = work._replace(leaves=tuple(views), outputs=tuple(substitute(node, sums) for node in work.outputs))
    offsets = [view.offset * aval.dtype.itemsize for view, aval in zip(views.values(), holders, strict=True)]
    rule = jax.ffi.ffi_lowering(_registered(work, tuple(offsets), target))
    return rule(context.replace(avals_in=holders), *(view.holder for view in views.values()))


def _is_local(module: Any) -> bool:
    """An export must run in other processes, and XLA cannot share a custom call among devices."""
    return not module.lowering_parameters.for_export and getattr(module.axis_context, "num_devices", 0) == 1


def _gains(step: Step, size: int) -> bool:
    narrow = step.dtypes[0] != step.precision.name  # XLA is slow to convert 16-bit floats.
    large = size >= (_FEWEST if step.axis is None else _FEWEST_IN_ROWS)
    return large and bool(narrow or costly_nodes(step.program.results, step.precision))


@jit.once
def _registered(work: planning.Work, offsets: tuple[int, ...], target: Target) -> str:
    """The custom call's name. It stands for the same work in every process, as JAX's caches assume."""
    graphs = [to_listing(node) for node in (*work.leaves, *work.outputs)]
    content = repr((graphs, work._replace(leaves=(), outputs=()), offsets))
    name = f"nonlin_{hashlib.sha256(content.encode()).hexdigest()[:32]}"
    job = planning.plan(work, target).job([*offsets, *[0] * len(work.outputs)])
    _JOBS.append(job)
    address = handler(job, len(work.leaves), len(work.outputs), target)
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(ctypes.c_void_p(address)))  # type: ignore[no-untyped-call]
    return name
