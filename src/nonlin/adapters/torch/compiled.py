"""Puts a kernel into a graph that torch.compile builds, as one operator.

The compiler can fuse plain operations with their neighbours, but its code for `exp` and the like is several
times slower than a kernel. So a costly program on a large tensor is worth a pass over memory of its own.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from nonlin.adapters.torch.operands import FLOATS, TensorOrNumber
from nonlin.adapters.torch.strides import has_contiguous_result
from nonlin.graph.extent import Extent
from nonlin.graph.program import Program

Run: TypeAlias = Callable[[Program, Sequence[TensorOrNumber], int | None], Sequence[Tensor]]

_FEWEST_ELEMENTS = 16_384
_CHEAP = frozenset(
    {"const", "input", "param", "limit", "add", "sub", "mul", "times", "div", "divide_no_nan", "neg", "abs"}
    | {"min", "max", "copysign", "sqrt", "where", "lt", "le", "eq", "not", "and", "or", "isnan", "row_sum"}
    | {"derived_as", "with_slope", "stop_gradient", "usually", "rarely", "product_error", "product_less"}
)


class _Call(NamedTuple):
    run: Run
    program: Program
    axis: int | None
    numbers: tuple[float | None, ...]  # For each operand, its value, or None if it is a tensor.


# An operator's arguments are tensors and numbers, so a graph names a call by its position here.
# Only compiling adds to it. A compiled graph may run at any later time, so none is ever dropped.
_CALLS: list[_Call] = []
_POSITIONS: dict[_Call, int] = {}


def suits(program: Program, operands: Sequence[TensorOrNumber]) -> bool:
    """Whether the program is worth it, and all its tensors and results are laid out as x is."""
    from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

    x: Any = operands[program.subject]
    if (
        program.ops <= _CHEAP
        or torch.compiler.is_exporting()
        or statically_known_true(x.numel() < _FEWEST_ELEMENTS)
    ):
        return False
    if any(result.extent != Extent.ELEMENT or result.is_parameter_gradient for result in program.results):
        return False
    tensors = [a for a in operands if isinstance(a, Tensor)]
    return x.dtype in FLOATS and all(
        a.dtype is x.dtype and statically_known_true(sym_eq(a.shape, x.shape)) for a in tensors
    )


def call(program: Program, operands: Sequence[TensorOrNumber], axis: int | None, run: Run) -> list[Tensor]:
    entry = _Call(run, program, axis, tuple([a if type(a) is float else None for a in operands]))
    if _POSITIONS.setdefault(entry, len(_CALLS)) == len(_CALLS):
        _CALLS.append(entry)
    return list(_operator()([a for a in operands if isinstance(a, Tensor)], _POSITIONS[entry]))


def _operands(tensors: list[Tensor], number: int) -> list[Any]:
    remaining = iter(tensors)
    return [next(remaining) if value is None else value for value in _CALLS[number].numbers]


def _blank(tensors: list[Tensor], number: int, device: Any = None) -> list[Tensor]:
    """The results' shapes and strides, as the compiler is told them."""
    program = _CALLS[number].program
    order = torch.contiguous_format if has_contiguous_result(program) else torch.preserve_format
    x = _operands(tensors, number)[program.subject]
    return [torch.empty_like(x, memory_format=order, device=device) for _ in program.results]


def _run(tensors: list[Tensor], number: int) -> list[Tensor]:
    run, program, axis, _ = _CALLS[number]
    results, x = run(program, operands := _operands(tensors, number), axis), operands[program.subject]
    if x.is_contiguous() and all(y.stride() == x.stride() for y in results):
        return list(results)
    pairs = zip(results, _blank(tensors, number, "meta"), strict=True)
    return [
        y if y.stride() == like.stride() else torch.empty_like(like, device=y.device).copy_(y)
        for y, like in pairs
    ]


@functools.cache
def _operator() -> Callable[..., Sequence[Tensor]]:
    """Autograd never meets it, since it is called inside a Function."""
    torch.library.define(
        "nonlin::kernel", "(Tensor[] tensors, int call) -> Tensor[]", tags=[torch.Tag.needs_exact_strides]
    )
    torch.library.impl("nonlin::kernel", "cpu", _run)
    torch.library.register_fake("nonlin::kernel", _blank)
    return torch.ops.nonlin.kernel.default
