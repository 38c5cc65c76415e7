"""From layers as users give them, with Activations, to the chain and the operands that an adapter runs."""

import sys
from collections.abc import Sequence
from typing import Any

from nonlin.adapters.dispatch import is_recorded, layers_for
from nonlin.function.parameters import Binding
from nonlin.graph.chain import Layer, chain_of


def check_fits_in_layer(activation: Any) -> None:
    if activation.kind not in ("elementwise", "rowwise"):
        raise TypeError(
            f"a layer's activation must be elementwise or row-wise, and {activation.name} is neither: "
            "apply it to the result of a layer that has none"
        )
    if (axis := activation._overrides.get("axis", -1)) != -1:
        raise ValueError(f"in a layer, {activation.name} works along the last axis, and not axis={axis}")


def arranged(binding: Binding, *sums: tuple[Any, Any]) -> tuple[Layer, list[Any]]:
    """A layer and its operands, from the weight and bias of each of its sums. With two, it is gated."""
    variant, _, values, rng = binding
    program = variant["value" if len(sums) == 1 else "gated",]
    operands = [array for pair in sums for array in pair if array is not None]
    operands += (*values, rng) if variant.random else values
    return Layer(program, tuple([bias is not None for _, bias in sums])), operands


def recorded_linear(x: Any, weight: Any, bias: Any) -> Any:
    """For torch.compile and torch.fx, which follow PyTorch's product and record the activation."""
    torch = sys.modules["torch"]
    if isinstance(x, torch.Tensor | torch.fx.Proxy):
        return torch.nn.functional.linear(x, weight, bias)
    return x @ weight.T if bias is None else x @ weight.T + bias


def dense(activation: Any, x: Any, arrays: Sequence[Any], params: dict[str, Any]) -> Any:
    """A keyword `weight` or `bias` is the layer's, unless that has been given by position."""
    weight = arrays[0] if arrays else params.pop("weight", None)
    if weight is None or len(arrays) > 2:
        raise TypeError(
            f"write {activation.name}.dense(x, weight, bias=None), with any parameters by keyword"
        )
    bias = arrays[1] if len(arrays) > 1 else params.pop("bias", None)
    if "axis" in params:
        activation = activation.with_params(axis=params.pop("axis"))
    check_fits_in_layer(activation)
    if is_recorded(x):
        return activation(recorded_linear(x, weight, bias), **params)
    layer, operands = arranged(activation._resolve(params) if params else activation._binding, (weight, bias))
    layers, operands = layers_for([x, *operands])
    return layers.value(chain_of(layer), operands)
