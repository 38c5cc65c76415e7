"""Network: dense layers with their activations, run as one."""

import functools
from collections.abc import Callable, Iterable, Sequence
from sys import modules
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from nonlin.adapters.dispatch import hide_from_autograph, is_recorded, layers_for
from nonlin.adapters.layers.interpretation import Layers
from nonlin.adapters.sharing import restored, with_views
from nonlin.catalogue import get
from nonlin.derivatives import Derivatives, Gradients
from nonlin.function import export
from nonlin.function.base import Activation
from nonlin.function.layers import arranged, check_fits_in_layer, recorded_linear
from nonlin.function.vectors import operand_names, stacked
from nonlin.graph.caching import cached_property
from nonlin.graph.network.adjoint import Passes, passes
from nonlin.graph.network.graph import Layer, LayerOperands, chain, operands_of
from nonlin.graph.network.nodes import X
from nonlin.graph.network.shapes import widths
from nonlin.graph.nodes import Node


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
        self._dense, self._operands = self._arranged()
        self._graph = chain(*self._dense)
        widths(self._graph, [(None,), *(getattr(a, "shape", ()) for a in self._operands)])
        self._layers_for_type: dict[type, Layers] = {}  # By the type of x.
        # Training may change a vector that is a framework's array, so its entries are taken at each call.
        self._is_live = any(layer.activation._holds_live_vector() for layer in self._layers)
        self._needs_dtype = any(layer.activation._binding.variant.needs_dtype for layer in self._layers)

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

    def _arranged(self) -> tuple[list[Layer], list[Any]]:
        parts = [arranged(f._binding, weight, bias) for weight, bias, f in self._layers]
        return [layer for layer, _ in parts], [a for _, operands in parts for a in operands]

    def _prepared(self, x: Any) -> tuple[Layers, list[Any]]:
        """What runs the layers for x's library, and all the graph's operands."""
        operands = [x, *(self._arranged()[1] if self._is_live else self._operands)]
        if not (layers := self._layers_for_type.get(type(x))):
            layers, unwrapped = layers_for(operands)
            if unwrapped is operands:
                self._layers_for_type[type(x)] = layers
            operands = unwrapped
        return layers, layers.with_noise(self._graph, operands) if self._graph.noises else operands

    def _twin_for(self, x: Any) -> "Network | None":
        """The Network to run instead, if an activation needs to know that this call is in 16 bits."""
        layers, operands = self._prepared(x)
        like = layers.converted(self._graph, operands)[0]
        twins = [(weight, bias, f._for_dtype_of(like)) for weight, bias, f in self._layers]
        return None if twins[0][2] is self._layers[0].activation else Network(twins)

    @property
    def layers(self) -> tuple[DenseLayer, ...]:
        """Each layer's weight, bias and Activation."""
        return self._layers

    def __call__(self, x: Any) -> Any:
        """The last layer's result for x, which has shape (..., inputs)."""
        if (type(x) is not ndarray or "torch._dynamo" in modules) and is_recorded(x):
            return self._recorded(x)
        if self._needs_dtype and (twin := self._twin_for(x)):
            return twin(x)
        layers, operands = self._prepared(x)
        return layers.differentiable(self._graph, operands)[0]

    def _recorded(self, x: Any) -> Any:
        for weight, bias, activation in self.layers:
            x = activation(recorded_linear(x, weight, bias))
        return x

    def vjp(self, x: Any, *, input_gradient: bool = True) -> tuple[Any, Callable[[Any], Gradients]]:
        """The result, and a function from its gradient to (the gradient for x, those for each layer).

        A layer's are (for its weight, for its bias or None, a dictionary with those for its learned
        parameters). The gradient for x is None if `input_gradient` is false, which saves a product. The
        function has its own copy of x and the weights, so you may change them before you call it.
        """
        if self._needs_dtype and (twin := self._twin_for(x)):
            return twin.vjp(x, input_gradient=input_gradient)
        layers, operands = self._prepared(x)
        own = passes(self._graph, (X,) * input_gradient + self._trained)
        operands = layers.snapshots(self._graph, operands)
        y, *kept = layers.run(own.forward, operands)
        return y, functools.partial(self._pullback, layers, own, operands, kept, y)

    def _pullback(
        self, layers: Layers, own: Passes, operands: Sequence[Any], kept: Sequence[Any], y: Any, grad: Any
    ) -> Gradients:
        gradients = layers.gradients(own, operands, kept, [layers.like_result(grad, y)])
        return self._by_layer(dict(zip(own.wanted, gradients, strict=True)))

    def _by_layer(self, found: dict[Any, Any]) -> Gradients:
        """What a pullback returns, from the gradient for each of the graph's operands."""
        results = []
        for (_, _, f), (weight, bias, learned) in zip(self._layers, self._trained_by_layer, strict=True):
            parts = learned and stacked(f._binding.variant.vectors, f.learned, [found[a] for a in learned])
            results.append((found[weight], found.get(bias), dict(zip(f.learned, parts, strict=True))))
        return found.get(X), results

    def derivatives(self, *terms: Sequence[int] | str) -> Derivatives:
        """A function from x to a tuple of derivatives for the inputs, with one entry for each term.

        A term lists the inputs to differentiate by, up to four, and () is the value. Each has the shape
        (..., outputs), as has "laplacian". "jacobian" has one more axis, for the inputs, and "hessian" two.
        Tensors have autograd, JAX can differentiate it, and for ndarrays it has `vjp`.
        """
        if self._graph.noises:
            number = self._graph.operands[self._graph.noises[0]].value.layer
            raise ValueError(
                f"{self._layers[number].activation.name}, in layer {number}, draws random numbers"
            )
        return Derivatives(self, terms)

    def jacobian(self, x: Any) -> Any:
        """Each output's derivative for each input of the same row, with shape (..., outputs, inputs)."""
        return Derivatives(self, ["jacobian"])(x)[0]

    def to_onnx(self) -> Any:
        """An onnx.ModelProto with a copy of the weights, from the input "x" to the output "y"."""
        return export.to_onnx(self.layers)

    def to_c(self, name: str | None = None, *, dtype: Any = None) -> str:
        """A C header with a copy of the weights, and `void name(const float *x, float *y)` for one row."""
        return export.network_to_c(self.layers, name, dtype)

    @cached_property
    def _trained_by_layer(self) -> list[LayerOperands]:
        """Each layer's weight, its bias, and those of its parameters that are learned."""
        found = []
        for number, (layer, (_, _, activation)) in enumerate(zip(self._dense, self._layers, strict=True)):
            own, (variant, numbers, _, _) = operands_of(layer, number), activation._binding
            by_name = dict(zip(numbers, own.parameters, strict=False))
            learned = [by_name[name] for name in operand_names(variant.vectors, activation.learned)]
            found.append(own._replace(parameters=tuple(learned)))
        return found

    @cached_property
    def _trained(self) -> tuple[Node, ...]:
        nodes = (
            node for weight, bias, learned in self._trained_by_layer for node in (weight, bias, *learned)
        )
        return tuple([node for node in nodes if node is not None])

    def __repr__(self) -> str:
        steps = [f"{weight.shape[0]} {activation!r}" for weight, _, activation in self._layers]
        return f"Network({self._layers[0].weight.shape[1]} -> {' -> '.join(steps)})"

    def __reduce__(self) -> tuple[Any, ...]:
        arrays = with_views([a for weight, bias, _ in self._layers for a in (weight, bias)])
        return _unpickled, (type(self), arrays, [layer.activation for layer in self._layers])


def _unpickled(kind: type[Network], stored: Sequence[Any], activations: Sequence[Activation]) -> Network:
    """Pickles refer to this function by name."""
    arrays = [*map(restored, stored)]
    return kind(list(zip(arrays[::2], arrays[1::2], activations, strict=True)))


hide_from_autograph(Network.__init__, Network.__call__, Network.vjp, Network._pullback, Network.jacobian)
