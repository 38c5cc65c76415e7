"""Runs a NumPy formula on stand-ins for its arguments, and records the graph."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from nonlin.graph import primitives as p
from nonlin.graph.nodes import Node, apply, const


class FormulaError(TypeError):
    """A formula does something that cannot be compiled. The message says what to write instead."""


def as_node(value: Any) -> Node:
    if isinstance(value, Traced):
        return value.node
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if isinstance(value, bool | np.bool_):
        return const(bool(value))
    if isinstance(value, numbers.Real):
        return const(float(value))
    if isinstance(value, np.ndarray | list | tuple):
        raise FormulaError("a formula cannot hold an array: make it a keyword parameter, and pass it in")
    raise FormulaError(f"a formula works on real numbers, not on {value!r}")


def as_number(value: Any) -> Node:
    node = as_node(value)
    return p.where(node, 1, 0) if node.is_condition else node


def as_condition(value: Any) -> Node:
    node = as_node(value)
    return node if node.is_condition else ~p.equal(node, 0)


def lift(build: Callable[..., Node]) -> Callable[..., Any]:
    """Make a function of nodes usable in a formula."""
    return lambda *args: Traced(build(*map(as_number, args)))


def _multiply(a: Any, b: Any) -> Traced:
    # x * (x > 0) means a choice, and as one it lets nothing through from the other side.
    for switch, other in ((a, b), (b, a)):
        if as_node(switch).is_condition:
            return Traced(p.where(as_node(switch), as_number(other), 0))
    return Traced(as_node(a) * as_node(b))


def _add(a: Any, b: Any) -> Traced:
    if as_node(a).is_condition and as_node(b).is_condition:  # As in NumPy, True + True is True.
        return Traced(as_node(a) | as_node(b))
    return Traced(as_number(a) + as_number(b))


def _logaddexp2(a: Node, b: Node) -> Node:
    gap = p.where(p.equal(a, b), 0, abs(a - b))
    value = p.maximum(a, b) + p.log1p_unit(apply("exp2", -gap)) / math.log(2)
    return p.derived_as(value, apply("logaddexp", a * math.log(2), b * math.log(2)) / math.log(2))


def _logical(build: Callable[..., Node]) -> Callable[..., Traced]:
    return lambda *args: Traced(build(*map(as_condition, args)))


def _floor(x: Node) -> Node:
    return apply("floor", x)


def _primitive(op: str) -> Callable[..., Any]:
    return lift(lambda *args: apply(op, *args))


_SAME_NAME = (
    *("sqrt", "cbrt", "hypot", "copysign", "rint", "floor", "isnan", "logaddexp"),
    *("exp", "exp2", "expm1", "log", "log2", "log1p", "erf", "erfc"),
    *("sin", "cos", "tan", "arcsin", "arccos", "arctan"),
    *("sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh"),
)
_OTHER_NAME = {
    "subtract": "sub",
    "divide": "div",
    "negative": "neg",
    "absolute": "abs",
    "fabs": "abs",
    "power": "pow",
    "float_power": "pow",
    "maximum": "max",
    "minimum": "min",
    "less": "lt",
    "less_equal": "le",
    "equal": "eq",
    "expit": "sigmoid",
    "ndtr": "normal_cdf",
}

# By name, so that SciPy's ufuncs are understood without importing SciPy.
_UFUNCS: dict[str, Callable[..., Any]] = {
    **{name: _primitive(name) for name in _SAME_NAME},
    **{name: _primitive(op) for name, op in _OTHER_NAME.items()},
    "add": _add,
    "multiply": _multiply,
    "positive": lift(lambda x: x),
    "square": lift(lambda x: x * x),
    "reciprocal": lift(lambda x: 1 / x),
    "sign": lift(p.sign),
    "heaviside": lift(lambda x, at_zero: p.where(x > 0, 1, p.where(x < 0, 0, at_zero))),
    "fmax": lift(lambda a, b: p.where(p.isnan(a), b, p.where(p.isnan(b), a, p.maximum(a, b)))),
    "fmin": lift(lambda a, b: p.where(p.isnan(a), b, p.where(p.isnan(b), a, p.minimum(a, b)))),
    "ceil": lift(lambda x: -_floor(-x)),
    "trunc": lift(lambda x: p.copysign(_floor(abs(x)), x)),
    "log10": lift(lambda x: p.log(x) / math.log(10)),
    "logaddexp2": lift(_logaddexp2),
    "log_expit": lift(lambda x: -p.softplus(-x)),
    "greater": lift(lambda a, b: a > b),
    "greater_equal": lift(lambda a, b: a >= b),
    "not_equal": lift(lambda a, b: ~p.equal(a, b)),
    "isinf": lift(lambda x: p.equal(abs(x), math.inf)),
    "isfinite": lift(lambda x: abs(x) < math.inf),
    **dict.fromkeys(("logical_and", "bitwise_and"), _logical(lambda a, b: a & b)),
    **dict.fromkeys(("logical_or", "bitwise_or"), _logical(lambda a, b: a | b)),
    **dict.fromkeys(("logical_xor", "bitwise_xor"), _logical(lambda a, b: (a & ~b) | (b & ~a))),
    **dict.fromkeys(("logical_not", "invert"), _logical(lambda a: ~a)),
}


def _where(condition: Any, x: Any = None, y: Any = None) -> Traced:
    if x is None or y is None:
        raise FormulaError("a formula cannot find indices: write np.where(condition, a, b)")
    return Traced(p.where(as_condition(condition), as_number(x), as_number(y)))


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    a = a if low is None else np.maximum(a, low)
    return a if high is None else np.minimum(a, high)


def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = _where(condition, choice, default)
    return default


def _full_like(a: Any, fill_value: Any, dtype: Any = None) -> Traced:
    return Traced(as_number(fill_value))


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "where": _where,
    "clip": _clip,
    "select": _select,
    "round": lambda a, decimals=0: np.rint(a * 10.0**decimals) / 10.0**decimals,
    "full_like": _full_like,
    "zeros_like": lambda a, dtype=None: _full_like(a, 0),
    "ones_like": lambda a, dtype=None: _full_like(a, 1),
}

_ADVICE = {
    **dict.fromkeys(("max", "amax"), "for the larger of two values, write np.maximum(a, b)"),
    **dict.fromkeys(("min", "amin"), "for the smaller of two values, write np.minimum(a, b)"),
    "piecewise": "write np.where(condition, a, b) or np.select",
    "sinc": "write np.where(x == 0, 1, np.sin(np.pi * x) / (np.pi * x))",
    "remainder": "write a - b * np.floor(a / b)",
    "floor_divide": "write np.floor(a / b)",
    "arctan2": "write np.arctan(a / b)",
}


def _unsupported(name: str) -> NoReturn:
    general = (
        "each result may depend on one element only, through arithmetic, comparisons, np.where, np.clip, "
        "NumPy's exponential, logarithmic, trigonometric and hyperbolic ufuncs, nonlin.ops and Activations"
    )
    raise FormulaError(f"{name} is not supported in a formula: {_ADVICE.get(name, general)}")


class _ComputeType:
    """`x.dtype`, for `astype` and `dtype=`. It is no NumPy dtype, since one graph serves them all."""

    type = float


class Traced(np.lib.mixins.NDArrayOperatorsMixin):
    """What a formula sees in place of an array or a numeric parameter."""

    __slots__ = ("node",)
    dtype = _ComputeType()

    def __init__(self, node: Node) -> None:
        self.node = node

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        name = ufunc.__name__
        if method != "__call__" or name not in _UFUNCS:
            _unsupported(name if method == "__call__" else f"{name}.{method}")
        (target,) = options.pop("out", (None,))
        if options or not isinstance(target, Traced | None):
            raise FormulaError(f"np.{name} takes no options in a formula: write np.where(condition, a, b)")
        result = _UFUNCS[name](*inputs)
        if target is None:
            return result
        target.node = result.node  # As in `y *= 2`.
        return target

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function.__name__ not in _FUNCTIONS:
            _unsupported(function.__name__)
        return _FUNCTIONS[function.__name__](*args, **options)

    def clip(self, min: Any = None, max: Any = None) -> Any:
        return _clip(self, min, max)

    def copy(self) -> Traced:
        return Traced(self.node)

    def astype(self, dtype: Any) -> Traced:
        if dtype is not self.dtype and np.dtype(dtype).kind != "f" and not self.node.is_condition:
            raise FormulaError("a formula computes in floats: to drop a fraction, write np.trunc(x)")
        return Traced(as_number(self))

    def __bool__(self) -> NoReturn:
        raise FormulaError(
            "Python's if, and, or, max and min cannot test the input or a numeric parameter: "
            "write np.where(condition, a, b), & and |, np.maximum or np.minimum"
        )

    def __float__(self) -> NoReturn:
        raise FormulaError(
            "the math module and float() take single numbers: write np.exp(x) for math.exp(x), "
            "nonlin.ops.erf(x) for math.erf(x), and so on"
        )

    __round__ = __float__

    def __index__(self) -> NoReturn:
        raise FormulaError("a numeric parameter is a run-time float: write a count as a constant instead")

    def __array__(self, *args: Any, **options: Any) -> NoReturn:
        raise FormulaError("the input is an array already: leave out np.asarray, np.array or np.vectorize")

    def __getitem__(self, *arguments: Any) -> NoReturn:
        raise FormulaError("a formula cannot index: write np.where(condition, a, b) for y[condition] = a")

    __setitem__ = __getitem__

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"a formula's input has no attribute {name!r}: write NumPy functions of it")
        _unsupported(name)
