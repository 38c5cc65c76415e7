"""The stand-ins that a formula gets in place of its input and its numeric parameters.

Beside its node, each has a *sample*: a real number or small array of the type that NumPy would hold there.
Every operation is also done on the samples, so NumPy itself decides what is a mask, an integer or a scalar.
"""

from __future__ import annotations

import functools
import inspect
import numbers
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from nonlin.graph import nodes
from nonlin.graph import primitives as p
from nonlin.graph.extent import Extent
from nonlin.graph.nodes import Node, const
from nonlin.graph.tracing import ufuncs
from nonlin.graph.tracing.composed import OF_VECTORS
from nonlin.graph.tracing.reductions import REDUCTIONS
from nonlin.graph.tracing.refusals import FormulaError, UsedAsVector, refuse
from nonlin.graph.tracing.spelling import as_written
from nonlin.graph.tracing.ufuncs import as_condition, as_number
from nonlin.graph.tracing.vectors import ALONG_VECTOR, Vector

LARGEST_INPUT = p.limit("max_of_input")

_FLOATS = np.ones(1)


class Unshaped(np.ndarray):
    """A parameter's sample that makes a question about its shape fail, which shows that a formula asks."""


class _ComputeType:
    """`x.dtype`, for `astype` and `dtype=`. It is no NumPy dtype, since one graph serves them all."""

    type = float

    def __eq__(self, other: object) -> bool:
        if other is not self:
            raise FormulaError("one formula serves every dtype, so it cannot test x.dtype")
        return True


_COMPUTE_TYPE = _ComputeType()


class Traced:
    """Stands for a number. Like a number, it never changes: `s += 1` makes a new one.

    `dropped` marks one value for each row that lacks the row's axis, as a sum without keepdims does.
    """

    __slots__ = ("dropped", "extent", "node", "sample")
    __hash__ = None  # type: ignore[assignment]

    def __new__(cls, node: Node, sample: Any = _FLOATS, *others: Any, **named: Any) -> Traced:
        return super().__new__(_TracedArray if cls is Traced and isinstance(sample, np.ndarray) else cls)

    def __init__(
        self, node: Node, sample: Any = _FLOATS, extent: Extent = Extent.ELEMENT, dropped: bool = False
    ) -> None:
        self.node, self.sample, self.extent, self.dropped = node, sample, extent, dropped

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """What `isinstance`, and so `np.isscalar`, go by."""
        return np.ndarray if type(self.sample) is Unshaped else type(self.sample)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__":
            refuse(f"{ufunc.__name__}.{method}")
        (target,) = options.pop("out", (None,))
        if options or not isinstance(target, _TracedArray | None):
            raise FormulaError(
                f"np.{ufunc.__name__} takes no options in a formula: write np.where(condition, a, b)"
            )
        result = _ufunc(ufunc.__name__, ufunc, inputs)
        return result if target is None else target.overwritten(result)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        name = function.__name__
        if any(issubclass(kind, Vector) for kind in types) and name not in OF_VECTORS:
            return NotImplemented
        # Along axis=-1, an array parameter is reduced as a row is.
        if name in ALONG_VECTOR and name != "copy" and not (name in REDUCTIONS and _along_row(args, options)):
            _signal_vector(self, f"np.{name}")
        if name in REDUCTIONS:
            return _reduce(function, *args, **options)
        if name in ("shape", "ndim", "size"):
            return _shape(self, name)
        if name not in _FUNCTIONS:
            refuse(name)
        return _FUNCTIONS[name](*args, **options)

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "ndim", "size", "dtype"):
            getattr(self.sample, name)  # Python's own numbers lack these.
            if name != "dtype":
                return _shape(self, name)
            return _COMPUTE_TYPE if _kind(self) == "f" else self.sample.dtype
        if name.startswith("_") or not hasattr(np.ndarray, name):
            name_in_numpy = {"clamp": "clip", "pow": "power"}.get(name, name)
            example = (
                f"np.{name_in_numpy}(x)" if hasattr(np, name_in_numpy) else "np.tanh(x) or nonlin.sigmoid(x)"
            )
            raise AttributeError(
                f"a formula's input has no attribute {name!r}: write a function, as in {example}"
            )
        if name not in (*_FUNCTIONS, *REDUCTIONS, *ALONG_VECTOR):
            refuse(name)
        return functools.partial(_FUNCTIONS.get(name) or getattr(np, name), self)

    def __copy__(self, memo: Any = None) -> Traced:
        return Traced(self.node, self.sample, self.extent, self.dropped)

    __deepcopy__ = __copy__

    def __bool__(self) -> NoReturn:
        raise FormulaError(
            "Python's if, and, or, max and min cannot test the input or a numeric parameter: "
            "write np.where(condition, a, b), & and |, np.maximum or np.minimum"
        )

    def __float__(self, *digits: Any) -> NoReturn:
        raise FormulaError(
            "the math module and float() take single numbers: write np.exp(x) for math.exp(x), "
            "nonlin.ops.erf(x) for math.erf(x), and so on"
        )

    __round__ = __float__

    def __index__(self) -> NoReturn:
        raise FormulaError("a numeric parameter is a run-time float: write a count as a constant instead")

    def __array__(self, *args: Any, **options: Any) -> NoReturn:
        raise FormulaError(
            "a formula's input cannot become a NumPy array, and need not: write x itself, and leave out "
            "np.asarray, np.array or np.vectorize"
        )


