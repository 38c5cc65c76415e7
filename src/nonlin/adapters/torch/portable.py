"""Runs a program with PyTorch's own operations: for tracers, and for tensors that have no kernel."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from nonlin.adapters.onnx import formulas
from nonlin.adapters.torch.internals import is_exporting, is_tracing, traced_onnx_opset
from nonlin.adapters.torch.operands import TensorOrNumber, common_type, compute_type
from nonlin.adapters.torch.strides import has_contiguous_result
from nonlin.backends import portable
from nonlin.graph import nodes
from nonlin.graph.extent import Extent
from nonlin.graph.precision import DOUBLE, SINGLE
from nonlin.graph.program import Program, Role
from nonlin.graph.simplification import simplify

_ELEMENTWISE = portable.named_as_in_numpy(torch, arctan="atan", rint="round")

_FIRST_OPSET_WITH_FLOAT_EQUAL = 11


def _equal(a: Tensor, b: Tensor) -> Tensor:
    """For an earlier opset, the exporter that builds on a trace would write a file that no runtime opens."""
    if (opset := traced_onnx_opset()) is not None and opset < _FIRST_OPSET_WITH_FLOAT_EQUAL:
        raise ValueError(
            f"opset {opset} is too old for this model, which needs ONNX's Equal as it is from "
            f"opset {_FIRST_OPSET_WITH_FLOAT_EQUAL}: give a later opset_version"
        )
    return a == b


_FOR_EXPORT: dict[str, Any] = _ELEMENTWISE | {"or": torch.logical_or, "eq": _equal}
_FOR_EXPORT |= portable.forms_for_export(_FOR_EXPORT)

_FOR_ONNX: dict[str, Any] = {
    "softplus": F.softplus,
    "normal_ramp": F.gelu,
    "mish": F.mish,
    "fmod": torch.fmod,
}
_FOR_ONNX |= {
    op: getattr(torch, kind.lower()) for op, kind in formulas.OPERATORS.items() if op not in _FOR_ONNX
}
# The exporter that builds on a trace refuses these.
_UNTRACEABLE = {"sinh", "cosh", "arcsinh", "arccosh", "arctanh"}


def _library(x: Tensor, dtype: torch.dtype, axis: int | None) -> dict[str, Any]:
    def const(value: float) -> Tensor:
        kind = torch.bool if isinstance(value, bool) else dtype
        fits = dtype is torch.float64 or kind is torch.bool
        return torch.full((), value if fits else SINGLE.round(value), dtype=kind, device=x.device)

    elementwise = _FOR_EXPORT if is_exporting() else _ELEMENTWISE
    if axis is None:
        return elementwise | {"const": const}

    def row_sum(a: Tensor) -> Tensor:
        return a.expand_as(x).sum(axis, keepdim=True)

    def row_position(_: Tensor) -> Tensor:
        positions = torch.arange(x.shape[axis], dtype=dtype, device=x.device)
        return positions.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim))

    def row_max(a: Tensor) -> Tensor:
        empty = type(x.shape[axis]) is int and x.shape[axis] == 0
        return row_sum(a) - math.inf if empty else a.expand_as(x).amax(axis, keepdim=True)

    return elementwise | {
        "const": const,
        "row_sum": row_sum,
        "row_max": row_max,
        "row_position": row_position,
        "row_sorted": lambda a: a.expand_as(x).sort(axis).values,
        "row_cumsum": lambda a: a.expand_as(x).cumsum(axis),
    }


def run(program: Program, operands: Sequence[TensorOrNumber], axis: int | None) -> list[Tensor]:
    dtype = common_type(program, operands)
    compute = compute_type(dtype)
    given: dict[Any, Any] = dict(zip(program.leaves, operands, strict=True))
    library = _library(given[program.x], compute, axis)
    leaves = {
        leaf: _as(a, torch.bool if leaf.is_condition else compute)
        if isinstance(a, Tensor)
        else library["const"](a)
        for leaf, a in given.items()
    }
    precision = DOUBLE if compute is torch.float64 else SINGLE
    roots: Sequence[nodes.Node] = program.roots
    if is_exporting():  # What depends only on numbers is worked out now, and stays out of the graph.
        numbers = {leaf: nodes.const(precision.round(a)) for leaf, a in given.items() if type(a) is float}
        roots = simplify([nodes.substitute(root, numbers) for root in roots]) if numbers else roots
    if precision is SINGLE and is_exporting() and torch.onnx.is_in_onnx_export():
        roots = formulas.in_operators(
            program, roots, _FOR_ONNX.keys() - (_UNTRACEABLE if is_tracing() else ())
        )
        values = portable.evaluate(roots, leaves, precision, library | _FOR_ONNX, formulas.FINISHED)
    else:
        values = portable.evaluate(roots, leaves, precision, library)
    inputs = [leaves[o.leaf] for o in program.operands if o.role in (Role.INPUT, Role.TANGENT)]
    results: list[Tensor] = []
    for value, result in zip(values, program.results, strict=True):
        if result.extent == Extent.ROW:
            value = value if value.ndim else value + library["row_sum"](library["const"](0.0))
        elif len(inputs) > 1 or program.rowwise:
            value = _spread(value, inputs)
        if result.gradient_of:
            value = value.sum_to_size(leaves[result.gradient_of.leaf].shape)
        result_type = compute if result.keeps_compute_type else dtype
        value = _as(value.contiguous() if has_contiguous_result(program) else value, result_type)
        results.append(value.clone() if any(value is other for other in (*operands, *results)) else value)
    return results


def _as(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor if tensor.dtype is dtype else tensor.to(dtype)


def _spread(value: Tensor, inputs: list[Tensor]) -> Tensor:
    """The value at the inputs' common shape, which it lacks if it does not depend on them all."""
    if is_tracing():  # Shapes may differ when the trace runs.
        return torch.broadcast_tensors(value, *inputs)[0].contiguous()  # type: ignore[no-any-return]
    shape = torch.broadcast_shapes(*(a.shape for a in inputs))
    return value if value.ndim == len(shape) and value.shape == shape else value.expand(shape).clone()
