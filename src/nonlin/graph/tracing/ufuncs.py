"""The graph of each NumPy and SciPy ufunc. They go by name, so that SciPy is never imported."""

import math
from collections.abc import Callable

from nonlin.graph import primitives as p
from nonlin.graph.nodes import Node, apply
from nonlin.graph.tracing.spelling import as_written, testing_for_nan

_Build = Callable[..., Node]


def as_number(node: Node) -> Node:
    return p.where(node, 1, 0) if node.is_condition else node


def as_condition(node: Node) -> Node:
    return node if node.is_condition else ~p.equal(node, 0)


def on_numbers(build: _Build) -> _Build:
    return lambda *nodes: build(*map(as_number, nodes))


def _on_conditions(build: _Build) -> _Build:
    return lambda *nodes: build(*map(as_condition, nodes))


def _primitive(op: str) -> _Build:
    return on_numbers(lambda *nodes: apply(op, *nodes))


def add(a: Node, b: Node, gives_mask: bool) -> Node:
    """In NumPy, True + True is True. Between Python's own bools it is 2."""
    either, total = as_condition(a) | as_condition(b), as_number(a) + as_number(b)
    if a.is_condition and b.is_condition:
        return either if gives_mask else as_written(total, as_number(either))
    return as_written(as_number(either), total) if gives_mask else total


def multiply(a: Node, b: Node, masks: list[bool]) -> Node:
    """x * (x > 0) means a choice, and as one it lets nothing through from the side that is not chosen."""
    for switch, other in ((a, b), (b, a)):
        if switch.is_condition:
            return p.where(switch, as_number(other), 0)
    for switch, other, is_mask in ((a, b, masks[0]), (b, a, masks[1])):
        if is_mask:  # Arithmetic on masks has made it a 0 or a 1.
            return as_written(p.where(as_condition(switch), other, 0), a * b)
    return a * b


def _logaddexp2(a: Node, b: Node) -> Node:
    gap = p.where(p.equal(a, b), 0, abs(a - b))
    value = p.maximum(a, b) + p.log1p_unit(apply("exp2", -gap)) / math.log(2)
    return p.derived_as(value, apply("logaddexp", a * math.log(2), b * math.log(2)) / math.log(2))


def sinc(x: Node) -> Node:
    """sin(pi x) / (pi x). Near 0 it is its series, whose derivatives do not cancel as a quotient's do."""
    whole = p.stop_gradient(p.rint(x))
    rest = x - whole  # This is exact, and sin(pi x) is sin(pi rest) but for its sign.
    series = p.polynomial(rest * rest, [(-(math.pi**2)) ** k / math.factorial(2 * k + 1) for k in range(12)])
    sign = 1 - 2 * abs(whole - 2 * p.rint(0.5 * whole))
    value = p.where(p.equal(whole, 0), series, sign * rest * series / x)
    return as_written(value, apply("sinc", x))


def _heaviside(x: Node, at_zero: Node) -> Node:
    step = p.where(x > 0, 1, p.where(x < 0, 0, at_zero))
    return as_written(p.nan_guard(step, x), step)


def _ignoring_nan(extreme: _Build) -> _Build:
    return lambda a, b: testing_for_nan(p.where(p.isnan(a), b, p.where(p.isnan(b), a, extreme(a, b))))


def _equal(a: Node, b: Node) -> Node:
    return testing_for_nan(p.equal(a, b)) if a is b else p.equal(a, b)


_SAME_NAME = (
    *("sqrt", "cbrt", "hypot", "copysign", "rint", "floor", "logaddexp", "remainder"),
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
    "expit": "sigmoid",
    "ndtr": "normal_cdf",
}
_COMPOSED: dict[str, _Build] = {
    "positive": lambda x: x,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "sign": p.sign,
    "floor_divide": p.floor_divide,
    "fmod": lambda a, b: p.where(a < 0, -p.remainder(-a, abs(b)), p.remainder(a, abs(b))),
    "heaviside": _heaviside,
    "fmax": _ignoring_nan(p.maximum),
    "fmin": _ignoring_nan(p.minimum),
    "ceil": lambda x: -p.floor(-x),
    "trunc": lambda x: p.copysign(p.floor(abs(x)), x),
    "log10": lambda x: p.log(x) / math.log(10),
    "logaddexp2": _logaddexp2,
    "log_expit": lambda x: -p.softplus(-x),
    "greater": lambda a, b: a > b,
    "greater_equal": lambda a, b: a >= b,
    "equal": _equal,
    "not_equal": lambda a, b: ~_equal(a, b),
    "isnan": lambda x: testing_for_nan(p.isnan(x)),
    "isinf": lambda x: p.equal(abs(x), math.inf),
    "isfinite": lambda x: testing_for_nan(abs(x) < math.inf),
}
_LOGICAL: dict[str, _Build] = {
    "logical_and": lambda a, b: a & b,
    "logical_or": lambda a, b: a | b,
    "logical_xor": lambda a, b: (a & ~b) | (b & ~a),
    "logical_not": lambda a: ~a,
}

# On masks, these are the logical functions.
BITWISE = {"invert": "logical_not"} | {f"bitwise_{op}": f"logical_{op}" for op in ("and", "or", "xor")}

# `add` and `multiply` are not here, because they also need to know which values are masks.
UFUNCS: dict[str, _Build] = {
    **{name: _primitive(name) for name in _SAME_NAME},
    **{name: _primitive(op) for name, op in _OTHER_NAME.items()},
    **{name: on_numbers(build) for name, build in _COMPOSED.items()},
    **{name: _on_conditions(build) for name, build in _LOGICAL.items()},
}