class _TracedArray(Traced):
    """Stands for an array. `y *= 2` changes it under every name that it has, as in NumPy."""

    __slots__ = ()

    def overwritten(self, result: Traced) -> Traced:
        if _kind(self) == "f":
            result = _astype(result, self.sample.dtype) if _is_narrow(self.sample.dtype) else result
        else:
            self.sample = np.asarray(result.sample)
        self.extent, self.dropped = _extent_of([self, result])
        self.node = result.node
        return self

    def __len__(self) -> int:
        return int(_shape(self, "len"))

    def __iter__(self) -> Iterator[NoReturn]:
        # A generator raises only once it is used, and so `np.iterable` still gets its answer.
        _signal_vector(self, "a loop")
        if _kind(self) == "b":
            raise FormulaError("a loop cannot go through a mask: np.piecewise takes a list, such as [x < 0]")
        raise FormulaError(
            "Python's for, sum, max and min cannot go through an array in a formula: "
            "write np.sum(x, axis=-1, keepdims=True) and the like"
        )
        yield

    def __getitem__(self, *arguments: Any) -> NoReturn:
        if len(arguments) == 1:  # It is not an assignment.
            _signal_vector(self, "indexing")
        raise FormulaError(
            "a formula cannot index: write np.where(condition, a, b) for y[condition] = a, "
            "and give a reduction keepdims=True in place of [..., None]"
        )

    __setitem__ = __getitem__


class ArrayForNumber(_TracedArray):
    """Stands for an array that is given in place of a number. `a += 1` leaves the caller's array alone."""

    __slots__ = ()

    def overwritten(self, result: Traced) -> Traced:
        return result


def _signal_vector(value: Any, use: str) -> None:
    """Called where a value is treated as a vector. Raises if it depends on parameters alone."""
    if isinstance(value, Traced) and Extent.ROW not in value.extent:
        names = tuple(node.value for node in nodes.walk([value.node]) if node.op == "param")
        if names:
            error = UsedAsVector(
                f"{use} needs a vector of coefficients, which {' or '.join(names)} is not: give such a "
                "parameter a default like (0.0, 1.0), and use it only by the entries of its first axis"
            )
            error.names = names
            raise error


def as_node(value: Any) -> Node:
    if isinstance(value, Traced):
        return value.node
    if isinstance(value, Vector):
        value.refuse_whole()
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if isinstance(value, bool | np.bool_):
        return const(bool(value))
    if isinstance(value, numbers.Real):
        return const(float(value))
    if isinstance(value, np.ndarray | list | tuple):
        raise FormulaError("a formula cannot hold an array: make it a keyword parameter, and pass it in")
    advice = ": write a Python float, or make it a keyword parameter" if hasattr(value, "shape") else ""
    raise FormulaError(f"a formula works on real numbers, not on {value!r}{advice}")


