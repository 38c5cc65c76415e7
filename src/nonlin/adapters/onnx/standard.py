"""ONNX's own operators for a built-in function that has some."""

from nonlin.adapters import operators
from nonlin.graph.nodes import Node, NodeOrNumber, apply

# Attributes are float32, and runtimes have few activations in float64. These are the ones that they have.
IN_FLOAT64 = frozenset({"Clip", "Exp", "LogSoftmax", "Relu", "Sigmoid", "Softmax", "Tanh"})


def _operator(kind: str, *inputs: NodeOrNumber, **attributes: float | str) -> Node:
    """A node that the writer turns into just this ONNX operator."""
    return apply("onnx", *inputs, value=(kind, tuple(attributes.items())))


def form(name: str | None, x: Node, params: dict[str, float | Node]) -> Node | None:
    """The function in terms of ONNX's operators, if it has such a form. An array parameter is a node."""
    if arrays := [value for value in params.values() if isinstance(value, Node)]:
        return _operator("PRelu", x, *arrays) if name in ("prelu", "leaky_relu") else None
    found: Node | None = operators.applied("onnx", operators.OnnxLibrary(_operator), name, x, **params)
    return found
