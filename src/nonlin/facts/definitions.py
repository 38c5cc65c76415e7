"""The textbook definition with which a built-in function's docstring opens, as text and as a graph.

A built-in's own graph may be rearranged for accuracy, and its derivative then is hard to read.
"""

import ast

from nonlin.function.trace import X, parameter
from nonlin.graph import primitives as p
from nonlin.graph.nodes import Node, apply, const

_OPERATORS = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div"}
_FUNCTIONS = ("exp", "log", "sqrt", "softplus", "sigmoid", "tanh")


def definition(summary: str) -> str:
    """The docstring's first line, less the function's name in words."""
    return summary.split(": ", 1)[-1].removesuffix(".")


def definition_graph(summary: str) -> Node | None:
    """None if the definition uses words, or anything else but plain arithmetic."""
    source = definition(summary).replace("^", "**").replace(", else", " else")
    try:
        return _graph(ast.parse(source, mode="eval").body)
    except SyntaxError:
        return None


def _graph(tree: ast.expr) -> Node:
    match tree:
        case ast.Constant(int() | float() as value):
            return const(float(value))
        case ast.Name(name):
            return X if name == "x" else parameter(name)
        case ast.BinOp(base, ast.Pow(), ast.Constant(2)):
            return _graph(base) * _graph(base)
        case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
            return apply(_OPERATORS[type(operator)], _graph(left), _graph(right))
        case ast.IfExp(ast.Compare(left, [ast.Gt()], [right]), chosen, otherwise):
            return p.where(_graph(left) > _graph(right), _graph(chosen), _graph(otherwise))
        case ast.Call(ast.Name("clip"), args):
            return p.clip(*map(_graph, args))
        case ast.Call(ast.Name(name), [argument]) if name in _FUNCTIONS:
            return apply(name, _graph(argument))
    raise SyntaxError(ast.unparse(tree))
