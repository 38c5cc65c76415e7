"""Binds a network graph to arrays that stay in place, for a training loop.

Checking arrays, choosing routes and allocating results for each batch would take up to a third of the time.
"""

import functools
from collections.abc import MutableMapping, Sequence
from typing import Any

import numpy as np

from nonlin.adapters.layers.interpretation import WEIGHT_GRADIENT
from nonlin.adapters.numpy.arguments import Array
from nonlin.adapters.numpy.bound import BoundCall, bound_program
from nonlin.adapters.numpy.launch import ArrayLaunchBuilder, aligned_empty, runnable
from nonlin.adapters.numpy.layers import LOOP_LAYERS as LAYERS
from nonlin.backends import selection
from nonlin.backends.cpu.layers.script import Jobs
from nonlin.graph.network.graph import Layer, NetworkGraph, chain
from nonlin.graph.network.nodes import TOTAL, Kind, kind_of
from nonlin.graph.network.schedule import Operation
from nonlin.graph.network.shapes import widths
from nonlin.graph.nodes import Node


@selection.chooses_path
def bound_graph(graph: NetworkGraph, values: MutableMapping[Node, Any]) -> list[BoundCall]:
    """The calls that compute a graph's results from its operands. `values` has an array for each of both.

    Nothing is checked. Batches have two axes, all arrays have one dtype, and a gradient is laid out as its
    weight is. A sparse batch cannot be overwritten, so the caller puts each new one into `values`.
    """
    operands = [values[node] for node in graph.operands]
    if calls := _as_script(graph, operands, [values[node] for node in graph.results]):
        return calls
    (rows, _), dtype = operands[0].shape, operands[0].dtype
    for node, width in widths(graph, [np.shape(a) for a in operands]).items():
        if node not in values:
            values[node] = aligned_empty((rows, width), dtype)
    return [call for own, layer, _ in graph.by_layer for call in _bound(own, layer, values)]


def _bound(operation: Operation, layer: Layer | None, values: MutableMapping[Node, Any]) -> list[BoundCall]:
    arguments, outs = ([values[node] for node in nodes] for nodes in (operation.arguments, operation.results))
    calls = []
    if layer:
        calls = _as_script(chain(layer), LAYERS.for_layer(operation, arguments), outs)
    elif program := operation.program:
        arrays = [np.asarray(a, outs[0].dtype) for a in arguments]
        calls = [bound_program(program, arrays, 1 if program.rowwise else None, outs)]
    elif kind_of(operation.results[0]) is Kind.WEIGHT:
        out = outs[0] if LAYERS.is_by_column(arguments[0]) else outs[0].T
        calls = _as_script(chain(WEIGHT_GRADIENT), LAYERS.for_weight_gradient(*arguments), [out])
    elif len(arguments) == 2 and arguments[1].shape[1:] == outs[0].shape:
        calls = [bound_program(TOTAL, arguments[1:], 0, outs)]

    def interpreted() -> None:
        arrays = [values[node] for node in operation.arguments]
        results = LAYERS.performed(operation, layer, arrays, outs[0], LAYERS.layer_by_library)
        for out, result in zip(outs, results, strict=True):
            out[...] = result

    return calls or [interpreted]


def _as_script(graph: NetworkGraph, operands: Sequence[Any], outs: Sequence[Array]) -> list[BoundCall]:
    """No calls if the graph has another route."""
    jobs, target = LAYERS.route(graph, LAYERS.layouts(graph, operands)), selection.cpu_target()
    if not (target and isinstance(jobs, Jobs)):
        return []
    first, second = (plan and runnable(ArrayLaunchBuilder, plan, target, (), ()) for plan in jobs)
    assert first is not None
    if second is None:
        return [functools.partial(first, *operands, *outs)]
    batches, last = len(outs) - len(graph.totals), jobs.first.buffers[-1]
    partial_sums = aligned_empty(last.shape, last.dtype)
    return [
        functools.partial(first, *operands, *outs[:batches], partial_sums),
        functools.partial(second, partial_sums, *outs[batches:]),
    ]
