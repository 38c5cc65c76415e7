"""Derivatives of a network for its inputs, which can themselves be trained."""

import functools
import numbers
import sys
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np

from nonlin.adapters.dispatch import adapter_for, hide_from_autograph, is_recorded
from nonlin.adapters.layers.interpretation import Arrays, Layers
from nonlin.function.variant import Variant
from nonlin.graph.network.adjoint import passes
from nonlin.graph.network.graph import NetworkGraph
from nonlin.graph.network.nodes import X
from nonlin.graph.network.terms import Term, TermsGraph, graph_of_terms
from nonlin.graph.nodes import Node

NAMES = ("jacobian", "hessian", "laplacian")
HIGHEST_ORDER = 4
MOST_HESSIAN_INPUTS = 64  # It has a stream for each pair of them.

Gradients: TypeAlias = tuple[Any, list[tuple[Any, Any, dict[str, Any]]]]


class _Network(Protocol):
    _graph: NetworkGraph
    _needs_dtype: bool

    @property
    def layers(self) -> Sequence[Any]: ...

    @property
    def _trained(self) -> tuple[Node, ...]: ...

    def _prepared(self, x: Any) -> tuple[Layers, list[Any]]: ...

    def _twin_for(self, x: Any) -> "_Network | None": ...

    def _by_layer(self, gradients: dict[Any, Any]) -> Gradients: ...


