"""Forms for TensorFlow's own operations.

Each operation is a pass over memory, so these use few. They also keep their intermediate values in a
narrow range, which lets a converter quantise them.
"""

import functools
import math

from nonlin.adapters.staging import xla_forms
from nonlin.backends import portable
from nonlin.graph import primitives as p
from nonlin.graph.approximations import Approximation
from nonlin.graph.expansion import Dialect, expand
from nonlin.graph.nodes import Node, apply, rewrite
from nonlin.graph.precision import Precision


def _above_vanishing(precision: Precision, x: Node) -> Node:
    """x, raised to where a gate is already 0, so that their product is 0 at -inf."""
    return p.maximum(x, -2 * precision.exp_limit)


def _scaled_sigmoid(precision: Precision, factor: Node, x: Node, product: str) -> Node:
    if product == "mul":
        return factor * p.sigmoid(x)
    if factor is x:
        return _above_vanishing(precision, x) * p.sigmoid(x)
    return apply("multiply_no_nan", factor, p.sigmoid(x))


def _tanh_softplus_numerator(x: Node) -> Node:
    """n, where tanh(softplus(x)) = n / (2 - n)."""
    return p.sigmoid(x) * (2 - p.sigmoid(x))


def _tanh_softplus_slope(precision: Precision, x: Node) -> Node:
    ratio = p.sigmoid(-x) / (2 - _tanh_softplus_numerator(x))
    return 4 * p.sigmoid(x) * (ratio * ratio)


def _expm1(precision: Precision, x: Node) -> Node:
    """TensorFlow's own takes several times as long as its tanh, which serves where x is never positive."""
    t = p.tanh(0.5 * x)
    return apply("if_sure", ~(x > 0), (t + t) / (1 - t), apply("library_expm1", x))


def _absorbing(a: Node, partner: Node) -> Node:
    return p.where(p.equal(partner, 0), 0, a)


def _absorbed(precision: Precision, a: Node, partner: Node) -> Node:
    return apply("if_sure", ~(abs(a) > precision.max), a, _absorbing(a, partner))


_OWN: dict[str, Approximation] = {
    "exp2": lambda precision, x: p.power(2, x),
    "sigmoid_slope": lambda precision, x: p.sigmoid(x) * p.sigmoid(-x),
    "scaled_sigmoid": _scaled_sigmoid,
    "tanh_softplus": lambda precision, x: _tanh_softplus_numerator(x) / (2 - _tanh_softplus_numerator(x)),
    "tanh_softplus_slope": _tanh_softplus_slope,
    "rough_normal_cdf": lambda precision, x: 0.5 * apply("library_erfc", x * -math.sqrt(0.5)),
    "rough_bell": lambda precision, x: p.exp(-0.5 * x * x),
    "expm1": _expm1,
    "absorbed": _absorbed,
}
_NATIVE = {"sigmoid", "normal_ramp", "library_erfc", "library_expm1", "multiply_no_nan"}

PLAIN = Dialect((portable.DIALECT.native - set(_OWN)) | _NATIVE, {**portable.DIALECT.own, **_OWN})
FOR_XLA = Dialect(xla_forms.CPU.native - {"exp2"}, {**xla_forms.CPU.own, "exp2": _OWN["exp2"]})


@functools.lru_cache(maxsize=1024)
def shortened(roots: tuple[Node, ...], precision: Precision) -> tuple[Node, ...]:
    """The graph in TensorFlow's own operations, one of which can stand for a test, a choice and a product."""

    def merged(node: Node) -> Node:
        if node.op == "mul":
            for guarded, partner in (node.args, node.args[::-1]):
                if guarded.op == "where" and guarded is _absorbing(guarded.args[2], partner):
                    return apply("multiply_no_nan", guarded.args[2], partner)
        return node

    return tuple(rewrite(expand(roots, precision, PLAIN).outputs, merged))
