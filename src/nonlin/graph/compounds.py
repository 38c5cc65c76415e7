"""Recognises expressions that some back ends compute quicker or more accurately as a whole.

Graphs keep the parts, which is what differentiation, export and notation know about.
"""

import math
from collections.abc import Iterator

from nonlin.graph import primitives as p
from nonlin.graph.nodes import Node, apply


def compounds(node: Node) -> Iterator[Node]:
    """Each single operation that has the same meaning as the node."""
    if node.op == "erfc" and (x := _times_minus_root_two(node.args[0])) is not None:
        yield apply("twice_normal_cdf", x)
    if node.op == "where" and node.args[1].op == "times":
        below, product, x = node.args
        if product.args[1] is x and product.args[0].varies and below is (x <= 0):
            yield apply("leaky", x, product.args[0])
    if node.op not in ("add", "mul", "times"):
        return
    for part, other in (node.args, node.args[::-1]):
        match node.op, part.op, part.args:
            case "add", "rough_normal_cdf", (x,):
                if other is p.times(x, p.rough_bell(x) * (1 / math.sqrt(2 * math.pi))):
                    yield apply("normal_ramp_slope", x)
            case "add", "tanh_softplus", (x,) if other is p.times(x, apply("tanh_softplus_slope", x)):
                yield apply("mish_slope", x)
            case "add", "tanh", (x,) if other is p.times(x, 4 * p.sigmoid_slope(2 * x)):
                yield apply("tanh_ramp_slope", x)
            case "add", "mul", (sine, again) if sine is again and sine.op == "sin":
                yield apply("plus_sin_squared", other, sine.args[0])
            case (("mul" | "times"), "tanh_softplus", (x,)) if other is x:
                yield apply("mish", x, value=node.op)
            case (("mul" | "times"), "tanh", (x,)) if other is x:
                yield apply("tanh_ramp", x)


def _times_minus_root_two(node: Node) -> Node | None:
    """-sqrt(2) times the node, if that only undoes a typed division by sqrt(2), as in GELU."""
    if node.op == "neg":
        x = _times_minus_root_two(node.args[0])
        return None if x is None else -x
    if node.op not in ("mul", "div"):
        return None
    for x, factor in (node.args, node.args[::-1]) if node.op == "mul" else (node.args,):
        root = math.sqrt(0.5 if node.op == "mul" else 2)
        if factor.op == "const" and math.isclose(abs(factor.value), root, rel_tol=3e-16):
            return x if factor.value < 0 else -x
    return None
