"""Translates expanded graphs into C statements."""

import collections
import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from nonlin.backends import portable
from nonlin.graph.approximations import library
from nonlin.graph.expansion import Dialect
from nonlin.graph.nodes import Node, apply, walk
from nonlin.graph.precision import SINGLE, Precision

Names: TypeAlias = dict[Node, str]  # The variable or array entry that holds each node.

# The operations that math.h has, by the names of its functions for doubles.
FUNCTIONS = {
    **{op: op for op in ("exp", "exp2", "expm1", "log", "log2", "log1p", "pow", "sqrt", "cbrt", "hypot")},
    **{op: op for op in ("erf", "erfc", "floor", "rint", "fmod", "copysign")},
    **{op: op for op in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"arc{op}": f"a{op}" for op in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{"abs": "fabs", "exact_fma": "fma"},
}

# fminf and fmaxf would drop a NaN, so min and max are left to become comparisons.
DIALECT = Dialect(
    frozenset({*FUNCTIONS, "row_sorted", "row_cumsum"}),
    {
        **portable.DIALECT.own,
        **library.APPROXIMATIONS,
        # Being fma's addend also keeps a compiler from fusing the product into a sum that needs it rounded.
        "product_error": lambda precision, a, b: apply("exact_fma", a, b, -(a * b)),
    },
)

# How tightly each kind of expression binds, from the loosest.
_CHOICE, _LOGIC, _COMPARISON, _SUM, _PRODUCT, _PREFIX, _ATOM = range(7)
_INFIX = {
    **{"or": ("||", _LOGIC), "and": ("&&", _LOGIC)},
    **{"lt": ("<", _COMPARISON), "le": ("<=", _COMPARISON), "eq": ("==", _COMPARISON)},
    **{"add": ("+", _SUM), "sub": ("-", _SUM), "mul": ("*", _PRODUCT), "div": ("/", _PRODUCT)},
}
_LONGEST_TERM = 36  # characters. A longer part of an expression gets a variable, which keeps lines short.


class _Term(NamedTuple):
    text: str
    binding: int = _ATOM

    def at_least(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


class Code:
    """The lines of a header. Variables are numbered, so no name of a user's reaches a function's body."""

    def __init__(self, precision: Precision) -> None:
        self.precision = precision
        self.float, self._suffix = ("float", "f") if precision is SINGLE else ("double", "")
        self.lines: list[str] = []
        self._numbers, self._depth = itertools.count(), 0

    def line(self, text: str = "") -> None:
        self.lines.append("    " * self._depth + text)

    @contextlib.contextmanager
    def block(self, head: str, end: str = "}") -> Iterator[None]:
        self.line(f"{head} {{")
        self._depth += 1
        yield
        self._depth -= 1
        self.line(end)

    def function(self, signature: str) -> contextlib.AbstractContextManager[None]:
        self._numbers = itertools.count()
        self.line()
        return self.block(f"static inline {signature}")

    def loop(self, count: int, index: str = "i") -> contextlib.AbstractContextManager[None]:
        return self.block(f"for (int {index} = 0; {index} < {count}; {index}++)")

    def new_name(self, stem: str) -> str:
        return f"{stem}{next(self._numbers)}"

    def literal(self, value: float) -> str:
        """The shortest digits that a compiler reads as the same float."""
        value = self.precision.round(float(value))
        if not math.isfinite(value):
            return "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"
        digits = np.format_float_scientific(np.dtype(self.precision.name).type(value))
        return repr(float(digits)) + self._suffix

    def evaluate(self, root: Node, names: Names, keep: Sequence[Node] = ()) -> str:
        """An expression for the root. Shared parts, and those to `keep`, get variables in `names`."""
        nodes = walk([root], known=names)
        uses = collections.Counter(arg for node in nodes for arg in node.args)
        terms = {node: _Term(name) for node, name in names.items()}
        for node in nodes:
            term = terms[node] = self._term(node, [terms[arg] for arg in node.args])
            is_long = node is not root and len(term.text) > _LONGEST_TERM
            if node.args and (uses[node] > 1 or is_long or node in keep):
                names[node] = self.new_name("v")
                self.line(f"const {'int' if node.is_condition else self.float} {names[node]} = {term.text};")
                terms[node] = _Term(names[node])
        return terms[root].text

    def _term(self, node: Node, args: list[_Term]) -> _Term:
        if node.op in FUNCTIONS:
            return _Term(f"{FUNCTIONS[node.op]}{self._suffix}({', '.join(arg.text for arg in args)})")
        if node.op in _INFIX:
            symbol, binding = _INFIX[node.op]
            # Regrouping floats would change the result, and compilers warn of && inside || without brackets.
            left, right = args[0].at_least(max(binding, _COMPARISON)), args[1].at_least(binding + 1)
            if binding == _COMPARISON and node.args[0].op == "const":  # People write x > 0, and not 0 < x.
                left, symbol, right = right, symbol.replace("<", ">"), left
            return _Term(f"{left} {symbol} {right}", binding)
        match node.op:
            case "const":
                text = str(int(node.value)) if node.is_condition else self.literal(node.value)
                return _Term(text, _PREFIX if text.startswith("-") else _ATOM)
            case "neg" | "not":
                return _Term(("-" if node.op == "neg" else "!") + args[0].at_least(_ATOM), _PREFIX)
            case "isnan":
                return _Term(f"isnan({args[0].text})")
            case "where":
                return _Term("{} ? {} : {}".format(*(arg.at_least(_LOGIC) for arg in args)), _CHOICE)
        raise NotImplementedError(f"no C expression for {node.op!r}")
