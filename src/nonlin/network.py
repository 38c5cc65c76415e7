"""Network: dense layers with their activations, run as one."""

import functools
from collections.abc import Callable, Iterable, Sequence
from sys import modules
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy import ndarray

from nonlin.adapters.dispatch import adapter_for, hide_from_autograph, is_recorded, layers_for
from nonlin.adapters.layers.composition import Kept, Layers
from nonlin.adapters.layers.shapes import check_shapes
from nonlin.catalogue import get
from nonlin.function import export
from nonlin.function.base import Activation
from nonlin.function.layers import arranged, check_fits_in_layer, recorded_linear
from nonlin.function.vectors import operand_names, stacked
from nonlin.graph.caching import cached_property
from nonlin.graph.chain import Chain, chain_of

LayerGradients: TypeAlias = tuple[Any, Any, dict[str, Any]]


class DenseLayer(NamedTuple):
    weight: Any
    bias: Any
    activation: Activation


class Network:
    """Dense layers, each given as (weight, bias, activation), that compute activation(x @ weight.T + bias).

    A weight has shape (outputs, inputs) and any strides. A bias may be None. An activation is an Activation,
    a name, or None for none. The arrays are held by reference, so a change made in place counts at the next
    call.
    """

    def __init__(self, layers: Iterable[Sequence[Any]]) -> None:
        self._layers = tuple([self._checked(number, layer) for number, layer in enumerate(layers)])
        if not self._layers:
            raise ValueError("a Network needs at least one layer")
        for number, (_, _, activation) in enumerate(self._layers[:-1]):
            if activation._binding.variant.trace.per_row:
                raise ValueError(
                    f"{activation.name} reduces each row to one number, so it can only be in the last layer, "
                    f"and not in layer {number}"
                )
        self._chain, self._operands = self._arranged()
        check_shapes(self._chain, [None, *self._operands])
        self._layers_for_type: dict[type, Layers] = {}  # By the type of x.
        self._is_live = any(layer.activation._holds_live_vector() for layer in self._layers)

    def _checked(self, number: int, layer: Any) -> DenseLayer:
        if not isinstance(layer, tuple | list) or len(layer) != 3:
            raise TypeError(
                f"layer {number} must be a tuple (weight, bias, activation), with None for no bias"
            )
        weight, bias = (a if a is None or hasattr(a, "shape") else np.asarray(a) for a in layer[:2])
        if weight is None:
            raise TypeError(f"the weight of layer {number} must be an array of shape (outputs, inputs)")
        activation = get("identity" if layer[2] is None else layer[2])
        check_fits_in_layer(activation)
        return DenseLayer(weight, bias, activation)

    def _arranged(self) -> tuple[Chain, list[Any]]:
        parts = [arranged(f._binding, (weight, bias)) for weight, bias, f in self._layers]
        return chain_of(*(layer for layer, _ in parts)), [a for _, operands in parts for a in operands]

    def _with(self, x: Any) -> tuple[Layers, list[Any]]:
        """What runs the layers for x's library, and all the chain's operands."""
        operands = [x, *(self._arranged()[1] if self._is_live else self._operands)]
        if layers := self._layers_for_type.get(type(x)):
            return layers, operands
        layers, unwrapped = layers_for(operands)
        if unwrapped is operands:
            self._layers_for_type[type(x)] = layers
        return layers, unwrapped

    @property
    def layers(self) -> tuple[DenseLayer, ...]:
        """Each layer's weight, bias and Activation."""
        return self._layers

    def __call__(self, x: Any) -> Any:
        """The last layer's result for x, which has shape (..., inputs)."""
        if (type(x) is not ndarray or "torch._dynamo" in modules) and is_recorded(x):
            for weight, bias, activation in self._layers:
                x = activation(recorded_linear(x, weight, bias))
            return x
        layers, operands = self._with(x)
        return layers.value(self._chain, operands)

    def vjp(
        self, x: Any, *, input_gradient: bool = True
    ) -> tuple[Any, Callable[[Any], tuple[Any, list[LayerGradients]]]]:
        """The result, and a function from its gradient to (the gradient for x, those for each layer).

        A layer's are (for its weight, for its bias or None, a dictionary with those for its learned
        parameters). The gradient for x is None if `input_gradient` is false, which saves a product. Call the
        function before x or the weights are changed.
        """
        layers, operands, y, kept = self._forward(x)
        wanted = (0,) * input_gradient + self._trained
        return y, functools.partial(self._pullback, layers, operands, y, kept, wanted)

    def _pullback(
        self, layers: Layers, operands: Sequence[Any], y: Any, kept: Kept, wanted: tuple[int, ...], grad: Any
    ) -> tuple[Any, list[LayerGradients]]:
        gradients = layers.gradients(self._chain, operands, kept, _like_result(layers, grad, y), wanted)
        found: dict[int | None, Any] = dict(zip(wanted, gradients, strict=True))
        results = []
        for (_, _, f), at, learned in zip(self._layers, self._chain.positions, self._learned, strict=True):
            parts = learned and stacked(f._binding.variant.vectors, f.learned, [found[i] for i in learned])
            results.append(
                (found[at.weights[0]], found.get(at.biases[0]), dict(zip(f.learned, parts, strict=True)))
            )
        return found.get(0), results

    def jacobian(self, x: Any) -> Any:
        """Each output's derivative for each input of the same row, with shape (..., outputs, inputs)."""
        layers, operands, y, kept = self._forward(x)
        ops, rank = layers.reshaping, len(operands[0].shape)
        if len(y.shape) != rank or not y.shape[-1]:
            raise ValueError(f"a Jacobian needs a row of outputs, but the result has shape {tuple(y.shape)}")
        rows = []
        for output in range(y.shape[-1]):
            grad = ops.broadcast_to(layers.cast(np.eye(1, y.shape[-1], output)[0], y), ops.shape(y))
            rows += layers.gradients(self._chain, operands, kept, grad, (0,))
        return ops.transpose(adapter_for(y).stack(rows, None), (*range(1, rank), 0, rank))

    def to_onnx(self) -> Any:
        """An onnx.ModelProto with a copy of the weights, from the input "x" to the output "y"."""
        return export.to_onnx(self._layers)

    def _forward(self, x: Any) -> tuple[Layers, Sequence[Any], Any, Kept]:
        layers, operands = self._with(x)
        return layers, *layers.forward(self._chain, operands)

    @cached_property
    def _learned(self) -> list[list[int]]:
        """For each layer, the positions of the operands that its learned parameters have."""
        found = []
        for (_, _, activation), at in zip(self._layers, self._chain.positions, strict=True):
            variant, numbers, _, _ = activation._binding
            position = dict(zip(numbers, at.parameters, strict=False))
            found.append([position[name] for name in operand_names(variant.vectors, activation.learned)])
        return found

    @cached_property
    def _trained(self) -> tuple[int, ...]:
        """The positions of the weights, the biases and the learned parameters."""
        return tuple(sorted([*self._chain.arrays[1:], *(i for own in self._learned for i in own)]))

    def __repr__(self) -> str:
        steps = [f"{weight.shape[0]} {activation!r}" for weight, _, activation in self._layers]
        return f"Network({self._layers[0].weight.shape[1]} -> {' -> '.join(steps)})"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ([tuple(layer) for layer in self._layers],)


hide_from_autograph(Network.__init__, Network.__call__, Network.vjp, Network._pullback, Network.jacobian)


def _like_result(layers: Layers, grad: Any, y: Any) -> Any:
    if type(grad) is not type(y) or grad.dtype != y.dtype:
        grad = layers.cast(grad, y)
    if list(grad.shape) != list(y.shape):
        raise ValueError(
            f"the gradient has shape {tuple(grad.shape)}, but the result has shape {tuple(y.shape)}"
        )
    return grad
