"""Gated units: one half of an axis, through an activation, times the other half."""

from collections.abc import Mapping
from typing import Any, ClassVar, overload

from numpy import ndarray

from nonlin.adapters.dispatch import adapter_for, is_recorded, record
from nonlin.backends.planner import Halves
from nonlin.function.base import Array, Floats, Listed
from nonlin.function.rowwise import AlongAxis


class GatedUnit(AlongAxis):
    """A unit whose gate is the first half of the axis. Its formula is the gate's activation."""

    kind = "gated"
    _options: ClassVar[Mapping[str, Any]] = {"axis": -1}
    _halves: ClassVar[tuple[str, str]] = ("gate", "up")

    def _gate_and_up(self, x: Any, axis: int) -> tuple[Any, Any]:
        named = dict(zip(self._halves, adapter_for(x).halves(x, axis), strict=True))
        return named["gate"], named["up"]

    @overload
    def __call__(self, x: Listed, axis: Any = ..., *, out: Any = None, **params: Any) -> Floats: ...
    @overload
    def __call__(self, x: Array, axis: Any = ..., *, out: Any = None, **params: Any) -> Array: ...
    def __call__(self, x: Any = ..., axis: int | Any = ..., *, out: Any = None, **params: Any) -> Any:
        if x is Ellipsis:
            self._refuse_missing_input(params if axis is Ellipsis else {"axis": axis, **params})
        return self._forward(x, self._axis(axis), params, out)

    def _forward(self, x: Any, axis: int, params: dict[str, Any], out: Any) -> Any:
        if type(x) is not ndarray:
            if is_recorded(x):
                return record(x, self._key, "_forward", x, axis, self._overrides | params, out)
            # An adapter with autograd may take x whole, to give its gradient in one piece.
            if out is None and (whole := getattr(adapter_for(x), "evaluate_unit", None)):
                variant, _, values, _ = self._resolve(params) if params else self._binding
                result = whole(
                    variant["gated",],
                    x,
                    values,
                    tuple.__new__(Halves, (axis, self._halves[0] == "gate", False)),
                )
                if result is not None:
                    return result
        return self._run(("gated",), self._gate_and_up(x, axis), params, out)

    def backward(
        self,
        grad: Any,
        x: Any,
        axis: int | Any = ...,
        *,
        wrt: str | tuple[str, ...] | None = None,
        out: Any = None,
        **params: Any,
    ) -> Any:
        """The gradient for the input x, given `grad`, the gradient for the result."""
        if isinstance(wrt, tuple | list) and wrt and out is None:
            return tuple(self.backward(grad, x, axis, wrt=name, **params) for name in wrt)
        return self._backward(grad, x, self._axis(axis), wrt, params, out)

    def _backward(self, grad: Any, x: Any, axis: int, wrt: Any, params: dict[str, Any], out: Any) -> Any:
        if is_recorded(x):
            return record(x, self._key, "_backward", grad, x, axis, wrt, self._overrides | params, out)
        inputs = (grad, *self._gate_and_up(x, axis))
        if wrt not in (None, "x"):
            return self._gradients("gated_backward", wrt, inputs, params, out)
        variant, _, values, _ = self._resolve(params)
        method, adapter = ("gated_backward", self._halves), adapter_for(*inputs, *values)
        if joined := getattr(adapter, "evaluate_joined", None):
            return joined(variant[method], inputs + values, axis, out)
        return adapter.concatenate(self._run(method, inputs, params, None), axis, out)


class GatedBySecondHalf(GatedUnit):
    _halves = ("up", "gate")
