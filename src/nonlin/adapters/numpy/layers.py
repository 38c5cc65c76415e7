"""Dense layers on ndarrays, and on SciPy's sparse matrices as input."""

import functools
import math
import sys
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from nonlin.adapters.layers.kernels import KernelLayers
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
from nonlin.adapters.numpy.launch import ArrayLaunchBuilder, aligned_empty, allocator, runnable
from nonlin.backends.cpu import threads
from nonlin.backends.cpu.allowance import usable_cpus
from nonlin.backends.cpu.ir import Value
from nonlin.backends.cpu.layers.rules import accelerate_is_quicker
from nonlin.backends.cpu.layers.task import Task
from nonlin.backends.cpu.scheduling import Schedule
from nonlin.backends.cpu.targets import Target
from nonlin.backends.layouts import Layout
from nonlin.backends.planner import LAUNCHES, Launch, Plan, remember
from nonlin.graph.chain import Chain
from nonlin.graph.nodes import apply, substitute
from nonlin.graph.program import Operand, Program, Result, Role

# Words of PyArrayObject_fields, and where a PyArray_Descr has its scalar type and its byte order.
_NDIM, _SHAPE, _STRIDES, _DTYPE = 1, 2, 3, 5
_SCALAR_TYPE, _BYTE_ORDER = DATA_OFFSET, DATA_OFFSET + 10
_NUMBER = 0
_THREADS = "threads for layers"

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
        fields, rank = argument + DATA_OFFSET, self.next_note()
        dtype = fields.word(_DTYPE).load("ptr")
        self.require((dtype + _SCALAR_TYPE).load().equals(self.scalar_type))
        self.require(~(dtype + _BYTE_ORDER).load("i8").equals(ord(">")))
        self.require(fields.word(_NDIM).load("i32").cast("sext", "i64").equals(rank))
        with self.code.loop(0, rank) as axis:
            size, stride = (fields.word(field).load("ptr").word(axis).load() for field in (_SHAPE, _STRIDES))
            self.require(size.equals(self.next_note()))
            self.require(stride.equals(self.next_note()))
        return self.address(argument)


def _expected(layout: Layout | None) -> list[int]:
    """The words that `_CheckingBuilder` compares an argument with."""
    if layout is None:
        return [_NUMBER]
    axes = zip(layout.shape, layout.strides, strict=True)
    return [id(np.dtype(layout.dtype).type), len(layout.shape), *(word for axis in axes for word in axis)]


def _is_sparse(x: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(x))


def dense_array(chain: Chain, position: int, value: Any) -> Any:
    """x, a weight or a bias as a real ndarray."""
    if type(value) is not ndarray:
        if np.ma.is_masked(value):
            raise TypeError("a layer mixes all of a row, so it cannot leave masked entries out: fill them in")
        if _is_sparse(value):
            raise TypeError("only x can be a SciPy sparse matrix, and only if the weights are ndarrays")
    return real_array(_X if not position else _WEIGHT if position in chain.weights else _BIAS, value)


@functools.lru_cache(maxsize=256)
def _biased(program: Program) -> Program:
    """An elementwise program as a function of a product, a bias and the parameters."""
    x, *parameters = program.operands
    value = substitute(program.roots[0], {x.leaf: x.leaf + _BIAS.leaf})
    return Program((x, _BIAS._replace(role=Role.PARAMETER), *parameters), (Result(value),))


class ArrayLayers(KernelLayers):
    reshaping = RESHAPING

    def converted(self, chain: Chain, operands: Sequence[Any]) -> list[Any]:
        operands = list(operands)
        for index in chain.arrays:
            value = operands[index]
            is_sparse_x = not index and _is_sparse(value)
            operands[index] = value.tocsr() if is_sparse_x else dense_array(chain, index, value)
        dtype = common_float([operands[index] for index in chain.arrays])
        operands[0] = operands[0].astype(
            compute_type(dtype) if _is_sparse(operands[0]) else dtype, copy=False
        )
        return operands

    @np.errstate(all="ignore")
    def product(self, x: Any, weight: Any, bias: Any) -> Any:
        dtype = compute_type(x.dtype)
        sums = x.astype(dtype, copy=False) @ weight.astype(dtype, copy=False).T
        return sums if bias is None else np.add(sums, bias.astype(dtype, copy=False), out=sums)

    def one_layer(self, chain: Chain, operands: Sequence[Any], kept: list[Any] | None) -> Any:
        """After SciPy's product, one pass adds the bias and applies the activation, in place."""
        (layer,), x = chain.layers, operands[0]
        is_plain = layer.biased == (True,) and not (layer.program.rowwise or layer.is_random)
        if kept is None and _is_sparse(x) and is_plain and all(np.ndim(a) < 2 for a in operands[2:]):
            sums = self.product(x, operands[1], None)
            return evaluate(_biased(layer.program), (sums, *operands[2:]), None, sums)
        return super().one_layer(chain, operands, kept)

    @np.errstate(all="ignore")
    def cast(self, array: Any, like: Any) -> Any:
        return np.asarray(array, like.dtype)

    @np.errstate(all="ignore")
    def total(self, array: Any) -> Any:
        return np.add.reduce(array, 0, compute_type(array.dtype))

    def is_by_column(self, weight: Any) -> bool:
        return bool(abs(weight.strides[0]) < abs(weight.strides[1]))

    def transposed(self, matrix: Any) -> Any:
        return matrix.T

    def empty(self, shape: Sequence[int], like: Any) -> Any:
        return np.empty(shape, like.dtype)

    def quick_key(self, task: Task, operands: Sequence[Any]) -> Hashable | None:
        try:
            return task, operands[0].shape, operands[1].shape
        except AttributeError:
            return None

    def layouts(self, chain: Chain, operands: Sequence[Any]) -> tuple[tuple[Layout | None, ...], str] | None:
        found: list[Layout | None] = []
        for index, a in enumerate(operands):
            if type(a) is float and index not in chain.arrays:
                found.append(None)
            elif (
                type(a) is ndarray
                and a.dtype.isnative
                and (name_of(a.dtype) in FLOATS or a.dtype.kind in "iu")
            ):
                found.append(Layout(a.shape, a.strides, name_of(a.dtype)))
            else:
                return None
        return tuple(found), name_of(common_float([operands[index] for index in chain.arrays]))

    def launcher(self, plan: Plan[Schedule], layouts: Sequence[Layout | None], target: Target) -> Launch:
        notes = [word for layout in layouts for word in _expected(layout)]
        allocators = [
            allocator(a)
            if math.prod(a.shape) < _WORTH_ALIGNING
            else functools.partial(aligned_empty, a.shape, np.dtype(a.dtype), strides=a.strides)
            for a in plan.buffers
        ]
        return runnable(_CheckingBuilder, plan, target, allocators, notes)

    def threads(self) -> int:
        """Kept with the launches that are cut to suit it, since finding the usable CPUs reads files."""
        return LAUNCHES.get(_THREADS) or remember(_THREADS, min(threads.get_num_threads(), usable_cpus()))

    def has_quicker_product(self, dtype: str, rows: int, weights: int) -> bool:
        return accelerate_is_quicker(dtype, weights) and _has_accelerate()


def _has_accelerate() -> bool:
    return bool(np.show_config("dicts")["Build Dependencies"]["blas"]["name"] == "accelerate")


LAYERS = ArrayLayers()
