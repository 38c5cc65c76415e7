"""The rules for the shapes of a chain's operands."""

from collections.abc import Sequence
from typing import Any

from nonlin.graph.chain import Chain


def check_shapes(chain: Chain, operands: Sequence[Any]) -> None:
    """x may be None, to check only that the layers fit each other. A size that is not known yet passes."""
    given, source = None, "x has"
    if operands[0] is not None:
        if not len(operands[0].shape):
            raise ValueError("x must have shape (..., inputs), but it is a single number")
        given = operands[0].shape[-1]
    for number, at in enumerate(chain.positions):
        name = f"layer {number}" if len(chain.layers) > 1 else "the layer"
        for weight, bias in zip(at.weights, at.biases, strict=True):
            shape = tuple(operands[weight].shape)
            if len(shape) != 2:
                raise ValueError(f"the weight of {name} must have shape (outputs, inputs), not {shape}")
            if _differ(given, shape[1]):
                hint = "; a weight has shape (outputs, inputs), so try weight.T" * (given == shape[0])
                raise ValueError(f"{name} takes {shape[1]} inputs, but {source} {given}{hint}")
            own = shape[:1] if bias is None else tuple(operands[bias].shape)
            if len(own) != 1 or _differ(own[0], shape[0]):
                raise ValueError(f"{name} has {shape[0]} outputs, but its bias has shape {own}")
        if _differ(gates := operands[at.weights[0]].shape[0], shape[0]):
            raise ValueError(f"{name} has {gates} gates for {shape[0]} outputs")
        given, source = shape[0], f"{name} gives"


def _differ(first: Any, second: Any) -> bool:
    return isinstance(first, int) and isinstance(second, int) and first != second
