"""Prints a SymPy expression in the docs' notation: Python's, with ^ for a power."""

import re
from typing import Any

import sympy
from sympy.printing.precedence import PRECEDENCE
from sympy.printing.str import StrPrinter

INNER_CHOICE = "choice"  # A function of this name has the arguments of a Piecewise, and prints as one.


def text(expression: Any) -> str:
    return re.sub(r"[*/]", r" \g<0> ", _Printer().doprint(expression).replace("**", "^"))


def _xs(expression: Any) -> list[Any]:
    """The symbol x in a list, which is empty if the expression does not depend on it."""
    return [symbol for symbol in expression.free_symbols if symbol.name == "x"]


class _Printer(StrPrinter):  # type: ignore[misc]
    """SymPy calls the method that is named after an expression's class."""

    def parenthesize(self, item: Any, level: int, strict: bool = False) -> str:
        return str(self._operand(item) if item.is_Piecewise else super().parenthesize(item, level, strict))

    def _operand(self, item: Any) -> str:
        return f"({self._print(item)})" if item.is_Piecewise else str(self._print(item))

    def _print_Add(self, expr: Any, order: Any = None) -> str:
        """Subtracted terms go last, and constants after x, except in the familiar 1 + f(x)."""
        is_linear = all(term.as_independent(*_xs(expr))[1].is_Atom for term in expr.args)
        terms = sorted(
            expr.as_ordered_terms(),
            key=lambda t: (t.could_extract_minus_sign(), is_linear or t != 1, not _xs(t), not t.is_Function),
        )
        first, *rest = map(self._operand, terms)
        return first + "".join(f" - {term[1:]}" if term[0] == "-" else f" + {term}" for term in rest)

    def _print_Mul(self, expr: Any) -> str:
        """Numbers go first, then parameters, then the factors with x from the shortest."""
        if expr.as_coeff_Mul()[0].is_negative:
            return f"-{self.parenthesize(-expr, PRECEDENCE['Add'])}"

        def product(part: Any) -> list[str]:
            factors = [(f, self.parenthesize(f, PRECEDENCE["Mul"])) for f in sympy.Mul.make_args(part)]
            factors.sort(
                key=lambda pair: (not pair[0].is_Number, len(pair[1]) if _xs(pair[0]) else 0, pair[1])
            )
            return [written for _, written in factors]

        above, below = map(product, sympy.fraction(expr))
        divisor = "*".join(below) if len(below) == 1 else f"({'*'.join(below)})"
        return "*".join(above) + ("" if below == ["1"] else f"/{divisor}")

    def _print_Pow(self, expr: Any, rational: bool = False) -> str:
        if expr.exp.is_Number and expr.exp.is_negative:
            return f"1/{self.parenthesize(expr.base**-expr.exp, PRECEDENCE['Mul'])}"
        return str(super()._print_Pow(expr, rational))

    def _print_Float(self, expr: Any) -> str:
        return f"{float(expr):.10g}"

    def _print_Rational(self, expr: Any) -> str:
        return self._print_Float(expr) if expr.q == 2 else str(super()._print_Rational(expr))

    def _print_Infinity(self, expr: Any) -> str:
        return "inf"

    def _print_NegativeInfinity(self, expr: Any) -> str:
        return "-inf"

    _print_ComplexInfinity = _print_Infinity

    def _print_Abs(self, expr: Any) -> str:
        return f"abs({self._print(expr.args[0])})"

    def _print_Function(self, expr: Any) -> str:
        name, args = type(expr).__name__, expr.args
        if name == INNER_CHOICE:
            return f"({self._print_Piecewise(expr)})"
        if name == "min" and type(args[0]).__name__ == "max":
            name, args = "clip", (*args[0].args, args[1])
        return f"{name}({', '.join(map(self._print, args))})"

    def _print_Piecewise(self, expr: Any) -> str:
        *cases, (otherwise, _) = expr.args
        chosen = "".join(f"{self._operand(value)} if {self._print(when)} else " for value, when in cases)
        return f"{chosen}{self._print(otherwise)}"

    def _print_Relational(self, expr: Any) -> str:
        if expr.rel_op == "!=" and expr.rhs == 0 and expr.lhs.is_Function:  # A test, such as isnan(x).
            return self._operand(expr.lhs)
        if _xs(expr.rhs) and not _xs(expr.lhs):
            expr = expr.reversed
        return f"{self._operand(expr.lhs)} {expr.rel_op} {self._operand(expr.rhs)}"

    def _print_And(self, expr: Any) -> str:
        if len(expr.args) == 2 and all(hasattr(part, "lts") for part in expr.args):
            for low, high in (expr.args, expr.args[::-1]):
                if low.gts == high.lts:
                    first, second = (f" {part.rel_op.replace('>', '<')} " for part in (low, high))
                    return (
                        self._operand(low.lts)
                        + first
                        + self._operand(low.gts)
                        + second
                        + self._operand(high.gts)
                    )
        return str(self.stringify(expr.args, " and ", PRECEDENCE["And"]))

    def _print_Or(self, expr: Any) -> str:
        return " or ".join(map(self._print, expr.args))

    def _print_Not(self, expr: Any) -> str:
        return f"not ({self._print(expr.args[0])})"

    def _print_ITE(self, expr: Any) -> str:
        when, chosen, otherwise = map(self._print, expr.args)
        return f"({chosen} if {when} else {otherwise})"
