"""Writes a graph as mathematics, leaving out what is there only for floating point's sake.

SymPy does the algebra. The graph is converted node by node, so no text is ever parsed.
"""

import contextlib
import functools
import itertools
import math
import operator
from collections import Counter
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import sympy
from sympy.core.function import AppliedUndef
from sympy.core.parameters import distribute

from nonlin.facts.breaks import without_corrections
from nonlin.facts.printing import INNER_CHOICE, text
from nonlin.graph import primitives as p
from nonlin.graph.nodes import Node, rewrite, walk
from nonlin.graph.simplification import simplified
from nonlin.graph.textbook import is_clipped_against_overflow

_WORTH_NAMING = 24  # A part of this many characters gets a name if it occurs twice.
_LONGEST_PART = 200  # A longer part always gets one, or sharing could make the text exponentially long.


# SymPy is told only the name of each function, so it does not rewrite one in terms of others.
_named = sympy.Function
_exp, _log, _tanh, _sigmoid, _softplus, _Phi = map(
    _named, ("exp", "log", "tanh", "sigmoid", "softplus", "Phi")
)
_min, _max = _named("min"), _named("max")
_ROOT_TWO_PI = _named("sqrt")(2 * sympy.pi)
_CONSTANTS = {
    math.pi: sympy.pi,
    math.sqrt(2 * math.pi): _ROOT_TWO_PI,
    1 / math.sqrt(2 * math.pi): 1 / _ROOT_TWO_PI,
}


def _less(relation: Any, a: Any, b: Any) -> Any:
    """Every value counts as finite, which removes the guards against overflow."""
    if b == sympy.oo or a == -sympy.oo:
        return sympy.true
    return sympy.false if a == sympy.oo or b == -sympy.oo else relation(a, b)


def _given(condition: Any, expression: Any) -> Any:
    """The expression where the condition holds. For instance, max(x, 0) is x where x > 0."""
    for part in sympy.And.make_args(condition):
        if hasattr(part, "gts"):
            expression = expression.xreplace({_max(part.gts, part.lts): part.gts})
    return expression


def _where(condition: Any, a: Any, b: Any) -> Any:
    if hasattr(condition, "gts") and {a, b} == set(condition.args):
        return _min(a, b) if a == condition.lts else _max(a, b)
    if a.is_Piecewise and len(a.args) == 2 and a.args[1].expr == b:
        a, inner = a.args[0]
        condition = inner & _given(inner, condition)
    return sympy.Piecewise((a, condition), (b, True))


# These have the value of their first argument.
_ANNOTATIONS = ("usually", "rarely", "nan_guard", "with_slope", "derived_as", "stop_gradient")
# An operation that is not listed is written as a function of its own name.
_MEANINGS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "neg", "pow")},
    **dict.fromkeys(("mul", "times"), operator.mul),
    **dict.fromkeys(("div", "divide_no_nan"), operator.truediv),
    **{"and": sympy.And, "or": sympy.Or, "not": sympy.Not, "eq": sympy.Eq, "where": _where},
    "lt": functools.partial(_less, sympy.Lt),
    "le": functools.partial(_less, sympy.Le),
    "min": lambda a, b: a if b == sympy.oo else _min(a, b),
    "max": lambda a, b: a if b == -sympy.oo else _max(a, b),
    **dict.fromkeys(("bell", "rough_bell"), lambda x: _exp(-(x**2) / 2)),
    **dict.fromkeys(("normal_cdf", "rough_normal_cdf"), _Phi),
    **dict.fromkeys(("log1p", "log1p_unit"), lambda x: _log(1 + x)),
    **dict.fromkeys(("flushed_exp", "exp_nonpositive"), _exp),
    "normal_ramp": lambda x: x * _Phi(x),
    "sqrt": sympy.sqrt,
    "fma": lambda a, b, c: a * b + c,
    "expm1": lambda x: _exp(x) - 1,
    "exp2": lambda x: 2**x,
    "exp_remainder": lambda x: _exp(x) - 1 - x,
    "gaussian": lambda x: _exp(-(x**2)),
    "sigmoid_slope": lambda x: _sigmoid(x) * _sigmoid(-x),
    "tanh_softplus": lambda x: _tanh(_softplus(x)),
    "tanh_softplus_slope": lambda x: _sigmoid(x) * (1 - _tanh(_softplus(x)) ** 2),
    "tanh_exp": lambda x: _tanh(_exp(x)),
    "tanh_exp_slope": lambda x: _exp(x) * (1 - _tanh(_exp(x)) ** 2),
    "tanh_remainder": lambda x: x - _tanh(x),
    "log_cosh": lambda x: _log(_named("cosh")(x)),
    "sin_squared": lambda x: _named("sin")(x) ** 2,
    "hypot": lambda a, b: sympy.sqrt(a**2 + b**2),
}


