"""Dense layers on JAX's arrays: XLA's product, and then nonlin's activation."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp

from nonlin.adapters.jax.primitive import JAX
from nonlin.adapters.layers.interpretation import Layers
from nonlin.backends.layouts import precision_of
from nonlin.graph.network.graph import NetworkGraph


class JaxLayers(Layers):
    reshaping = JAX.reshaping

    def converted(self, graph: NetworkGraph, operands: Sequence[Any]) -> list[Any]:
        arrays = {index: jnp.asarray(operands[index]) for index in graph.arrays}
        dtype = jnp.result_type(float, *arrays.values())
        if not jnp.issubdtype(dtype, jnp.floating):
            raise TypeError(f"a layer takes real arrays, and not dtype {dtype}")
        return [arrays[index].astype(dtype) if index in arrays else a for index, a in enumerate(operands)]

    def product(self, x: Any, weight: Any, bias: Any) -> Any:
        compute = precision_of(x.dtype.name).name
        sums = jnp.tensordot(x, weight, (-1, 1), preferred_element_type=compute)
        return sums if bias is None else sums + bias.astype(compute)

    def cast(self, array: Any, like: Any) -> Any:
        return jnp.asarray(array, like.dtype)

    def concatenated(self, batches: Sequence[Any]) -> Any:
        return jnp.concatenate(list(batches), -1)

    def snapshot(self, operand: Any) -> Any:
        """An array that was converted from an ndarray may share its memory."""
        return jnp.array(operand) if hasattr(operand, "shape") else operand


LAYERS = JaxLayers()
