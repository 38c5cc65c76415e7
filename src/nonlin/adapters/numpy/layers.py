"""Dense layers on ndarrays, and on SciPy's sparse matrices as input."""

import functools
import math
import sys
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from nonlin.adapters.layers.interpretation import Arrays
from nonlin.adapters.layers.routing import KernelLayers, Layouts
from nonlin.adapters.numpy.adapter import evaluate
from nonlin.adapters.numpy.arguments import (
    DATA_OFFSET,
    FLOATS,
    RESHAPING,
    common_float,
    compute_type,
    name_of,
    real_array,
)
from nonlin.adapters.numpy.fields import ArrayFields
from nonlin.adapters.numpy.launch import ArrayLaunchBuilder, aligned_empty, allocator, runnable
from nonlin.backends.cpu import threads
from nonlin.backends.cpu.ir import Value
from nonlin.backends.cpu.layers import rivals
from nonlin.backends.cpu.layers.rules import Size
from nonlin.backends.cpu.scheduling import Schedule
from nonlin.backends.cpu.targets import Target
from nonlin.backends.launches import Launch
from nonlin.backends.layouts import Layout
from nonlin.backends.planner import Plan
from nonlin.graph.network.graph import Layer, NetworkGraph
from nonlin.graph.network.nodes import TOTAL
from nonlin.graph.nodes import apply, substitute
from nonlin.graph.program import Operand, Program, Result, Role

# Where a PyArray_Descr has its scalar type and its byte order.
_SCALAR_TYPE, _BYTE_ORDER = DATA_OFFSET, DATA_OFFSET + 10
_NUMBER = 0

_WORTH_ALIGNING = 4096  # Elements. A vector that straddles two cache lines takes twice as long to store.
_X, _WEIGHT, _BIAS = (Operand(apply("input", value=name)) for name in ("x", "a weight", "a bias"))


class _CheckingBuilder(ArrayLaunchBuilder):
    """Comparing a network's layouts in Python would take longer than running one row through it."""

    def is_number(self, argument: Value) -> Value:
        self.scalar_type = self.next_note()
        self.require(self.scalar_type.equals(_NUMBER).equals(self.has_type(argument, float)))
        return self.scalar_type.equals(_NUMBER)

    def checked_address(self, argument: Value) -> Value:
        self.require(self.has_type(argument, ndarray))
        array, rank = ArrayFields(argument), self.next_note()
        dtype = array.dtype
        self.require((dtype + _SCALAR_TYPE).load().equals(self.scalar_type))
        self.require(~(dtype + _BYTE_ORDER).load("i8").equals(ord(">")))
        self.require(array.ndim.equals(rank))
        with self.code.loop(0, rank) as axis:
            self.require(array.length(axis).equals(self.next_note()))
            self.require(array.stride(axis).equals(self.next_note()))
        return self.address(argument)


@functools.lru_cache(maxsize=256)
def _expected(layout: Layout | None) -> list[int]:
    """The words that `_CheckingBuilder` compares an argument with."""
    if layout is None:
        return [_NUMBER]
    axes = zip(layout.shape, layout.strides, strict=True)
    return [id(np.dtype(layout.dtype).type), len(layout.shape), *(word for axis in axes for word in axis)]


def _is_sparse(x: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(x))


def dense_array(graph: NetworkGraph, position: int, value: Any) -> Any:
    """x, a weight or a bias as a real ndarray."""
    if type(value) is not ndarray:
        if np.ma.is_masked(value):
            raise TypeError("a layer mixes all of a row, so it cannot leave masked entries out: fill them in")
        if _is_sparse(value):
            raise TypeError("only x can be a SciPy sparse matrix, and only if the weights are ndarrays")
    return real_array(_X if not position else _WEIGHT if position in graph.weights else _BIAS, value)


@functools.lru_cache(maxsize=256)
def _biased(program: Program) -> Program:
    """An elementwise program as a function of a product, a bias and the parameters."""
    x, *parameters = program.operands
    value = substitute(program.roots[0], {x.leaf: x.leaf + _BIAS.leaf})
    return Program((x, _BIAS._replace(role=Role.PARAMETER), *parameters), (Result(value),))