class Derivatives:
    """What `Network.derivatives` returns. It reads the network's arrays at each call."""

    def __init__(self, network: _Network, terms: Sequence[Any]) -> None:
        first, last = network.layers[0], network.layers[-1]
        self._network, self._inputs, self._outputs = network, first.weight.shape[1], last.weight.shape[0]
        if last.activation._binding.variant.trace.per_row:
            if not last.activation._binding.variant.trace.keepdims:
                raise ValueError(
                    f"derivatives need a row of outputs, but {last.activation.name} gives one number"
                )
            self._outputs = 1
        if not self._outputs:
            raise ValueError("derivatives need a row of outputs, but the last layer has none")
        if not terms:
            raise ValueError(f"name at least one term, such as (0,) or {NAMES[0]!r}")
        self.terms = tuple(map(self._checked, terms))
        variants = tuple([layer.activation._binding.variant for layer in network.layers])
        self._terms_graph = _graph(network._graph, self.terms, self._inputs, self._outputs, variants)

    def _checked(self, term: Any) -> Term:
        if isinstance(term, str):
            if term not in NAMES:
                raise ValueError(f"unknown term {term!r}: the names are {', '.join(map(repr, NAMES))}")
            if not self._inputs:
                raise ValueError(f"the term {term!r} needs inputs, but the first layer has none")
            if term == "hessian" and self._inputs > MOST_HESSIAN_INPUTS:
                advice = "ask for the Laplacian, or for the entries that you need"
                raise ValueError(
                    f"a Hessian may have {MOST_HESSIAN_INPUTS} inputs, not {self._inputs}: {advice}"
                )
            order = 1 if term == "jacobian" else 2
        else:
            if not isinstance(term, tuple | list) or not all(map(_is_integer, term)):
                raise ValueError(
                    f"a term is a name or a tuple of inputs' numbers, such as (0,), and not {term!r}"
                )
            term, order = tuple(map(int, term)), len(term)
            if wrong := [index for index in term if not 0 <= index < self._inputs]:
                known = f"the network's {self._inputs} inputs are numbered from 0"
                raise ValueError(f"the term {term} has input {wrong[0]}, which does not exist: {known}")
            if order > HIGHEST_ORDER:
                raise ValueError(f"the term {term} is of order {order}, and the highest is {HIGHEST_ORDER}")
        for number, layer in enumerate(self._network.layers):
            if order > 1 and layer.activation.kind == "rowwise":
                cause = (
                    f"{layer.activation.name}, in layer {number}, is row-wise and allows only the first order"
                )
                raise ValueError(f"the term {term!r} is of order {order}, but {cause}")
        return term  # type: ignore[no-any-return]

    def __call__(self, x: Any) -> tuple[Any, ...]:
        """A value for each term. x has shape (..., inputs)."""
        if is_recorded(x):  # torch.compile runs it as it is, between the parts that it compiles.
            return sys.modules["torch"].compiler.disable(self._values)(x)  # type: ignore[no-any-return]
        return self._values(x)

    def _values(self, x: Any) -> tuple[Any, ...]:
        if self._network._needs_dtype and (twin := self._network._twin_for(x)):
            return Derivatives(twin, self.terms)._values(x)
        layers, operands = self._network._prepared(x)
        operands = self._with_vectors(layers, layers.converted(self._network._graph, operands))
        return self._shaped(layers, layers.differentiable(self._terms_graph.graph, operands))

    def vjp(self, x: Any, *, input_gradient: bool = True) -> tuple[tuple[Any, ...], Callable[..., Gradients]]:
        """The values, and a function from their gradients to what a Network's pullback returns.

        It takes a gradient for each term, or None for a term that the loss does not use.
        """
        network, (graph, columns, _) = self._network, self._terms_graph
        if network._needs_dtype and (twin := network._twin_for(x)):
            return Derivatives(twin, self.terms).vjp(x, input_gradient=input_gradient)
        layers, operands = network._prepared(x)
        operands = self._with_vectors(layers, layers.snapshots(network._graph, operands))
        wanted = (X,) * input_gradient + network._trained + tuple(columns.values())
        results = layers.run(passes(graph, wanted).forward, operands)
        values = self._shaped(layers, results[: len(self.terms)])
        return values, functools.partial(
            self._pullback, layers, wanted, operands, values, results[len(values) :]
        )

    def _pullback(
        self,
        layers: Layers,
        wanted: tuple[Node, ...],
        operands: Arrays,
        values: Arrays,
        kept: Arrays,
        *grads: Any,
    ) -> Gradients:
        if len(grads) == 1 and type(grads[0]) in (tuple, list) and (len(values) > 1 or len(grads[0]) == 1):
            grads = tuple(grads[0])
        if len(grads) != len(values):
            raise ValueError(
                f"give a gradient or None for each of the {len(values)} terms, and not {len(grads)}"
            )
        graph, columns, _ = self._terms_graph
        given = [
            self._flattened(layers, term, layers.like_result(grad, value))
            for term, grad, value in zip(self.terms, grads, values, strict=True)
            if grad is not None
        ]
        own = passes(graph, wanted, tuple([grad is not None for grad in grads]))
        found = dict(
            zip(own.wanted, layers.gradients(own, operands, kept, given) if own.wanted else (), strict=True)
        )
        arrays = dict(zip(graph.operands, operands, strict=True))
        found |= {node: layers.zeros(arrays[node], values[0]) for node in wanted if node not in found}
        if columns:  # They are operands of their own, so their gradients are added to the first weight's.
            by_input = layers.transposed(
                adapter_for(values[0]).stack([found[a] for a in columns.values()], None)
            )
            places = layers.cast(np.equal.outer(np.arange(self._inputs), list(columns)), by_input)
            weight = graph.operands[1]
            found[weight] = found[weight] + layers.cast(layers.product(by_input, places, None), found[weight])
        return self._network._by_layer(found)

    def _with_vectors(self, layers: Layers, operands: list[Any]) -> list[Any]:
        """The network's operands, followed by the columns and the seeds that a `TermsGraph` takes."""
        (graph, columns, _), (x, weight, *_) = self._terms_graph, operands
        if tuple(weight.shape[1:]) != (self._inputs,):
            raise ValueError(
                f"the first weight had {self._inputs} inputs, but now has shape {tuple(weight.shape)}"
            )
        seeds = len(graph.operands) - len(operands) - len(columns)
        return [
            *operands,
            *layers.columns(weight, list(columns)),
            *(layers.cast(row, x) for row in np.eye(seeds)),
        ]

    def _shaped(self, layers: Layers, results: Arrays) -> tuple[Any, ...]:
        """Gives a Jacobian or a Hessian its axes, since in the graph it is one wide batch."""
        ops, shaped = layers.reshaping, list(results)
        for index, (term, result) in enumerate(zip(self.terms, results, strict=True)):
            if rank := _INPUT_AXES.get(term):
                batch, inputs = tuple(ops.shape(result))[:-1], (self._inputs,) * rank
                if self._terms_graph.is_reversed:
                    shaped[index] = ops.reshape(result, (*batch, self._outputs, *inputs))
                else:
                    axes = range(len(batch) + rank)
                    order = (*axes[: len(batch)], len(axes), *axes[len(batch) :])
                    shaped[index] = ops.transpose(
                        ops.reshape(result, (*batch, *inputs, self._outputs)), order
                    )
        return tuple(shaped)

    def _flattened(self, layers: Layers, term: Term, grad: Any) -> Any:
        """Undoes `_shaped`."""
        if not (rank := _INPUT_AXES.get(term)):
            return grad
        ops, first = layers.reshaping, len(grad.shape) - rank - 1
        batch = tuple(ops.shape(grad))[:first]
        if not self._terms_graph.is_reversed:
            grad = ops.transpose(grad, (*range(first), *range(first + 1, len(grad.shape)), first))
        return ops.reshape(grad, (*batch, self._outputs * self._inputs**rank))

    def __repr__(self) -> str:
        return f"{self._network!r}.derivatives({', '.join(map(repr, self.terms))})"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._network, self.terms)


hide_from_autograph(Derivatives.__init__, Derivatives.__call__, Derivatives.vjp, Derivatives._pullback)

_INPUT_AXES: dict[Term, int] = {"jacobian": 1, "hessian": 2}


def _is_integer(index: Any) -> bool:
    return isinstance(index, numbers.Integral) and not isinstance(index, bool)


@functools.lru_cache(maxsize=256)  # Equal networks get the same graph, so that their calls share launches.
def _graph(
    network: NetworkGraph, terms: tuple[Term, ...], inputs: int, outputs: int, variants: tuple[Variant, ...]
) -> TermsGraph:
    variant_of = {variant["value",]: variant for variant in variants}
    return graph_of_terms(
        network, terms, inputs, outputs, lambda own, order: variant_of[own]["derivative", order]
    )