def written(graph: Node) -> str:
    """One expression, followed by the definitions of long parts that occur more than once."""
    nodes = walk(rewrite([without_corrections(graph)], _familiar))
    taken = {node.value for node in nodes if not node.args}
    spare = itertools.chain("uvw", (f"u{i}" for i in itertools.count(2)))
    letters = (sympy.Symbol(name) for name in spare if name not in taken)
    parts: dict[Any, Any] = {}
    converted: dict[Node, Any] = {}
    with distribute(False):  # Otherwise (x + 1) / 2 becomes x / 2 + 1 / 2.
        for node in nodes:
            whole = converted[node] = _converted(node, [converted[arg] for arg in node.args])
            if node is not nodes[-1] and not node.is_condition and len(text(whole)) > _LONGEST_PART:
                parts[letter := next(letters)] = whole
                converted[node] = letter
        whole = _simplest(whole)
        while (repeated := _repeated_part(whole)) is not None:
            parts[letter := next(letters)] = repeated
            whole = whole.xreplace({repeated: letter})
        definitions = "; ".join(f"{letter} = {text(part)}" for letter, part in parts.items())
        return text(whole) + (f", where {definitions}" if parts else "")


def _familiar(node: Node) -> Node:
    """Drops annotations, folds constants, and writes the slope of tanh as textbooks do."""
    if node.op in _ANNOTATIONS:
        return node.args[0]
    if is_clipped_against_overflow(node):
        return node.args[0].args[0]
    if node.op == "mul" and node.args[0].is_const(4) and node.args[1].op == "sigmoid_slope":
        return 1 - p.power(p.tanh(0.5 * node.args[1].args[0]), 2)
    return simplified(node)


def _converted(node: Node, args: list[Any]) -> Any:
    if node.op == "const":
        return sympy.S(node.value) if isinstance(node.value, bool) else _number(node.value)
    if not args:
        is_largest = node.op == "limit" and node.value in ("max", "max_of_input")
        return sympy.oo if is_largest else sympy.Symbol(str(node.value or node.op))
    if node.op in ("lt", "le", "eq"):  # SymPy would expand a choice within a comparison, very slowly.
        args = [arg.replace(sympy.Piecewise, _named(INNER_CHOICE)) for arg in args]
    if node.op in _MEANINGS:
        with contextlib.suppress(TypeError):  # SymPy refuses to compare with NaN.
            return _MEANINGS[node.op](*args)
    call = _named(node.op)(*args)
    return sympy.Ne(call, 0) if node.is_condition else call


def _number(value: float) -> Any:
    """A fraction for small whole numbers, a half, and those like 1 / 6 that have no short decimal form."""
    if value in _CONSTANTS or not abs(value) < 1e4:
        return _CONSTANTS.get(value, sympy.Float(value))
    simple = Fraction(value).limit_denominator(100)
    is_fraction = float(simple) == value and (simple.denominator <= 2 or len(repr(value)) > 12)
    return (
        sympy.Rational(simple) if is_fraction and (abs(value) < 1 or value % 1 != 0.5) else sympy.Float(value)
    )


def _simplest(expression: Any) -> Any:
    """The expression as a list of cases, unless that is much longer.

    SymPy's general `simplify` is not used: on a user's formula it can take minutes.
    """
    expression = expression.xreplace({n: _number(float(n)) for n in expression.atoms(sympy.Float)})
    if len(text(expression)) > _LONGEST_PART or not 0 < len(expression.atoms(sympy.Piecewise)) <= 3:
        return expression
    forms = [_as_cases(expression)]
    with distribute(True):
        forms += _by_intervals(expression)
    best = min(forms, key=lambda form: len(text(form)))
    return best if len(text(best)) < 1.3 * len(text(expression)) else expression


def _as_cases(expression: Any) -> Any:
    """Moves each choice to the outside. SymPy's `piecewise_fold` would run `simplify` on the conditions."""
    choice = next((part for part in sympy.preorder_traversal(expression) if part.is_Piecewise), None)
    if choice is None:
        return expression
    cases = [(_given(when, expression.xreplace({choice: value})), when) for value, when in choice.args]
    return sympy.Piecewise(*((_as_cases(value), when) for value, when in cases))


def _by_intervals(expression: Any) -> list[Any]:
    """For straight pieces in x alone, as in hard_swish's slope, a form with a case for each interval."""
    if len(expression.free_symbols) != 1 or expression.atoms(sympy.Pow, sympy.Float):
        return []
    if {call.func for call in expression.atoms(AppliedUndef)} - {_min, _max}:
        return []
    exact = expression.replace(_min, sympy.Min).replace(_max, sympy.Max).rewrite(sympy.Piecewise)
    return [sympy.piecewise_fold(exact).simplify()]


def _repeated_part(expression: Any) -> Any:
    uses = Counter(part for part in sympy.preorder_traversal(expression) if isinstance(part, sympy.Expr))
    repeated = [part for part, count in uses.items() if count > 1 and len(text(part)) >= _WORTH_NAMING]
    return min(repeated, key=lambda part: len(text(part)), default=None)
