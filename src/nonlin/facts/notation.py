"""Writes a graph as mathematics, leaving out what is there only for floating point's sake."""

import math
from collections import Counter
from collections.abc import Callable
from fractions import Fraction

from nonlin.graph import primitives as p
from nonlin.graph.nodes import Node, apply, const, rewrite, walk
from nonlin.graph.simplification import simplified

_PI = apply("param", value="pi")


def _square(x: Node) -> Node:
    return p.power(x, 2)


_MEANINGS: dict[str, Callable[..., Node]] = {
    **dict.fromkeys(
        ("usually", "with_slope", "derived_as", "stop_gradient", "nan_guard"), lambda value, *_: value
    ),
    **dict.fromkeys(("bell", "rough_bell"), lambda x: p.exp(-_square(x) / 2)),
    "normal_ramp": lambda x: x * apply("Phi", x),
    **dict.fromkeys(("normal_cdf", "rough_normal_cdf"), lambda x: apply("Phi", x)),
    **dict.fromkeys(("log1p", "log1p_unit"), lambda x: p.log(1 + x)),
    "times": lambda a, b: a * b,
    "divide_no_nan": lambda a, b: a / b,
    "fma": lambda a, b, c: a * b + c,
    "expm1": lambda x: p.exp(x) - 1,
    "exp2": lambda x: p.power(2, x),
    "exp_remainder": lambda x: p.exp(x) - 1 - x,
    "gaussian": lambda x: p.exp(-_square(x)),
    "sigmoid_slope": lambda x: p.sigmoid(x) * p.sigmoid(-x),
    "tanh_softplus": lambda x: p.tanh(p.softplus(x)),
    "tanh_softplus_slope": lambda x: p.sigmoid(x) * (1 - _square(p.tanh(p.softplus(x)))),
    "tanh_remainder": lambda x: x - p.tanh(x),
    "log_cosh": lambda x: p.log(p.cosh(x)),
    "sin_squared": lambda x: _square(p.sin(x)),
    "hypot": lambda a, b: p.sqrt(_square(a) + _square(b)),
}
_CONSTANTS = {
    1 / math.sqrt(2 * math.pi): 1 / p.sqrt(2 * _PI),
    math.sqrt(2 * math.pi): p.sqrt(2 * _PI),
    math.pi: _PI,
}

_CHOICE, _OR, _AND, _NOT, _COMPARISON, _SUM, _PRODUCT, _SIGN, _POWER, _ATOM = range(10)
_INFIX = {
    **{"or": (" or ", _OR), "and": (" and ", _AND), "pow": ("^", _POWER)},
    **{"lt": (" < ", _COMPARISON), "le": (" <= ", _COMPARISON), "eq": (" == ", _COMPARISON)},
    **{"add": (" + ", _SUM), "sub": (" - ", _SUM), "mul": (" * ", _PRODUCT), "div": (" / ", _PRODUCT)},
}
_WORTH_NAMING = 24  # Characters.


def written(graph: Node) -> str:
    """One expression, followed by the definitions of long parts that occur more than once."""
    (graph,) = rewrite([without_corrections(graph)], _familiar)
    while (tidier := rewrite([graph], _tidied)[0]) is not graph:
        graph = tidier
    nodes = walk([graph])
    uses = Counter(arg for node in nodes for arg in node.args)
    taken = {node.value for node in nodes if not node.args}
    letters = (
        name for name in ("u", "v", "w", *(f"u{i}" for i in range(2, len(nodes)))) if name not in taken
    )
    texts: dict[Node, tuple[str, int]] = {}
    definitions = []
    for node in nodes:
        text, _ = texts[node] = _text(node, texts)
        if uses[node] > 1 and len(text) >= _WORTH_NAMING:
            texts[node] = (next(letters), _ATOM)
            definitions.append(f"{texts[node][0]} = {text}")
    return texts[graph][0] + (f", where {'; '.join(definitions)}" if definitions else "")


def without_corrections(graph: Node) -> Node:
    """A held value that is built from rounding errors is a correction, and exactly it is 0."""

    def rule(node: Node) -> Node:
        is_correction = node.op == "stop_gradient" and any(
            part.op == "product_error" for part in walk([node])
        )
        return const(0.0) if is_correction else node

    return rewrite([graph], rule)[0]


def _familiar(node: Node) -> Node:
    """Patterns that tidying would take apart."""
    if node.op == "mul" and node.args[0].is_const(4) and node.args[1].op == "sigmoid_slope":
        return 1 - _square(p.tanh(0.5 * node.args[1].args[0]))
    return _CONSTANTS.get(node.value, node) if node.op == "const" else node


