"""A step as a converter, such as TFLite's, should see it. The result is as accurate as its runtime."""

import collections
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from nonlin.adapters import operators
from nonlin.adapters.staging.step import Step
from nonlin.adapters.tensorflow import forms
from nonlin.adapters.tensorflow.operations import operations_for
from nonlin.graph import primitives as p
from nonlin.graph.approximations import Approximation
from nonlin.graph.expansion import Dialect, expand
from nonlin.graph.nodes import Node, apply, const, substitute, walk
from nonlin.graph.precision import Precision

Numbers = tuple[float | None, ...]  # For each parameter, its value if it is one number that is known already.


def numbers_of(step: Step, operands: Sequence[Any]) -> Numbers:
    pairs = [*zip(step.program.leaves, operands, strict=True)][len(step.program.inputs) :]
    return tuple(
        float(a) if isinstance(a, np.ndarray) and not a.ndim and not leaf.is_condition else None
        for leaf, a in pairs
    )


def standard_operator(step: Step, numbers: Numbers) -> Callable[..., Any] | None:
    """The step in terms of an operator that TFLite has, if plain operations would not lead it there."""
    program = step.program
    if len(program.inputs) > 1:  # A gated product has its gate's name.
        return None
    if None in numbers:
        return functools.partial(_masked_softmax, axis=step.axis) if program.name == "softmax" else None
    params = {operand.name: number for operand, number in zip(program.operands[1:], numbers, strict=True)}
    params |= {} if step.axis is None else {"dim": step.axis}
    form = operators.own_form("tflite", program.name, params)
    return (lambda x, *_: form(tf, x, **params)) if form else None


def _masked_softmax(x: Any, mask: Any, axis: int | None) -> Any:
    """-inf cannot be quantised, so a masked entry is put just low enough to have no weight."""
    low = tf.reduce_min(x, axis, keepdims=True) - 20
    return tf.where(mask, tf.nn.softmax(tf.where(mask, x, low), axis), tf.zeros((), x.dtype))


def _erfc(precision: Precision, x: Node) -> Node:
    """Abramowitz and Stegun, 7.1.26. It is within 1.5e-7, and every term is small enough to quantise."""
    t = 1 / (1 + 0.3275911 * abs(x))
    series = t * p.polynomial(t, (0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429))
    tail = series * p.exp(-(x * x))
    return p.where(x < 0, 2 - tail, tail)


# Without the guards for infinities and for the last digits, whose constants would ruin a quantised range.
_UNGUARDED: dict[str, Approximation] = {
    "absorbed": lambda precision, a, partner: a,
    "product_error": lambda precision, a, b: const(0.0),
    "tanh_remainder": lambda precision, x: x - p.tanh(x),
    "log_cosh": lambda precision, x: abs(x) + p.log1p(p.exp(-2 * abs(x))) - math.log(2),
    "expm1": lambda precision, x: apply("library_expm1", x),
    "erfc": _erfc,
    "erf": lambda precision, x: 1 - _erfc(precision, x),
    "normal_cdf": lambda precision, x: 0.5 * _erfc(precision, x * -math.sqrt(0.5)),
    "rough_normal_cdf": lambda precision, x: apply("normal_cdf", x),
    "bell": lambda precision, x: p.rough_bell(x),
}
_DIALECT = Dialect(forms.PLAIN.native | {"copy"}, {**forms.PLAIN.own, **_UNGUARDED})


def _shared_choices(roots: Sequence[Node]) -> set[tuple[Node, Node]]:
    """Each choice, with a value that it may pass on and that something else reads too.

    TFLite's quantiser gives that value the range of the choice's result, which the other reader may exceed.
    """
    nodes = walk(roots)
    readers = collections.Counter(arg for node in nodes for arg in set(node.args))
    return {
        (node, arg)
        for node in nodes
        if node.op in ("where", "min", "max") and not _is_harmless_bound(node)
        for arg in node.args
        if arg.varies and not arg.is_condition and readers[arg] > 1
    }


def _is_harmless_bound(node: Node) -> bool:
    """Whether it is a ReLU, or a lower bound that no quantised range reaches."""
    return node.op == "max" and any(a.op == "const" and (a.value == 0 or a.value < -100) for a in node.args)


@functools.lru_cache(maxsize=1024)
def converts_badly(step: Step) -> bool:
    """Whether the graph that TensorFlow runs would mislead the quantiser, or has erfc, which TFLite lacks."""
    roots = forms.shortened(step.program.roots, step.precision)
    guarded = step.program.ops & {"tanh_remainder", "log_cosh"} or any(
        n.op in ("copysign", "library_erfc") for n in walk(roots)
    )
    return bool(guarded or _shared_choices(roots))


def _signed(size: Node, sign: Node) -> Node:
    """copysign without the division that tells -0 from 0, which stops a quantised model."""
    return abs(size) * p.where(sign < 0, -1, 1)


def exported(step: Step, numbers: Numbers, tensors: Sequence[Any]) -> list[Any]:
    if operator := standard_operator(step, numbers):
        return [operator(*tensors)]
    known = {
        leaf: const(n)
        for leaf, n in zip(step.program.leaves[len(step.program.inputs) :], numbers, strict=True)
        if n is not None
    }
    roots = expand(
        [substitute(result.node, known) for result in step.program.results], step.precision, _DIALECT
    ).outputs
    shared, rebuilt = _shared_choices(roots), dict[Node, Node]()
    for node in walk(roots):
        args = [apply("copy", rebuilt[a]) if (node, a) in shared else rebuilt[a] for a in node.args]
        rebuilt[node] = _signed(*args) if node.op == "copysign" else node.with_args(args)
    operations = operations_for(tensors, sums_in_double=False)  # TFLite has no float64.
    return [*map(tf.identity, operations.compute(step, tensors, _DIALECT, [rebuilt[root] for root in roots]))]
