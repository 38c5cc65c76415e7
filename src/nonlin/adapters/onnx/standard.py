"""ONNX's own operator for a built-in function that has one, which a runtime can fuse and quantise."""

from collections.abc import Callable

from nonlin.graph.nodes import Node, NodeOrNumber, apply

# The functions that are one operator, with the attribute that each parameter becomes.
OPERATORS: dict[str, tuple[str, dict[str, str]]] = {
    "elu": ("Elu", {"alpha": "alpha"}),
    "exponential": ("Exp", {}),
    "gelu": ("Gelu", {}),
    "hard_shrink": ("Shrink", {"lambd": "lambd"}),
    "hard_sigmoid": ("HardSigmoid", {"slope": "alpha", "offset": "beta"}),
    "hard_swish": ("HardSwish", {}),
    "hardmax": ("Hardmax", {"dim": "axis"}),
    "leaky_relu": ("LeakyRelu", {"negative_slope": "alpha"}),
    "log_softmax": ("LogSoftmax", {"dim": "axis"}),
    "mish": ("Mish", {}),
    "prelu": ("LeakyRelu", {"weight": "alpha"}),
    "relu": ("Relu", {}),
    "selu": ("Selu", {}),
    "shrink": ("Shrink", {"lambd": "lambd", "bias": "bias"}),
    "sigmoid": ("Sigmoid", {}),
    "softmax": ("Softmax", {"dim": "axis"}),
    "softsign": ("Softsign", {}),
    "tanh": ("Tanh", {}),
    "thresholded_relu": ("ThresholdedRelu", {"threshold": "alpha"}),
}
# Attributes are float32, and runtimes have few activations in float64. These are the ones that they have.
IN_FLOAT64 = frozenset({"Clip", "Exp", "LogSoftmax", "Relu", "Sigmoid", "Softmax", "Tanh"})


def operator(kind: str, *inputs: NodeOrNumber, **attributes: float | str) -> Node:
    """A node that the writer turns into just this ONNX operator."""
    return apply("onnx", *inputs, value=(kind, tuple(attributes.items())))


def _swish(x: Node, beta: float) -> Node:
    return x * operator("Sigmoid", x if beta == 1 else beta * x)


def _softplus(x: Node, beta: float) -> Node:
    return operator("Softplus", x) if beta == 1 else operator("Softplus", beta * x) / beta


# The functions that are an operator with a little around it. Each takes x, and its parameters as numbers.
_COMPOSED: dict[str, Callable[..., Node | None]] = {
    "celu": lambda x, alpha: operator("Celu", x, alpha=alpha) if alpha > 0 else None,
    "clipped_gelu": lambda x, min, max: operator("Clip", operator("Gelu", x), min, max),
    "gelu_tanh": lambda x: operator("Gelu", x, approximate="tanh"),
    "hard_tanh": lambda x, min_val, max_val: operator("Clip", x, min_val, max_val),
    "log_sigmoid": lambda x: -operator("Softplus", -x),
    "quick_gelu": lambda x: _swish(x, 1.702),
    "relu6": lambda x: operator("Clip", x, 0, 6),
    "rrelu": lambda x, lower, upper: operator("LeakyRelu", x, alpha=(lower + upper) / 2),
    "silu": lambda x: _swish(x, 1),
    "soft_shrink": lambda x, lambd: operator("Shrink", x, lambd=lambd, bias=lambd),
    "softmin": lambda x, dim: operator("Softmax", -x, axis=dim),
    "softplus": _softplus,
    "squared_relu": lambda x: operator("Relu", x) * operator("Relu", x),
    "swish": _swish,
}


def form(name: str | None, x: Node, params: dict[str, float | Node]) -> Node | None:
    """The function in terms of ONNX's operators, if it has such a form. An array parameter is a node."""
    if arrays := [value for value in params.values() if isinstance(value, Node)]:
        return operator("PRelu", x, *arrays) if name in ("prelu", "leaky_relu") else None
    if name in OPERATORS and OPERATORS[name][1].keys() == params.keys():
        kind, attributes = OPERATORS[name]
        return operator(kind, x, **{attributes[key]: value for key, value in params.items()})  # type: ignore[arg-type]
    return _COMPOSED[name](x, **params) if name in _COMPOSED else None
