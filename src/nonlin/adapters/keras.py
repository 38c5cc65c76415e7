"""The adapter for Keras's own types. A Variable is unwrapped, and a symbolic call is recorded."""

from collections.abc import Sequence
from typing import Any, Self

import keras

from nonlin.adapters.axes import Axes
from nonlin.adapters.dispatch import adapter_for
from nonlin.adapters.recording import Origin
from nonlin.adapters.staging.framework import refuse_out
from nonlin.adapters.staging.shapes import shape_of
from nonlin.backends.shapes import half_length
from nonlin.graph.program import Program, Role


def register(kind: Any) -> None:
    """One public name for every kind of Activation, so that no file depends on where a class lives."""
    for subclass in kind.__subclasses__():
        register(subclass)
    keras.saving.register_keras_serializable("nonlin", "Activation")(kind)


@keras.saving.register_keras_serializable("nonlin")
class Call(keras.Operation):  # type: ignore[misc]
    """One method of an Activation, as a node of a functional model."""

    def __init__(self, activation: Any, method: Sequence[Any], name: str | None = None) -> None:
        super().__init__(name=name)
        self.activation = activation
        self.method = tuple(tuple(part) if isinstance(part, list) else part for part in method)

    def call(self, *inputs: Any, params: dict[str, Any]) -> Any:
        axis = self.activation._axis(...) if self.activation._by_rows else None
        tensors = tuple(v if isinstance(v, float | int) else keras.ops.convert_to_tensor(v) for v in inputs)
        return self.activation._run(self.method, tensors, dict(params), None, axis)

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "activation": self.activation.get_config(), "method": self.method}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(
            keras.saving.get_registered_object("nonlin>Activation").from_config(config["activation"]),
            keras.saving.deserialize_keras_object(config["method"]),
            config["name"],
        )


@keras.saving.register_keras_serializable("nonlin")
class Regroup(keras.Operation):  # type: ignore[misc]
    """Splits an axis into groups, or with no size joins it. Keras's reshape takes only one unknown size."""

    def __init__(self, axis: int, size: int | None, name: str | None = None) -> None:
        super().__init__(name=name)
        self.axis, self.size = axis, size

    def call(self, x: Any) -> Any:
        adapter = adapter_for(x := keras.ops.convert_to_tensor(x))
        return (
            adapter.split_axis(x, self.axis, self.size)
            if self.size
            else adapter.join_axes(x, self.axis, None)
        )

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "axis": self.axis, "size": self.size}


def _is_symbolic(value: Any) -> bool:
    return isinstance(value, keras.KerasTensor)


def _unwrapped(value: Any) -> Any:
    return value.value if isinstance(value, keras.Variable) else value


def unwrapped(operands: Sequence[Any]) -> list[Any]:
    if any(map(_is_symbolic, operands)):
        raise TypeError(
            "in a model, dense layers need a Keras layer to hold their weights: call them in its `call`"
        )
    return [*map(_unwrapped, operands)]


def record(origin: Origin, program: Program, operands: Sequence[Any], axis: Axes | None, out: Any) -> Any:
    refuse_out(out)
    if not any(map(_is_symbolic, operands)):
        operands = [*map(_unwrapped, operands)]
        return adapter_for(*operands).evaluate(program, operands, axis, None)
    if any(isinstance(operand, keras.Variable) for operand in (*operands, *origin.params.values())):
        raise TypeError("a model would not train a Variable used outside a layer: use nonlin.keras.Layer")
    if origin.learned:
        raise TypeError(
            f"only a layer can hold {' and '.join(origin.learned)} to learn: use nonlin.keras.Layer"
        )
    pairs = list(zip(program.operands, operands, strict=True))
    inputs = [value for operand, value in pairs if operand.role in (Role.INPUT, Role.LABEL)]
    given = {operand.name: value for operand, value in pairs[len(inputs) :]}
    for name, choice in origin.choices.items():
        if isinstance(choice, tuple):  # The names of a vector's coefficients.
            given[name] = tuple([given.pop(operand) for operand in choice])
    symbolic = {name: v for name, v in given.items() if any(map(_is_symbolic, keras.tree.flatten(v)))}
    settings = {name: value for name, value in (origin.choices | given).items() if name not in symbolic}
    settings |= {} if axis is None else {"axis": None if axis == "all" else axis}
    return Call(origin.activation.with_params(**settings), origin.method)(*inputs, params=symbolic)


def uniform(like: Any, rng: Any) -> Any:
    if _is_symbolic(like):
        raise TypeError("in a model, a random activation needs a seed of its own: use nonlin.keras.Layer")
    return adapter_for(_unwrapped(like)).uniform(_unwrapped(like), rng)


def on_host(array: Any) -> Any:
    return None if _is_symbolic(array) else adapter_for(array.value).on_host(array.value)


def halves(x: Any, axis: int) -> tuple[Any, Any]:
    half_length(shape_of(x), axis)
    first, second = keras.ops.split(x, 2, axis)
    return first, second


def concatenate(halves: Sequence[Any], axis: int, out: Any) -> Any:
    refuse_out(out)
    return keras.ops.concatenate(list(halves), axis)


def split_axis(x: Any, axis: int, size: int) -> Any:
    if not _is_symbolic(x):
        return adapter_for(x.value).split_axis(x.value, axis, size)
    return Regroup(axis, size)(x)


def join_axes(x: Any, axis: int, out: Any) -> Any:
    refuse_out(out)
    return Regroup(axis, None)(x) if _is_symbolic(x) else adapter_for(x).join_axes(x, axis, None)


def unstack(array: Any) -> Sequence[Any]:
    return list(keras.ops.unstack(_unwrapped(array)))


def stack(arrays: Sequence[Any], out: Any) -> Any:
    refuse_out(out)
    return keras.ops.stack(arrays)
