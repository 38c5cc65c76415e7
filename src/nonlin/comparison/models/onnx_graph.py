"""A table model as one ONNX graph: its preparation, its network, and the way back to labels or units."""

import itertools
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nonlin.comparison.models.predictor import Encoding
from nonlin.comparison.preparation import FARTHEST, MISSING, OneHot, Scaling
from nonlin.comparison.schema import Feature, Schema
from nonlin.comparison.tables.cells import quoted
from nonlin.comparison.tables.labels import GAP_PATTERN, as_plain_numbers, patterns_of
from nonlin.function.export import dtype_of, write_layers
from nonlin.network import Network

_ROWS = "rows"


def of(encoding: Encoding, trained: Network) -> Any:
    """`trained` gives the probability of each class code, or a standardised value."""
    from nonlin.adapters.onnx.writer import Writer

    schema, preparation = encoding.schema, encoding.preparation
    _check_columns(schema)
    columns, counter = {feature.name: feature for feature in schema.features}, itertools.count()

    def new_name(stem: str) -> str:
        return next(name for number in counter if (name := f"{stem}_{number}") not in columns)

    writer = Writer(dtype_of(trained.layers), new_name=new_name)
    dtypes, numbers, categories = {}, [], []
    for feature, one_hot in zip(schema.features, preparation.categories, strict=True):
        column = writer.node("Unsqueeze", feature.name, writer.constant([1], np.int64))
        values = as_plain_numbers(feature.codes)
        dtypes[feature.name] = object if one_hot and values is None else np.float64
        if one_hot:
            categories += _one_hot(writer, column, feature, one_hot, values)
        else:
            numbers.append(column)
    scaled = [_scaled(writer, numbers, preparation.numbers)] if numbers else []
    y = write_layers(writer, trained.layers, writer.node("Concat", *scaled, *categories, axis=1))
    outputs = (
        _in_units(writer, y, preparation.target) if preparation.target else _as_classes(writer, y, schema)
    )
    model = writer.model({name: (dtypes[name], [_ROWS]) for name in schema.header if name in dtypes}, outputs)
    # Whoever has only the file still needs to know the labels.
    for described in model.graph.input:
        if labels := list(columns[described.name].codes):
            described.doc_string = json.dumps(labels, ensure_ascii=False)
    if schema.classes:
        classes = _labels(schema)[schema.class_order].tolist()
        model.metadata_props.add(key="classes", value=json.dumps(classes, ensure_ascii=False))
    return model


def _check_columns(schema: Schema) -> None:
    if schema.image_shape is not None:
        raise ValueError("a model of images has no columns to be its inputs: export model.network instead")
    for feature in schema.features:
        if feature.name == "prediction" or (schema.classes and feature.name == "probabilities"):
            raise ValueError(
                f"the column {quoted(feature.name)} has the name of one of the ONNX model's outputs: "
                "rename it, and train again"
            )


def _scaled(writer: Any, columns: list[str], scaling: Scaling) -> str:
    """As `Scaling.apply`, and like it in float64, since centring may cancel most of the digits."""

    def double(value: Any) -> Any:
        return writer.constant(value, np.float64)

    centred = writer.node("Sub", writer.node("Concat", *columns, axis=1), double(scaling.centres))
    scaled = writer.node("Div", centred, double(scaling.spreads))
    imputed = writer.node("Where", writer.node("IsNaN", scaled), double(0), scaled)
    return str(writer.cast(writer.node("Clip", imputed, double(-FARTHEST), double(FARTHEST)), writer.dtype))


def _one_hot(
    writer: Any, column: str, feature: Feature, one_hot: OneHot, values: Mapping[str, float] | None
) -> list[str]:
    """As `OneHot.apply`. With `values`, the column holds those numbers, and not the labels' text."""
    labels = {code: label for label, code in feature.codes.items()}
    if values:
        hot = _equal_numbers(
            writer, column, [values.get(labels.get(code, ""), np.nan) for code in one_hot.levels]
        )
    else:
        patterns = patterns_of(feature.codes)
        wanted = [GAP_PATTERN if code == MISSING else patterns[labels[code]] for code in one_hot.levels]
        matches = [writer.node("RegexFullMatch", column, pattern=pattern) for pattern in wanted]
        hot = writer.node("Concat", *matches, axis=1)
    hot = writer.cast(hot, writer.dtype)
    if not one_hot.pooled:
        return [hot]
    known = writer.node("ReduceSum", hot, writer.constant([1], np.int64))
    return [hot, writer.node("Sub", writer.constant(1), known)]


def _equal_numbers(writer: Any, column: str, levels: list[float]) -> str:
    """As in `Matcher`, a fraction equals its float32 copy. NaN stands for the level of gaps."""
    exact = np.array(levels)
    hot = writer.node("Equal", column, writer.constant(exact, np.float64))
    if np.isnan(exact).any():  # NaN equals nothing.
        gaps = writer.node("And", writer.node("IsNaN", column), writer.constant(np.isnan(exact), bool))
        hot = writer.node("Or", hot, gaps)
    with np.errstate(over="ignore"):
        copies = exact.astype(np.float32)
    has_twin = (copies != np.floor(copies)) & (np.sum(copies[:, None] == copies, axis=1) == 1)
    if has_twin.any():
        rounded = writer.cast(writer.cast(column, np.float32), np.float64)
        for cell, level in ((column, copies), (rounded, exact)):
            twins = writer.constant(np.where(has_twin, level, np.nan), np.float64)
            hot = writer.node("Or", hot, writer.node("Equal", cell, twins))
    return str(hot)


def _in_units(writer: Any, y: str, target: Scaling) -> dict[str, Any]:
    y = writer.cast(writer.node("Squeeze", y, writer.constant([1], np.int64)), np.float64)
    y = writer.node("Mul", y, writer.constant(target.spreads, np.float64))
    y = writer.node("Add", y, writer.constant(target.centres, np.float64))
    return {"prediction": (y, np.float64, [_ROWS])}


def _as_classes(writer: Any, y: str, schema: Schema) -> dict[str, Any]:
    labels = _labels(schema)
    if len(labels) == 2:  # They share one output, the probability of the second.
        y = writer.node("Concat", writer.node("Sub", writer.constant(1), y), y, axis=1)
    code = writer.node("ArgMax", y, axis=1, keepdims=0)
    prediction = writer.node("Gather", writer.constant(labels, labels.dtype), code)
    probabilities = writer.node("Gather", y, writer.constant(schema.class_order, np.int64), axis=1)
    return {
        "prediction": (prediction, labels.dtype, [_ROWS]),
        "probabilities": (probabilities, writer.dtype, [_ROWS, len(labels)]),
    }


def _labels(schema: Schema) -> NDArray[Any]:
    """The classes by code. A tensor has one type, so a mixture becomes text."""
    labels = schema.labels
    return labels if labels.dtype.kind in "biuf" else np.array(list(map(str, schema.classes)), object)
