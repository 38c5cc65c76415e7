"""Activations that work along one axis."""

from collections.abc import Mapping
from typing import Any, ClassVar

from nonlin.function.base import Activation

_VALUE, _BACKWARD = ("value",), ("backward", None)


class AlongAxis(Activation):
    """An activation with an `axis`."""

    def _axis(self, axis: Any) -> int:
        if axis is Ellipsis:
            axis = self._overrides.get("axis", -1)
        return axis if type(axis) is int else self._checked("axis", axis)


class Rowwise(AlongAxis):
    """An activation of whole rows. Entries where the boolean mask `where` is false take no part."""

    kind = "rowwise"
    _options: ClassVar[Mapping[str, Any]] = {"axis": -1, "where": None}

    def __call__(self, x: Any, axis: int | Any = ..., *, out: Any = None, **params: Any) -> Any:
        return self._run(_VALUE, (x,), params, out, self._axis(axis))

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
        if wrt is None:
            return self._run(_BACKWARD, (grad, x), params, out, self._axis(axis))
        return self._gradients("backward", wrt, (grad, x), params, out, self._axis(axis))
