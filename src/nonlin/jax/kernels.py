"""nonlin's CPU kernels as XLA custom calls, where they gain more than XLA loses by not fusing them."""

import hashlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nonlin.backends import selection
from nonlin.backends.cpu import jit, planning
from nonlin.backends.cpu.targets import Target
from nonlin.graph.nodes import Node, apply, substitute, to_listing
from nonlin.jax import internals
from nonlin.jax.handler import handler
from nonlin.jax.producers import View, rounded_sum, terms
from nonlin.staging.kernels import target_for, work_of
from nonlin.staging.step import Step, costly_nodes

# With fewer elements, a kernel saves less than it takes to call. XLA takes several loops over rows.
_FEWEST, _FEWEST_IN_ROWS = 2048, 128

_JOBS: list[bytes] = []  # They keep their kernels for good, since XLA cannot unregister a custom call.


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
    views: dict[Node, View] = {}
    holders, sums = [], {}
    for leaf, operand, aval in zip(step.program.operands, operands, context.avals_in, strict=True):
        bias = apply("input", value=f"bias of {leaf.value}")
        own = dict(zip((leaf, bias), terms(operand), strict=False))
        views |= own
        sums[leaf] = rounded_sum(leaf, bias, aval.dtype) if bias in own else leaf
        holders += [aval.update(shape=tuple(view.holder.type.shape)) for view in own.values()]
    work = work_of(step, shapes, [a.dtype.name for a in holders], [view.strides for view in views.values()])
    work = work._replace(leaves=tuple(views), outputs=tuple(substitute(node, sums) for node in work.outputs))
    offsets = [view.offset * aval.dtype.itemsize for view, aval in zip(views.values(), holders, strict=True)]
    name = _registered(work, tuple(offsets), version, target)
    return name and internals.custom_call(context, name, holders, [view.holder for view in views.values()])


def _gains(step: Step, size: int) -> bool:
    narrow = step.dtypes[0] != step.precision.name  # XLA is slow to convert 16-bit floats.
    large = size >= (_FEWEST if step.axis is None else _FEWEST_IN_ROWS)
    return large and bool(narrow or costly_nodes(step.program.results, step.precision))


@jit.once
def _registered(
    work: planning.Work, offsets: tuple[int, ...], version: tuple[int, int], target: Target
) -> str | None:
    """The custom call's name, or None if XLA refuses it.

    A name stands for the same work in every process, as JAX's caches assume.
    """
    graphs = [to_listing(node) for node in (*work.leaves, *work.outputs)]
    content = repr((graphs, work._replace(leaves=(), outputs=()), offsets))
    name = f"nonlin_{hashlib.sha256(content.encode()).hexdigest()[:32]}"
    job = planning.plan(work, target).job([*offsets, *[0] * len(work.outputs)])
    _JOBS.append(job)
    address = handler(job, len(work.leaves), len(work.outputs), version, target)
    return name if internals.register_handler(name, address) else None