def result_of(node: Node, operands: Sequence[Any], operation: Callable[..., Any] | None = None) -> Traced:
    """The stand-in for an elementwise operation's result. Without an `operation`, it is of floats."""
    return Traced(node, _sample_of(operation, operands), *_extent_of(operands))


def lift(build: Callable[..., Node]) -> Callable[..., Any]:
    """Make a function of nodes usable in a formula."""

    def lifted(*operands: Any) -> Traced:
        result = result_of(ufuncs.on_numbers(build)(*map(as_node, operands)), operands)
        return Traced(result.node, extent=Extent.ROW) if result.node.op in nodes.REDUCTIONS else result

    return lifted


def _sample(value: Any) -> Any:
    return value.sample if isinstance(value, Traced) else value


def _kind(value: Any) -> str:
    """NumPy's letter for the kind of dtype, such as "b" for a mask."""
    return np.asarray(_sample(value)).dtype.kind


def _sample_of(operation: Callable[..., Any] | None, operands: Sequence[Any]) -> Any:
    samples = [_sample(value) for value in operands]
    try:
        with np.errstate(all="ignore"):
            result = None if operation is None else operation(*samples)
    except (ArithmeticError, TypeError, ValueError):  # NumPy has no type for it, as for -mask.
        result = None
    if result is None:
        return _FLOATS if any(isinstance(sample, np.ndarray) for sample in samples) else np.float64(1)
    # Only the type matters, and ones are safe in every later operation.
    return np.ones_like(result) if isinstance(result, np.ndarray) else type(result)(1)


def _extent_of(operands: Sequence[Any]) -> tuple[Extent, bool]:
    """The extent of an elementwise result, and whether it lacks the row's axis."""
    varying = [value for value in operands if isinstance(value, Traced) and value.extent]
    dropped = {value.dropped for value in varying}
    if len(dropped) > 1:
        raise FormulaError(
            "a reduction without keepdims=True has lost the row's axis, and so can only be returned: "
            "write axis=-1, keepdims=True"
        )
    return functools.reduce(operator.or_, (value.extent for value in varying), Extent.SINGLE), any(dropped)


def _ufunc(name: str, operation: Callable[..., Any], operands: Sequence[Any]) -> Any:
    if name not in (*ufuncs.UFUNCS, *ufuncs.BITWISE, "add", "multiply"):
        refuse(name)
    for value in operands:
        if isinstance(value, Vector):
            return value.mapped(operation, operands)
        if type(value) in (np.ndarray, list, tuple) and np.ndim(value):
            for other in operands:
                _signal_vector(other, "arithmetic with an array")
    args, masks = [as_node(value) for value in operands], [_kind(value) == "b" for value in operands]
    sample = _sample_of(operation, operands)
    if name in ufuncs.BITWISE and not all(masks):
        advice = "x ** 2 for a power" if name == "bitwise_xor" else "(a != 0) & (b != 0), with the brackets"
        raise FormulaError(f"&, |, ^ and ~ take masks only: write {advice}")
    if name == "reciprocal" and _kind(sample) != "f":
        raise FormulaError("np.reciprocal of an integer is an integer: write 1 / a")
    if name == "add":
        node = ufuncs.add(args[0], args[1], _kind(sample) == "b")
    elif name == "multiply":
        node = ufuncs.multiply(args[0], args[1], masks)
    else:
        node = ufuncs.UFUNCS[ufuncs.BITWISE.get(name, name)](*args)
    return Traced(node, sample, *_extent_of(operands))


