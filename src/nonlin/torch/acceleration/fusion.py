"""Finds runs of linear modules and activations in a forward's graph, and runs each as one chain of layers."""

import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx, is_grad_enabled, nn

from nonlin.adapters.torch.devices import is_dense_on_cpu
from nonlin.adapters.torch.layers import LAYERS
from nonlin.adapters.torch.operands import name_of
from nonlin.backends.cpu.layers.rules import SMALL
from nonlin.catalogue.rectifiers import identity
from nonlin.function.layers import arranged
from nonlin.graph.chain import chain_of
from nonlin.torch import gains
from nonlin.torch.acceleration.interception import is_compiled
from nonlin.torch.acceleration.linears import is_transposed, weight_and_bias
from nonlin.torch.acceleration.reading import Reading
from nonlin.torch.recognition import Known, recognise


class Dense(NamedTuple):
    """activation(linears[0](x)), times linears[1](x) if there is a second."""

    linears: tuple[Any, ...]
    activation: Any  # The module or function, or None.
    known: Known

    def __call__(self, x: Any) -> Any:
        y = self.linears[0](x)
        y = y if self.activation is None else self.activation(y)
        return y * self.linears[1](x) if self.linears[1:] else y


_NONE = Known(identity, True)


class Fused:
    """Runs layers as one chain where that gains, and otherwise calls their modules.

    The caller checks that the modules are unchanged and have no hooks, and that nothing but reverse mode
    follows the operations.
    """

    def __init__(self, layers: Sequence[Dense], more_memory: bool) -> None:
        self.layers = layers
        parts = [
            arranged(
                layer.known.activation._binding, *((m, m._parameters.get("bias")) for m in layer.linears)
            )
            for layer in layers
        ]
        self._chain = chain_of(*(layer for layer, _ in parts))
        # For each linear module: itself, whether it is transposed, 2 if it has a bias or else 1, and the
        # activation's parameters if those come next among the chain's operands.
        self._sources = [
            (
                module,
                bool(is_transposed(module)),
                1 + biased,
                layer.known.activation._binding.values if module is layer.linears[-1] else (),
            )
            for layer, (own, _) in zip(layers, parts, strict=True)
            for module, biased in zip(layer.linears, own.biased, strict=True)
        ]
        *before, last = layers
        costly = gains.costs_memory_after_a_layer(last.known.activation.name, last.known.inplace)
        self._without_last: Fused | None = None  # For training, if the last activation must stay PyTorch's.
        if costly and not more_memory and len(last.linears) == 1:
            self._without_last = Fused([*before, Dense(last.linears, None, _NONE)], more_memory)

    def __call__(self, x: Any) -> Any:
        if is_dense_on_cpu(x) and (result := self._fused(x)) is not None:
            return result
        for layer in self.layers:
            x = layer(x)
        return x

    def _fused(self, x: Tensor) -> Any:
        operands: list[Any] = [x]
        for module, transposed, count, numbers in self._sources:
            if not (arrays := weight_and_bias(module, transposed, x)) or len(arrays) != count:
                return None
            operands += arrays + numbers
        chain = self._chain
        if is_grad_enabled() and any(operands[index].requires_grad for index in chain.arrays):
            if self._without_last:
                return self.layers[-1].activation(self._without_last(x))
            if not self._gains_in_training(operands):
                return None
        if x.itemsize == 2 and LAYERS.has_quicker_product(
            name_of(x.dtype), *self._rows_and_weights(operands)
        ):
            return None
        try:
            return LAYERS.value(chain, operands)
        except ValueError:  # Shapes that do not fit. PyTorch has its own rules and messages for them.
            return None

    def _rows_and_weights(self, operands: list[Any]) -> tuple[int, int]:
        return math.prod(operands[0].shape[:-1]), sum(
            operands[index].numel() for index in self._chain.weights
        )

    def _gains_in_training(self, operands: list[Any]) -> bool:
        if not all(operands[index].requires_grad for index in self._chain.weights):
            return False  # For a frozen layer, PyTorch need not keep the input.
        rows, weights = self._rows_and_weights(operands)
        if weights <= SMALL and operands[0].itemsize == 2:
            return False  # A small network keeps its sums in float32.
        if weights <= SMALL and len(self.layers) > 1:
            return True
        return gains.trains_faster(rows, weights)


