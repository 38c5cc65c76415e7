"""The adapter for Keras's own types. A Variable is unwrapped, and a symbolic call is recorded."""

from collections.abc import Sequence
from typing import Any, Self

import keras

from nonlin.dispatch import adapter_for
from nonlin.function import Activation
from nonlin.function.provenance import source_of
from nonlin.graph.program import Program
from nonlin.keras.saving import from_config, to_config
from nonlin.shapes import half_length
from nonlin.staging.framework import refuse_out
from nonlin.staging.shapes import shape_of


@keras.saving.register_keras_serializable("nonlin")
class Call(keras.Operation):  # type: ignore[misc]
    """One method of an Activation, as a node of a functional model."""

    def __init__(self, activation: Activation, method: Sequence[Any], name: str | None = None) -> None:
        super().__init__(name=name)
        self.activation = activation
        self.method = tuple(tuple(part) if isinstance(part, list) else part for part in method)

    def call(self, *inputs: Any, params: dict[str, Any]) -> Any:
        axis = self.activation.params["axis"] if self.activation.kind == "rowwise" else None
        tensors = tuple(v if isinstance(v, float | int) else keras.ops.convert_to_tensor(v) for v in inputs)
        return self.activation._run(self.method, tensors, dict(params), None, axis)

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "activation": to_config(self.activation), "method": self.method}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(
            from_config(config["activation"]),
            keras.saving.deserialize_keras_object(config["method"]),
            config["name"],
        )


def _is_symbolic(value: Any) -> bool:
    return isinstance(value, keras.KerasTensor)


def _unwrapped(value: Any) -> Any:
    return value.value if isinstance(value, keras.Variable) else value


def evaluate(
    program: Program, inputs: Sequence[Any], params: Sequence[Any], axis: int | None, out: Any
) -> Any:
    refuse_out(out)
    operands = [*inputs, *params]
    if not any(map(_is_symbolic, operands)):
        inputs, params = [*map(_unwrapped, inputs)], [*map(_unwrapped, params)]
        return adapter_for(*inputs, *params).evaluate(program, inputs, params, axis, None)
    if any(isinstance(operand, keras.Variable) for operand in operands):
        raise TypeError("a model would not train a Variable used outside a layer: use nonlin.keras.Layer")
    activation, choices, method = source_of(program)
    given = {leaf.value: value for leaf, value in zip(program.params, params, strict=True)}
    symbolic = {name: value for name, value in given.items() if _is_symbolic(value)}
    settings: dict[str, Any] = dict(activation._formula.choices(dict(choices)))
    settings |= {name: value for name, value in given.items() if name not in symbolic}
    settings |= {} if axis is None else {"axis": axis}
    return Call(activation.with_params(**settings), method)(*inputs, params=symbolic)


def uniform(like: Any, rng: Any) -> Any:
    if _is_symbolic(like):
        raise TypeError("in a model, a random activation needs a seed of its own: use nonlin.keras.Layer")
    return adapter_for(_unwrapped(like)).uniform(_unwrapped(like), rng)


def halves(x: Any, axis: int) -> tuple[Any, Any]:
    half_length(shape_of(x), axis)
    first, second = keras.ops.split(x, 2, axis)
    return first, second


def evaluate_joined(
    program: Program, inputs: Sequence[Any], params: Sequence[Any], axis: int, out: Any
) -> Any:
    return keras.ops.concatenate(list(evaluate(program, inputs, params, None, out)), axis)
