"""From layers as users give them, with Activations, to the graph and the operands that an adapter runs."""

import sys
from collections.abc import Sequence
from typing import Any

from nonlin.adapters.dispatch import is_recorded, layers_for
from nonlin.function.parameters import Binding
from nonlin.graph.network.graph import Layer, chain


def check_fits_in_layer(activation: Any) -> None:
    if activation.kind not in ("elementwise", "rowwise"):
        raise TypeError(
            f"a layer's activation must be elementwise or row-wise, and {activation.name} is neither: "
            "apply it to the result of a layer that has none"
        )
    if (axis := activation._overrides.get("axis", -1)) != -1:
        raise ValueError(f"in a layer, {activation.name} works along the last axis, and not axis={axis}")


def arranged(binding: Binding, weight: Any, bias: Any) -> tuple[Layer, list[Any]]:
    """A layer and its operands. A random one has its `rng` last, for `with_noise` to draw from."""
    variant, _, values, rng = binding
    operands = [weight, *values] if bias is None else [weight, bias, *values]
    return Layer(variant["value",], bias is not None), [*operands, rng] if variant.random else operands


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
    binding = activation._resolve(params) if params else activation._binding
    layer, operands = arranged(binding, weight, bias)
    layers, operands = layers_for([x, *operands])
    graph = chain(layer)
    if binding.variant.needs_dtype:
        twin = activation._for_dtype_of(layers.converted(graph, operands)[0])
        graph = chain(arranged(twin._resolve(params), weight, bias)[0])
    return layers.differentiable(graph, layers.with_noise(graph, operands) if graph.noises else operands)[0]
