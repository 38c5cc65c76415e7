"""Activations that change the length of an axis: by pooling neighbours, or by giving two values for one."""

import numbers
from collections.abc import Mapping
from typing import Any, ClassVar, overload

from nonlin.adapters.dispatch import adapter_for, is_recorded, record
from nonlin.backends.planner import Halves
from nonlin.function.base import Array, Floats, Listed
from nonlin.function.rowwise import AlongAxis


class Resizing(AlongAxis):
    kind = "resizing"

    @overload
    def __call__(self, x: Listed, axis: Any = ..., *, out: Any = None, **params: Any) -> Floats: ...
    @overload
    def __call__(self, x: Array, axis: Any = ..., *, out: Any = None, **params: Any) -> Array: ...
    def __call__(self, x: Any, axis: int | Any = ..., *, out: Any = None, **params: Any) -> Any:
        return self._apply((x,), self._axis(axis), params, out)

    def backward(self, grad: Any, x: Any, axis: int | Any = ..., *, out: Any = None, **params: Any) -> Any:
        """The gradient for the input x, given `grad`, the gradient for the result."""
        return self._apply((grad, x), self._axis(axis), params, out)

    def _apply(self, inputs: tuple[Any, ...], axis: int, params: dict[str, Any], out: Any) -> Any:
        """`inputs` are x, or for the backward pass the gradient and x."""
        if is_recorded(inputs[-1]):
            return record(inputs[-1], self._key, "_apply", inputs, axis, self._overrides | params, out)
        return self._resized(inputs, axis, params, out)

    def _resized(self, inputs: tuple[Any, ...], axis: int, params: dict[str, Any], out: Any) -> Any:
        raise NotImplementedError


class Pooling(Resizing):
    """Gives one value for each group of `pieces` neighbours. Its formula takes such a group as a row."""

    _options: ClassVar[Mapping[str, Any]] = {"pieces": 2, "axis": -1}
    _by_rows = True

    @property
    def params(self) -> dict[str, Any]:
        return {"pieces": self._settings["pieces"]} | super().params

    def _checked(self, name: str, value: Any) -> Any:
        if name != "pieces":
            return super()._checked(name, value)
        if isinstance(value, bool) or not isinstance(value, numbers.Real) or value % 1 or value < 1:
            raise ValueError(f"pieces of {self.name} must be a whole number from 1 up, not {value!r}")
        return int(float(value))

    def _resized(self, inputs: tuple[Any, ...], axis: int, params: dict[str, Any], out: Any) -> Any:
        *grad, x = inputs
        settings = self._settings
        if params:
            settings = settings | {name: self._checked(name, value) for name, value in params.items()}
        adapter = adapter_for(x)
        groups = adapter.split_axis(x, axis, settings["pieces"])
        within = axis if axis < 0 else axis + 1  # The new axis, along which each group lies.
        if not grad:
            return self._run(("value",), (groups,), {}, out, within)
        return adapter.join_axes(
            self._run(("backward", None), (*grad, groups), {}, None, within), within, out
        )


class Mirroring(Resizing):
    """Gives f(x) and then f(-x), along an axis. Its formula is f."""

    _options: ClassVar[Mapping[str, Any]] = {"axis": -1}

    def _resized(self, inputs: tuple[Any, ...], axis: int, params: dict[str, Any], out: Any) -> Any:
        *grad, x = inputs
        variant, _, values, _ = self._resolve(params) if params else self._binding
        if grad:
            halves = adapter_for(grad[0]).halves(grad[0], axis)
            return self._run(("mirrored_backward",), (*halves, x), params, out)
        adapter = adapter_for(x)
        # Where it can, an adapter writes both halves straight into one array.
        if joined := getattr(adapter, "evaluate_joined", None):
            return joined(variant["mirrored",], (x, *values), axis, out)
        if out is None and (whole := getattr(adapter, "evaluate_unit", None)):
            result = whole(variant["mirrored",], x, values, Halves(axis, True, of_result=True))
            if result is not None:
                return result
        return adapter.concatenate(self._run(("mirrored",), (x,), params, None), axis, out)
