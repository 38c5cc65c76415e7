"""Hidden layers: which activations they can have, and the graph of one."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nonlin.adapters.numpy.adapter import evaluate
from nonlin.adapters.numpy.arguments import Array
from nonlin.catalogue import get
from nonlin.function import Activation, Elementwise
from nonlin.function.trace import NOISE, X, parameter
from nonlin.graph.derivatives import derivative
from nonlin.graph.nodes import Node, substitute
from nonlin.graph.program import Operand, Program, Result
from nonlin.sklearn.fusion import Step, fuse, leaf

PRODUCT, BIAS = leaf("product"), leaf("bias")


def activations_for(choice: Any, widths: Sequence[int]) -> list[Activation]:
    """One checked Activation for each hidden layer."""
    if not isinstance(choice, list | tuple):
        chosen = [_trainable(choice)] * len(widths)
    elif len(choice) == len(widths):
        chosen = [_trainable(one) for one in choice]
    else:
        raise ValueError(
            f"activation lists {len(choice)} functions, but hidden_layer_sizes has {len(widths)}: "
            "give one for each hidden layer, or a single one for all"
        )
    for activation, width in zip(chosen, widths, strict=True):
        for name, value in activation._binding.numbers.items():
            if np.shape(value) not in ((), (1,), (width,), (1, 1), (1, width)):
                raise ValueError(
                    f"{name} of {activation.name} has shape {np.shape(value)}, but must be a number "
                    f"or have one entry for each of the layer's {width} units"
                )
    return chosen


def _trainable(choice: Any) -> Activation:
    if not isinstance(choice, str | Activation):
        hint = "; decorate a function of your own with @nonlin.activation" if callable(choice) else ""
        raise ValueError(f"activation must be a name, an Activation or a list of those, not {choice!r}{hint}")
    activation: Activation = get(choice)
    if not isinstance(activation, Elementwise):
        raise ValueError(
            f"{activation.name} combines several units, but a hidden layer needs an elementwise activation"
        )
    if _is_flat(activation._binding.variant.graph):
        raise ValueError(
            f"the gradient of {activation.name} is zero everywhere, so the hidden layers could not learn: "
            f"give it one, as in {activation.name}.with_surrogate(nonlin.sigmoid)"
        )
    return activation


@functools.lru_cache(maxsize=256)
def _is_flat(graph: Node) -> bool:
    return derivative(graph, X).is_const(0)


def is_random(activation: Activation) -> bool:
    return activation._binding.variant.random


@functools.lru_cache(maxsize=256)
def _biased(program: Program) -> Program:
    """The program of a method of x, applied to a layer's product plus its bias."""
    results = tuple(Result(substitute(node, {X: PRODUCT + BIAS})) for node in program.roots)
    return Program((Operand(PRODUCT), Operand(BIAS), *program.operands[1:]), results)


def predicting(activation: Activation, bias: Array) -> Callable[[Array], Array]:
    """A function that adds the bias to a layer's matrix product and applies the activation, in place."""
    steady = activation.with_params(training=False) if is_random(activation) else activation
    variant, _, params, _ = steady._binding
    program = _biased(variant["value",])
    return lambda products: evaluate(program, (products, bias, *params), None, products)


def activate(
    activation: Activation, values: Array, bias: Array, slopes: Array, rng: np.random.Generator | None
) -> list[Step]:
    """Steps that add the bias to `values`, apply the activation there, and keep its slopes.

    Arrays have a row for each unit. Keeping the slopes spares the backward pass a second exp.
    """
    variant, numbers, *_ = activation._binding
    inputs = {PRODUCT: values, BIAS: bias}
    inputs |= {parameter(name): np.array(v, values.dtype).reshape(-1, 1) for name, v in numbers.items()}
    steps: list[Step] = []
    if variant.random:
        assert rng is not None
        inputs[NOISE] = np.empty_like(values)
        steps.append(functools.partial(rng.random, dtype=values.dtype, out=inputs[NOISE]))
    value, slope = _biased(variant["value_and_derivative",]).roots
    return [*steps, fuse(inputs, [(value, values), (slope, slopes)])]
