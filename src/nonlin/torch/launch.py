"""Lays out a program's results, and describes the work that a back end's kernel has to do."""

import abc
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from nonlin.backends.cpu import planning
from nonlin.backends.cpu.signature import precision_of
from nonlin.graph import primitives as p
from nonlin.graph.program import Program
from nonlin.shapes import Shape, half_length
from nonlin.torch.operands import Operand, Split, common_type, compute_type, result_types, shapes_of

Allocate: TypeAlias = Callable[[Tensor], Tensor]

_LONG_SUM = 1024  # Summing more terms at once gains nothing, and leaves threads fewer rows to share.


def _allocator(x: Tensor, shape: Shape, dtype: torch.dtype) -> tuple[Allocate, Shape]:
    """What makes a result in x's memory order, given x, and that result's strides."""
    order = list(range(len(shape)))
    if x.ndim == len(shape) and 0 not in x.stride():
        order.sort(key=lambda axis: -x.stride()[axis])
    strides = tuple(math.prod(shape[a] for a in order[order.index(axis) + 1 :]) for axis in range(len(shape)))
    new: Allocate = torch.empty_like
    if (x.shape, x.dtype) != (shape, dtype) or _moving(shape, x.stride()) != _moving(shape, strides):

        def new(x: Tensor) -> Tensor:
            return x.new_empty_strided(shape, strides, dtype=dtype)

    return new, strides


def _moving(shape: Sequence[int], strides: Sequence[int], rank: int | None = None, item: int = 1) -> Shape:
    return planning.broadcast_strides(shape, [item * stride for stride in strides], rank or len(shape))


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _summed_run(shape: Shape, axes: set[int], strides: list[Shape]) -> list[int]:
    """A long run of these axes, innermost first, along which all the strides go on without a break."""

    def run_from(first: int) -> list[int]:
        run = [first]
        for axis in sorted(axes - {first}, key=lambda axis: [s[axis] for s in strides]):
            length = math.prod(shape[a] for a in run)
            if length < _LONG_SUM and all(s[axis] == s[first] * length for s in strides):
                run.append(axis)
        return run

    def merit(run: list[int]) -> tuple[int, int]:
        return min(math.prod(shape[axis] for axis in run), _LONG_SUM), -sum(s[run[0]] for s in strides)

    return max(map(run_from, sorted(axes)), key=merit, default=[])


class Launch(abc.ABC):
    """A program, planned for operands of particular dtypes, shapes and strides."""

    @abc.abstractmethod
    def _runner(self, work: planning.Work, offsets: list[int], piece: int | None) -> Callable[..., None]:
        """What does the work, given the operands and then the results, whose pointers take these offsets."""

    def _piece_length(self, contiguous: bool) -> int | None:
        """How many terms go into each partial sum of a gradient, if a run is not to be summed whole."""
        return None

    def _adjusted(self, new: Allocate, size: int) -> Allocate:
        """What makes a result of so many bytes, given the plain way."""
        return new

    def __init__(
        self,
        program: Program,
        operands: Sequence[Operand],
        axis: int | None,
        split: Split | None,
        in_place: bool,
    ) -> None:
        self._subject = program.operands.index(program.subject)
        whole: Any = operands[self._subject]
        views: list[Any] = list(operands)
        if split:
            half_length(whole.shape, split.axis)
            views[self._subject : self._subject + 2] = split.halves(whole.detach())
        x = views[self._subject]
        dtype = common_type(program, operands)
        compute = compute_type(dtype)
        shape, axis, _, results = shapes_of(program, views, axis)
        rank = len(shape)

        dtypes = [a.dtype if isinstance(a, Tensor) else compute for a in views]
        strides = [
            _moving(a.shape, a.stride(), rank, a.itemsize) if isinstance(a, Tensor) else (0,) * rank
            for a in views
        ]
        kept = [
            tuple(1 if i == axis else n for i, n in enumerate(shape))
            if reduced
            else (1,) * (rank - len(result)) + result
            for result, reduced in zip(results, program.reduced, strict=True)
        ]
        # Gradients for smaller operands: the kernel sums along one run of axes, and PyTorch the rest.
        over = [
            {i for i in range(rank) if own[i] != shape[i]} if index in program.summed_to else set()
            for index, own in enumerate(kept)
        ]
        shared = set.intersection(*filter(None, over)) if any(over) else set()
        dense = _moving(shape, _allocator(x, shape, dtype)[1])
        run = _summed_run(shape, shared if axis is None else shared & {axis}, [dense, *strides])
        length = math.prod(shape[i] for i in run)
        piece = self._piece_length(dense[run[0]] == 1) if run and axis is None else None
        pieces = -(-length // (piece or length))
        partial = tuple(n if i not in run else pieces if i == run[0] else 1 for i, n in enumerate(shape))

        self._allocators: list[Allocate] = []
        self._sums: list[tuple[int, tuple[int, ...], Shape, torch.dtype]] = []
        for index, result_type in enumerate(result_types(program, dtype)):
            written = kept[index] if program.reduced[index] else shape
            if over[index]:
                self._sums.append((index, tuple(over[index]), results[index], result_type))
                written, result_type = partial, compute
            elif index in program.summed_to:
                written = results[index]
            joined = tuple(whole.shape) if split and program.summed_to else written
            new, steps = _allocator(whole, joined, result_type)
            self._allocators.append(self._adjusted(new, math.prod(joined) * result_type.itemsize))
            dtypes.append(result_type)
            strides.append(_moving(written, x.stride() if in_place else steps, rank, result_type.itemsize))

        offsets = [0] * len(dtypes)
        if split:  # The second half starts further on, in x and in its gradient.
            half, second = x.shape[split.axis] * x.itemsize, int(split.gate_first)
            offsets[self._subject + second] = half * whole.stride(split.axis)
            if program.summed_to:
                offsets[len(views) + second] = half * steps[split.axis]

        outputs, reduced = program.results, program.reduced if axis is not None else ()
        if run:
            outputs = tuple(p.row_sum(y) if axes else y for y, axes in zip(outputs, over, strict=True))
            axis, reduced = run[0], tuple(map(bool, over))
            shape = tuple(length if i == axis else 1 if i in run else n for i, n in enumerate(shape))
        work = planning.Work(
            program.operands,
            outputs,
            precision_of(_name(dtype)),
            shape,
            tuple(map(_name, dtypes)),
            tuple(strides),
            axis,
            reduced,
            in_place,
        )
        self._run = self._runner(work, offsets, piece)
        self._split, self._in_place, self._new = split, in_place, self._allocators[0]

    def __call__(self, operands: Sequence[Any]) -> list[Tensor]:
        x = operands[self._subject]
        results = [x] if self._in_place else [new(x) for new in self._allocators]
        self._run(*operands, *results)
        for index, axes, shape, dtype in self._sums:
            total = results[index].sum(axes, dtype=torch.float64)
            results[index] = total.reshape(shape).to(dtype, copy=True)
        return results

    def forward(self, x: Tensor, params: Sequence[float]) -> Tensor:
        y = self._new(x)
        if self._split:
            self._run(x, x, *params, y)
        elif params:
            self._run(x, *params, y)
        else:
            self._run(x, y)
        return y

    def backward(self, grad: Tensor, x: Tensor, params: Sequence[float]) -> Tensor:
        dx = self._new(x)
        if self._split:
            self._run(grad, x, x, *params, dx, dx)
        else:
            self._run(grad, x, *params, dx)
        return dx