def _tidied(node: Node) -> Node:
    if node.op in _MEANINGS:
        return _MEANINGS[node.op](*node.args)
    if node.op == "limit" and node.value == "max":
        return const(math.inf)
    match node.op, node.args:
        case "mul", (a, b) if a.is_const(0) or b.is_const(0):
            return const(0.0)
        case "mul", (a, b) if b.op == "div" and b.args[1] is a:
            return b.args[0]
        case "mul", (a, b) if a is b:
            return _square(a)
        case "mul", (a, b) if b.op == "const" and a.op != "const":
            return b * a
        case "mul", (a, b) if a.op == "const" and b.op == "mul" and b.args[0].op == "const":
            return const(a.value * b.args[0].value) * b.args[1]
        case "mul", (a, b) if b.op == "div" and b.args[0].is_const(1):
            return a / b.args[1]
        case "mul", (a, b) if a.op == "div" and a.args[0].is_const(1):
            return b / a.args[1]
        case "mul", (a, b) if b.op == "mul" and b.args[0].op == "const":
            return b.args[0] * (a * b.args[1])
        case "mul", (a, b) if a.op == "mul" and a.args[0].op == "const":
            return a.args[0] * (a.args[1] * b)
        case "mul", (a, b) if a.op == "neg":
            return -(a.args[0] * b)
        case "mul", (a, b) if b.op == "neg":
            return -(a * b.args[0])
        case "mul", (a, b) if b.op == "where" and b.args[2].is_const(0):
            return p.where(b.args[0], a * b.args[1], 0)
        case "pow", (a, b) if a.op == "div" and a.args[0].is_const(1) and b.is_const(2):
            return 1 / _square(a.args[1])
        case "div", (a, b) if a.op == "mul" and a.args[0] is b:
            return a.args[1]
        case "div", (a, b) if a.op == "neg":
            return -(a.args[0] / b)
        case "sub", (a, b) if a.is_const(0):
            return -b
        case "sub", (a, b) if b.op == "neg":
            return a + b.args[0]
        case (("add" | "sub"), (a, b)) if b.op == "mul" and b.args[0].op == "const" and b.args[0].value < 0:
            return apply("sub" if node.op == "add" else "add", a, -b.args[0].value * b.args[1])
        case "sub", (a, b) if b.op == "where" and not a.args:
            return p.where(b.args[0], a - b.args[1], a - b.args[2])
        case "where", (outer, a, b) if a.op == "where" and a.args[2] is b:
            return p.where(a.args[0] & _given(a.args[0], outer), *a.args[1:])
        case "where", (condition, a, b) if _given(condition, a) is not a:
            return p.where(condition, _given(condition, a), b)
        case "add", (a, b) if a is b:
            return 2 * a
        case "add", (a, b) if b.op == "neg":
            return a - b.args[0]
        case "div", (a, b) if b.op == "const" and a.op != "const":
            return a if b.is_const(1) else node
        case (("min" | "max"), (a, b)) if b.is_const(math.inf if node.op == "min" else -math.inf):
            return a
        case (("lt" | "le"), (a, b)) if a.is_const(math.inf) or b.is_const(math.inf):
            return const(b.is_const(math.inf))
        case "where", (condition, a, b) if condition.op == "lt" and {a, b} == set(condition.args):
            return p.minimum(a, b) if a is condition.args[0] else p.maximum(a, b)
    return simplified(node)


def _given(condition: Node, node: Node) -> Node:
    """The node where the condition holds: past a bound, the maximum with that bound is its argument."""
    known = {p.maximum(*condition.args[::-1]): condition.args[1]} if condition.op == "lt" else {}
    return rewrite([node], lambda part: known.get(part, part))[0]


def _text(node: Node, texts: dict[Node, tuple[str, int]]) -> tuple[str, int]:
    """The node in writing, and how tightly that binds."""

    def part(argument: Node, at_least: int) -> str:
        text, tightness = texts[argument]
        return text if tightness >= at_least else f"({text})"

    match node.op, node.args:
        case "const", _:
            return _constant(node.value)
        case _, ():
            return str(node.value), _ATOM
        case "where", (condition, a, b):
            return f"{part(a, _OR)} if {part(condition, _OR)} else {part(b, _CHOICE)}", _CHOICE
        case "neg", (a,):
            return f"-{part(a, _PRODUCT)}", min(max(texts[a][1], _PRODUCT), _SIGN)
        case "not", (a,):
            return f"not {part(a, _ATOM)}", _NOT
        case "min", (a, high) if a.op == "max":
            return f"clip({', '.join(part(arg, _CHOICE) for arg in (*a.args, high))})", _ATOM
        case "and", (a, b) if a.op == b.op == "lt" and a.args[1] is b.args[0]:
            return " < ".join(part(arg, _SUM) for arg in (*a.args, b.args[1])), _COMPARISON
        case (("lt" | "le"), (a, b)) if b.varies and not a.varies:
            return f"{part(b, _SUM)} {'>' if node.op == 'lt' else '>='} {part(a, _SUM)}", _COMPARISON
        case op, (a, b) if op in _INFIX:
            sign, tightness = _INFIX[op]
            left, right = op in ("pow", "lt", "le", "eq"), op not in ("add", "mul", "and", "or")
            return part(a, tightness + left) + sign + part(b, tightness + right), tightness
    return f"{node.op}({', '.join(part(arg, _CHOICE) for arg in node.args)})", _ATOM


def _constant(value: float) -> tuple[str, int]:
    text = str(value) if isinstance(value, bool) else f"{value + 0:.10g}"
    if len(text) > 8 and float(simple := Fraction(value).limit_denominator(100)) == value:
        return str(simple), _PRODUCT
    return text, _SIGN if value < 0 else _ATOM
