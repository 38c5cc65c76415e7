"""Activations and layers as ONNX graphs and C headers."""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np

from nonlin.adapters.c import names
from nonlin.adapters.c.header import Header
from nonlin.function.parameters import as_ndarray
from nonlin.graph.precision import DOUBLE, SINGLE
from nonlin.graph.program import Program


def to_onnx(layers: Sequence[Any]) -> Any:
    from nonlin.adapters.onnx.writer import Writer

    writer = Writer(dtype := dtype_of(layers))
    y = write_layers(writer, layers, "x")
    last = layers[-1].activation._binding.variant.trace
    outputs = [layers[-1].weight.shape[0]] if not last.per_row else [1] if last.keepdims else []
    inputs = layers[0].weight.shape[1]
    return writer.model({"x": (dtype, ["batch", inputs])}, {"y": (y, dtype, ["batch", *outputs])})


def write_layers(writer: Any, layers: Sequence[Any], x: str) -> str:
    """Adds the layers to an ONNX Writer, and returns the name of their result."""
    for weight, bias, activation in layers:
        # With this layout and a separate bias, runtimes and quantisers recognise a dense layer.
        x = writer.node("MatMul", x, writer.constant(as_ndarray(weight).T, stem="weight"))
        if bias is not None:
            x = writer.node("Add", x, writer.constant(as_ndarray(bias), stem="bias"))
        program, values = _program(activation, "value")
        if program.name != "identity":
            x = writer.program(program, x, values)
    return x


def function_to_c(activation: Any, name: str | None, dtype: Any) -> str:
    if activation.kind != "elementwise":
        advice = ": put it in a Network, and export that" * (activation.kind == "rowwise")
        raise TypeError(f"{activation.name} is not elementwise, so it is no C function of one number{advice}")
    header = _new_header(name, activation.name, dtype)
    for parameter, value in activation._binding.numbers.items():
        if as_ndarray(value).size != 1:
            raise ValueError(
                f"{parameter} of {activation.name} is an array, but a C function of one number needs one "
                "value: choose one with with_params, or export a Network, whose units may each have their own"
            )
    header.elementwise(header.name, *_program(activation, "value"))
    header.elementwise(f"{header.name}_derivative", *_program(activation, "derivative", 1))
    summary = f"{header.name}(x) computes {_title(activation)}, and {header.name}_derivative(x) its slope."
    return header.text([summary, *inspect.cleandoc(activation.__doc__ or "").split("\n\n")])


def network_to_c(layers: Sequence[Any], name: str | None, dtype: Any) -> str:
    header = _new_header(name, "network", dtype_of(layers) if dtype is None else dtype)
    widths = [layers[0].weight.shape[1]]
    for number, (weight, bias, activation) in enumerate(layers):
        weight, bias = as_ndarray(weight), None if bias is None else as_ndarray(bias)
        program, values = _program(activation, "value")
        if not weight.size:
            raise ValueError(f"layer {number} has no weights, and C has no empty arrays")
        for operand, value in zip(program.operands[1:], values, strict=True):
            if value.size != 1 and not value.size == value.shape[-1] == len(weight):
                raise ValueError(
                    f"{operand.name} in layer {number} has shape {value.shape}, but a function of one row "
                    f"needs one value, or one for each of the layer's {len(weight)} units"
                )
        header.layer(_title(activation), weight, bias, program, values)
        widths.append(1 if activation._binding.variant.trace.per_row else len(weight))
    header.network(widths)
    summary = f"{header.name}(x, y) reads a row of {widths[0]} from x, and writes a row of {widths[-1]} to y."
    return header.text([summary])


def dtype_of(layers: Sequence[Any]) -> type[np.floating]:
    arrays = [a for layer in layers for a in (layer.weight, layer.bias) if a is not None]
    return np.float64 if any(as_ndarray(a).dtype == np.float64 for a in arrays) else np.float32


def _new_header(name: str | None, default_name: str, dtype: Any) -> Header:
    for precision in (SINGLE, DOUBLE):
        if dtype is not None and np.dtype(precision.name) == dtype:
            return Header(names.usable(default_name) if name is None else names.checked(name), precision)
    raise ValueError(f'dtype must be "float32" or "float64", not {dtype!r}')


def _program(activation: Any, *method: Any) -> tuple[Program, list[Any]]:
    """A method's program, and the values of its parameters."""
    variant, _, values, _ = activation._binding
    if variant.random:
        raise ValueError(f"{activation.name} draws random numbers, which an export cannot do")
    return variant[method], list(map(as_ndarray, values))


def _title(activation: Any) -> str:
    """Its name, and those of its parameters that are not arrays."""
    plain = {key: v for key, v in activation.params.items() if isinstance(v, float | str | bool | tuple)}
    settings = ", ".join(f"{key}={value!r}" for key, value in plain.items())
    return f"{activation.name} with {settings}" if settings else str(activation.name)