def _define_operators() -> None:
    """The samples go through Python's operator and not the ufunc, so that a float stays a Python float."""

    def method(ufunc: str, operation: Callable[..., Any], reflected: bool = False) -> Callable[..., Traced]:
        return lambda *operands: _ufunc(ufunc, operation, operands[::-1] if reflected else operands)

    def in_place(plain: Callable[..., Traced]) -> Callable[..., Traced]:
        return lambda self, other: self.overwritten(plain(self, other))

    binary = {"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "pow": "power"}
    binary |= {"floordiv": "floor_divide", "mod": "remainder", "matmul": "matmul"}
    binary |= {"and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor"}
    others = {"lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal", "eq": "equal"}
    others |= {"ne": "not_equal", "neg": "negative", "pos": "positive", "abs": "absolute", "invert": "invert"}
    for name, ufunc in (binary | others).items():
        # Python's ~True is -2, which no formula means.
        operation = np.invert if name == "invert" else getattr(operator, f"__{name}__")
        setattr(Traced, f"__{name}__", method(ufunc, operation))
        if name in binary:
            setattr(Traced, f"__r{name}__", method(ufunc, operation, reflected=True))
            setattr(_TracedArray, f"__i{name}__", in_place(method(ufunc, operation)))


_define_operators()


def _where(condition: Any, x: Any = None, y: Any = None) -> Traced:
    if x is None or y is None:
        raise FormulaError("a formula cannot find indices: write np.where(condition, a, b)")
    node = p.where(as_condition(as_node(condition)), as_number(as_node(x)), as_number(as_node(y)))
    return result_of(node, (condition, x, y), np.where)


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    a = a.__copy__() if low is None and isinstance(a, Traced) else a if low is None else np.maximum(a, low)
    return a if high is None else np.minimum(a, high)


def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = _where(condition, choice, default)
    return default


def _piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **options: Any) -> Any:
    """A later condition wins, and one function more than there are conditions serves for the rest."""
    if len(funclist) - len(condlist) not in (0, 1):
        raise FormulaError("np.piecewise takes one function for each condition, and at most one more")
    if _kind(x) != "f":
        raise FormulaError("np.piecewise would round its result to x's integer type: write np.select")
    pieces = [f(np.copy(x), *args, **options) if callable(f) else f for f in funclist]
    called = [as_node(piece) for piece, f in zip(pieces, funclist, strict=True) if callable(f)]
    if any(node.op in nodes.REDUCTIONS for node in nodes.walk(called, known=[as_node(x)])):
        raise FormulaError("a function in np.piecewise sees only part of a row: reduce outside it")
    result = np.full_like(x, pieces[-1] if len(pieces) > len(condlist) else 0)
    for condition, piece in zip(condlist, pieces, strict=False):
        result = _where(condition, piece, result)
    return result


