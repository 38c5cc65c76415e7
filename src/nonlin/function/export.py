"""A network's layers as an ONNX graph."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def to_onnx(layers: Sequence[Any]) -> Any:
    from nonlin.adapters.onnx.writer import Writer

    arrays = [a for layer in layers for a in (layer.weight, layer.bias) if a is not None]
    in_double = any(_as_array(a).dtype == np.float64 for a in arrays)
    writer = Writer(np.float64 if in_double else np.float32)
    y = write_layers(writer, layers, "x")
    last = layers[-1].activation._binding.variant.trace
    outputs = layers[-1].weight.shape[0] if not last.per_row else 1 if last.keepdims else None
    return writer.model("x", y, layers[0].weight.shape[1], outputs)


def write_layers(writer: Any, layers: Sequence[Any], x: str) -> str:
    """Adds the layers to an ONNX Writer, and returns the name of their result."""
    for weight, bias, activation in layers:
        # With this layout and a separate bias, runtimes and quantisers recognise a dense layer.
        x = writer.node("MatMul", x, writer.constant(_as_array(weight).T, stem="weight"))
        if bias is not None:
            x = writer.node("Add", x, writer.constant(_as_array(bias), stem="bias"))
        variant, _, values, _ = activation._binding
        if variant.random:
            raise ValueError(f"{activation.name} draws random numbers, which an exported network cannot do")
        program = variant["value",]
        if program.name != "identity":
            x = writer.program(program, x, list(map(_as_array, values)))
    return x


def _as_array(array: Any) -> Any:
    """From any library and device. NumPy cannot take PyTorch's bfloat16."""
    if hasattr(array, "detach"):
        array = array.detach().cpu()
        array = array.float() if array.is_floating_point() and array.element_size() < 4 else array
    return np.asarray(array)