class ArrayLayers(KernelLayers):
    reshaping = RESHAPING

    def __init__(self, shares_with_blas: bool) -> None:
        self._shares_with_blas = shares_with_blas

    def converted(self, graph: NetworkGraph, operands: Arrays) -> list[Any]:
        operands = list(operands)
        for index in graph.arrays:
            value = operands[index]
            is_sparse_x = not index and _is_sparse(value)
            operands[index] = value.tocsr() if is_sparse_x else dense_array(graph, index, value)
        x, dtype = operands[0], common_float([operands[index] for index in graph.arrays])
        operands[0] = x.astype(compute_type(dtype) if _is_sparse(x) else dtype, copy=False)
        return operands

    @np.errstate(all="ignore")
    def product(self, x: Any, weight: Any, bias: Any) -> Any:
        dtype = compute_type(x.dtype)
        rows = self.as_rows(x)  # NumPy would multiply each matrix of a stack on its own.
        sums = rows.astype(dtype, copy=False) @ weight.astype(dtype, copy=False).T
        sums = sums if rows is x else sums.reshape(*x.shape[:-1], sums.shape[1])
        return sums if bias is None else np.add(sums, bias.astype(dtype, copy=False), out=sums)

    def activated(self, layer: Layer, x: Any, weight: Any, bias: Any, parameters: Arrays) -> Any:
        """NumPy's product has no bias, so one pass adds that and applies the activation, in place."""
        if any(np.ndim(a) > 1 for a in parameters):
            return super().activated(layer, x, weight, bias, parameters)
        sums = self.product(x, weight, None)
        program, others = (
            (layer.program, parameters) if bias is None else (_biased(layer.program), (bias, *parameters))
        )
        return evaluate(program, (sums, *others), None, sums)

    @np.errstate(all="ignore")
    def cast(self, array: Any, like: Any) -> Any:
        return array.astype(like.dtype, copy=False) if _is_sparse(array) else np.asarray(array, like.dtype)

    def concatenated(self, batches: Sequence[Any]) -> Any:
        return np.concatenate(batches, -1)

    def snapshots(self, graph: NetworkGraph, operands: Arrays) -> list[Any]:
        if not {*map(type, operands)} <= {ndarray, float}:
            operands = self.converted(graph, operands)
        # With more than two axes, only this order is sure to space the rows evenly.
        return [
            a.copy("C" if a.ndim > 2 else "K") if isinstance(a, ndarray) else a.copy() if _is_sparse(a) else a
            for a in operands
        ]

    def total(self, rows: Any) -> Any:
        """NumPy adds rows one by one, which loses digits."""
        return np.asarray(evaluate(TOTAL, [rows.astype(compute_type(rows.dtype), copy=False)], 0, None))

    def is_by_column(self, weight: Any) -> bool:
        return bool(abs(weight.strides[0]) < abs(weight.strides[1]))

    def transposed(self, matrix: Any) -> Any:
        return matrix.T

    def empty(self, shape: Sequence[int], like: Any) -> Any:
        return np.empty(shape, like.dtype)

    def quick_key(self, graph: NetworkGraph, operands: Arrays) -> Hashable | None:
        try:
            return graph, operands[0].shape, operands[1].shape
        except AttributeError:
            return None

    def layouts(self, graph: NetworkGraph, operands: Arrays) -> tuple[Layouts, str] | None:
        for index, a in enumerate(operands):
            if type(a) is not ndarray and (type(a) is not float or index not in graph.parameters):
                return None
        if (names := _names(graph, tuple([None if type(a) is float else a.dtype for a in operands]))) is None:
            return None
        pairs = zip(operands, names, strict=False)
        return tuple([name and Layout(a.shape, a.strides, name) for a, name in pairs]), names[-1]

    def launcher(self, plan: Plan[Schedule], layouts: Layouts, target: Target) -> Launch:
        notes = [word for layout in layouts for word in _expected(layout)]
        allocators = [
            allocator(a)
            if math.prod(a.shape) < _WORTH_ALIGNING
            else functools.partial(aligned_empty, a.shape, np.dtype(a.dtype), strides=a.strides)
            for a in plan.buffers
        ]
        return runnable(_CheckingBuilder, plan, target, allocators, notes)

    def threads(self) -> int:
        return threads.team_size()

    def is_quicker_itself(self, target: Target, dtype: str, size: Size, rows: int) -> bool:
        if dtype not in ("float32", "float64"):  # NumPy has no quick product in 16 bits.
            return False
        if self._shares_with_blas:
            return not rivals.beats_library(target, size, rows)
        return not (size.is_small or target.is_x86)


@functools.lru_cache(maxsize=256)
def _names(graph: NetworkGraph, dtypes: tuple[Any, ...]) -> tuple[Any, ...] | None:
    """Each dtype's name and then the results', if a kernel can read them all."""
    for dtype in dtypes:
        if dtype is not None and not (dtype.isnative and (name_of(dtype) in FLOATS or dtype.kind in "iu")):
            return None
    common = common_float([np.empty(0, dtypes[index]) for index in graph.arrays])
    return tuple([None if dtype is None else name_of(dtype) for dtype in (*dtypes, common)])


LAYERS = ArrayLayers(shares_with_blas=True)
# For a training loop. After each product BLAS's threads would go on spinning, beside nonlin's at work.
LOOP_LAYERS = ArrayLayers(shares_with_blas=False)