def _nan_to_num(x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    if _kind(x) != "f":
        return x.__copy__() if copy else x
    limit = as_written(LARGEST_INPUT, p.limit("max")) if as_node(x).varies else p.limit("max")
    largest: Any = Traced(limit, 1.0, Extent.SINGLE)
    finite = _where(x < -largest, -largest if neginf is None else neginf, x)
    finite = _where(x > largest, largest if posinf is None else posinf, finite)
    result = _where(np.isnan(x), nan, finite)
    return x.overwritten(result) if isinstance(x, _TracedArray) and not copy else result


def _is_narrow(dtype: np.dtype[Any]) -> bool:
    """Whether it is a float with fewer digits than nonlin ever computes with."""
    return dtype.kind not in "biu" and dtype.itemsize < 4


def _astype(a: Any, dtype: Any, copy: bool = True) -> Traced:
    dtype = np.dtype(float if dtype is _COMPUTE_TYPE else dtype)
    node = written = as_number(as_node(a))
    if dtype.kind not in "biuf" and not _is_narrow(dtype):
        raise FormulaError(f"a formula works on real numbers, not on {dtype}")
    if not isinstance(a, Traced):
        node = const(float(np.array(a).astype(dtype))) if dtype.kind != "f" or _is_narrow(dtype) else node
    elif not copy and dtype == np.asarray(a.sample).dtype:
        return a
    elif dtype.kind == "b":
        node = as_number(as_condition(a.node))
    elif _kind(a) != "b" and _is_narrow(dtype):
        raise FormulaError(f"a formula cannot round to {dtype}: leave the cast out, and pass {dtype} input")
    elif _kind(a) not in "biu" and dtype.kind in "iu":
        raise FormulaError("a formula computes in floats: to drop a fraction, write np.trunc(x)")
    node = node if node is written else as_written(node, written)
    return result_of(node, [a], lambda sample: np.asarray(sample).astype(dtype)[()])


def _full_like(a: Any, fill_value: Any, dtype: Any = None) -> Traced:
    filled = _astype(fill_value, np.asarray(_sample(a)).dtype if dtype is None else dtype)
    return result_of(filled.node, [a, filled], lambda a, fill: np.ones_like(a, np.asarray(fill).dtype))


def _is_last(axis: Any) -> bool:
    return not isinstance(axis, Traced) and axis in (-1, (-1,))


def _along_row(args: Sequence[Any], options: dict[str, Any]) -> bool:
    return _is_last(args[1] if len(args) > 1 else options.get("axis"))


def _reduce(function: Callable[..., Any], *args: Any, **options: Any) -> Traced:
    name = function.__name__
    given = dict(inspect.signature(function).bind(*args, **options).arguments)
    a, axis, keepdims = given.pop(next(iter(given))), given.pop("axis", None), given.pop("keepdims", False)
    if not _is_last(axis):
        pair = f", or np.{name[-3:]}imum(a, b) for two values" if name[-3:] in ("max", "min") else ""
        found = "no axis" if axis is None else f"axis={axis!r}"
        raise FormulaError(
            f"a formula reduces along the last axis only, but {name} has {found}: write axis=-1, "
            f"keepdims=True, and choose another axis when you call the function{pair}"
        )
    if not isinstance(a, Traced) or Extent.COLUMN not in a.extent:
        raise FormulaError(f"{name} needs a whole row, but got a single value, or one for each row")
    if (dtype := given.pop("dtype", None)) is not None:
        a = _astype(a, dtype)
    build = REDUCTIONS[name]
    if unknown := given.keys() - inspect.signature(build).parameters.keys():
        raise FormulaError(f"{name} takes no {min(unknown)}= in a formula: choose entries with np.where")
    if any(isinstance(value, Traced) for value in given.values()):
        raise FormulaError(f"the options of {name} must be constants, and not parameters")
    sample = _sample_of(lambda a: function(a.ravel()[:1], axis=-1, keepdims=True), [a])
    return Traced(build(as_number(a.node), **given), sample, Extent.ROW, not keepdims)


def _squeeze(a: Traced, axis: Any = None) -> Traced:
    if not _is_last(axis) or a.extent != Extent.ROW or a.dropped:
        raise FormulaError("a formula can squeeze only axis=-1, of a reduction that has keepdims=True")
    return Traced(a.node, a.sample, a.extent, dropped=True)


class _RowShape:
    """`x.shape`, of which a formula may know only the last entry."""

    def __getitem__(self, axis: Any) -> Traced:
        if not _is_last(axis):
            refuse("len")
        return Traced(p.row_length(), 1, Extent.SINGLE)

    def __eq__(self, other: object = None) -> NoReturn:
        refuse("len")

    __len__ = __iter__ = __eq__


def _shape(a: Traced, question: str) -> Any:
    """The shape, ndim, size or len of a stand-in. A parameter answers for its sample."""
    if Extent.ROW not in a.extent:
        if type(a.sample) is Unshaped:
            raise FormulaError("the parameter's shape is not known")
        return len(a.sample) if question == "len" else getattr(np, question)(a.sample)
    if question != "shape" or a.extent != Extent.ELEMENT:
        refuse("len" if question == "shape" else question)
    return _RowShape()


# NumPy's functions. Those that an ndarray has as methods are also a stand-in's methods.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **OF_VECTORS,
    "where": _where,
    "clip": _clip,
    "select": _select,
    "piecewise": _piecewise,
    "nan_to_num": _nan_to_num,
    "sinc": lift(ufuncs.sinc),
    "astype": _astype,
    "copy": lambda a, order="K": a.__copy__(),
    "squeeze": _squeeze,
    "round": lambda a, decimals=0: np.rint(a * 10.0**decimals) / 10.0**decimals,
    "full_like": _full_like,
    "zeros_like": lambda a, dtype=None: _full_like(a, 0, dtype),
    "ones_like": lambda a, dtype=None: _full_like(a, 1, dtype),
}