def _as_activation(thing: Any) -> Known | None:
    """What a module or function computes, if it is an activation that a layer can apply."""
    known = recognise(thing)
    if known is None or known.mismatch or known.activation._incomplete:
        return None
    if isinstance(thing, nn.Module) and (thing._parameters or thing._buffers):
        return None
    settings = known.activation._settings
    if known.activation.kind not in ("elementwise", "rowwise") or "training" in settings or "rng" in settings:
        return None
    # With no `dim`, PyTorch picks an axis by the input's rank.
    is_along_last = known.activation.kind == "elementwise" or getattr(thing, "dim", None) == -1
    return (
        known if is_along_last and all(type(v) is float for v in known.activation._binding.values) else None
    )


class _Finder:
    """Finds runs of layers. A run's nodes follow each other, so nothing between them can change x."""

    def __init__(self, reading: Reading) -> None:
        self.callables = reading.callables
        self.nodes = [node for node in reading.graph.nodes if node.op != "placeholder"]

    def _callee(self, position: int, given: Any) -> Any:
        """What the node at this position calls, if it passes just this value."""
        node = self.nodes[position]
        if node.target is not operator.call or node.kwargs or node.args[1:] != (given,):
            return None
        callee = self.callables.get(node.args[0])
        is_changed = isinstance(callee, nn.Module) and ("forward" in vars(callee) or is_compiled(callee))
        return None if is_changed else callee

    def _linear(self, position: int, given: Any) -> Any:
        callee = self._callee(position, given)
        # Pruning and weight_norm compute the weight anew before each call.
        return callee if is_transposed(callee) is not None and "weight" in callee._parameters else None

    def _plain(self, start: int, x: Any) -> tuple[Dense, int] | None:
        """The layer that starts here, and the position after it."""
        if (linear := self._linear(start, x)) is None:
            return None
        callee = self._callee(start + 1, self.nodes[start])
        if len(self.nodes[start].users) == 1 and (known := _as_activation(callee)):
            return Dense((linear,), callee, known), start + 2
        return Dense((linear,), None, _NONE), start + 1

    def _gated(self, start: int, x: Any) -> tuple[Dense, int] | None:
        """Two linear modules, an activation and a product, in any order that can be written."""
        own = self.nodes[start : start + 4]
        if len(own) < 4 or any(len(node.users) != 1 for node in own[:3]):
            return None
        product = own[3]
        function = self.callables.get(product.args[0]) if product.target is operator.call else None
        if product.kwargs or not (function is operator.mul or function is torch.mul):
            return None
        for gate, activation, up in (0, 1, 2), (0, 2, 1), (1, 2, 0):
            linears = self._linear(start + gate, x), self._linear(start + up, x)
            callee = self._callee(start + activation, own[gate])
            pair = own[activation], own[up]
            if product.args[1:] in (pair, pair[::-1]) and None not in linears:
                known = _as_activation(callee)
                if known and known.activation.kind == "elementwise":
                    return Dense(linears, callee, known), start + 4
        return None

    def runs(self) -> Iterator[tuple[list[Dense], list[fx.Node]]]:
        """Each run's layers, and the nodes that it replaces."""
        start = 0
        while start < len(self.nodes) - 1:
            layers: list[Dense] = []
            end, x = start, self.nodes[start].args[-1]
            while found := self._gated(end, x) or self._plain(end, x):
                if layers and len(x.users) != len(found[0].linears):
                    break  # Something else needs the hidden values.
                layers.append(found[0])
                end, x = found[1], self.nodes[found[1] - 1]
            if end - start > 1:
                yield layers, self.nodes[start:end]
            start = max(end, start + 1)


def fuse(reading: Reading, more_memory: bool) -> list[Fused]:
    """Replace each run in the graph by one call."""
    made, graph = [], reading.graph
    for layers, nodes in list(_Finder(reading).runs()):
        made.append(Fused(layers, more_memory))
        given = reading.placeholder(made[-1])
        with graph.inserting_before(nodes[0]):
            nodes[-1].replace_all_uses_with(graph.call_function(operator.call, (given, nodes[0].args[-1])))
        for node in reversed(nodes):
            graph.erase_node(node)
    return made
