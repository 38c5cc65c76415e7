"""Which activations the hidden layers can have."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from nonlin.catalogue import get
from nonlin.function import Activation, Elementwise
from nonlin.function.trace import X
from nonlin.graph.derivatives import derivative
from nonlin.graph.nodes import Node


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


def same_choice(first: Any, second: Any) -> bool:
    """Whether two values of the `activation` parameter name the same functions."""
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(same_choice, first, second))
    return first is second or (isinstance(first, str) and isinstance(second, str) and first == second)
