"""Lets skl2onnx convert nonlin's MLPs as it does scikit-learn's, in a Pipeline too."""

from typing import Any

import numpy as np

from nonlin.adapters.importing import when_imported
from nonlin.function.export import write_layers
from nonlin.sklearn.classifier import MLPClassifier
from nonlin.sklearn.regressor import MLPRegressor


def register() -> None:
    """skl2onnx finds a converter by the estimator's class. Importing it here would slow every start by a
    second."""
    when_imported("skl2onnx", _add_converters)


def _add_converters(skl2onnx: Any) -> None:
    options = {
        "zipmap": [True, False, "columns"],
        "output_class_labels": [False, True],
        "nocl": [True, False],
    }
    skl2onnx.update_registered_converter(
        MLPClassifier, "NonlinMLPClassifier", _classifier_shapes, _convert_classifier, options=options
    )
    skl2onnx.update_registered_converter(
        MLPRegressor, "NonlinMLPRegressor", _regressor_shapes, _convert_regressor
    )


def _classifier_shapes(operator: Any) -> None:
    from skl2onnx.common.shape_calculator import calculate_linear_classifier_output_shapes

    calculate_linear_classifier_output_shapes(operator)
    if operator.raw_operator._is_multilabel():
        operator.outputs[0].type.shape = [
            operator.inputs[0].get_first_dimension(),
            operator.raw_operator.n_outputs_,
        ]


def _regressor_shapes(operator: Any) -> None:
    from skl2onnx.common.data_types import DoubleTensorType, FloatTensorType

    kind = DoubleTensorType if _dtype(operator) == np.float64 else FloatTensorType
    operator.outputs[0].type = kind(
        [operator.inputs[0].get_first_dimension(), operator.raw_operator.n_outputs_]
    )


def _dtype(operator: Any) -> Any:
    from skl2onnx.common.data_types import DoubleTensorType

    return np.float64 if isinstance(operator.inputs[0].type, DoubleTensorType) else np.float32


def _network(scope: Any, operator: Any, container: Any) -> tuple[Any, str]:
    """A Writer that holds the estimator's layers, and the name of their result."""
    from nonlin.adapters.onnx.writer import Writer

    writer = Writer(_dtype(operator), container.target_opset, scope.get_unique_variable_name)
    x = writer.cast(operator.inputs[0].full_name, writer.dtype)
    return writer, write_layers(writer, operator.raw_operator.network_.layers, x)


def _convert_regressor(scope: Any, operator: Any, container: Any) -> None:
    writer, y = _network(scope, operator, container)
    _hand_over(writer, [y], operator, container)


def _convert_classifier(scope: Any, operator: Any, container: Any) -> None:
    estimator, (writer, probabilities) = operator.raw_operator, _network(scope, operator, container)
    if estimator._is_multilabel():
        labels = writer.cast(writer.node("Greater", probabilities, writer.constant(0.5)), np.int64)
    else:
        classes = np.asarray(estimator.classes_)
        if estimator.n_outputs_ == 1:
            first = writer.node("Sub", writer.constant(1), probabilities)
            probabilities = writer.node("Concat", first, probabilities, axis=1)
        # An estimator that saw a single class still has two columns.
        names = writer.constant(
            np.resize(classes, max(len(classes), 2)), np.int64 if classes.dtype.kind in "biuf" else object
        )
        labels = writer.node("Gather", names, writer.node("ArgMax", probabilities, axis=1, keepdims=0))
    _hand_over(writer, [labels, probabilities], operator, container)


def _hand_over(writer: Any, results: list[str], operator: Any, container: Any) -> None:
    from onnx.helper import get_attribute_value

    for constant in writer.constants:
        content = list(constant.string_data) or constant  # It would lose the strings of a whole tensor.
        container.add_initializer(constant.name, constant.data_type, list(constant.dims), content)
    for node in writer.nodes:
        attributes = {attribute.name: get_attribute_value(attribute) for attribute in node.attribute}
        container.add_node(node.op_type, list(node.input), list(node.output), name=node.name, **attributes)
    for result, output in zip(results, operator.outputs, strict=True):
        container.add_node("Identity", result, output.full_name, name=f"node_{output.full_name}")
