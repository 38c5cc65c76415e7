"""Activations that work along one axis."""

from collections.abc import Mapping
from typing import Any, ClassVar, overload

from nonlin.function.base import Activation, Array, Floats, Listed

_VALUE, _BACKWARD = ("value",), ("backward", None)


class AlongAxis(Activation):
    """An activation with an `axis`."""

    def _axis(self, axis: Any) -> Any:
        """The axis as an adapter takes it. `...` stands for the default."""
        if axis is Ellipsis:
            axis = self._overrides.get("axis", -1)
        return axis if type(axis) is int else "all" if (axis := self._checked_axis(axis)) is None else axis


class Rowwise(AlongAxis):
    """An activation of whole rows. Entries where the boolean mask `where` is false take no part.

    A row lies along `axis`. If that is a tuple, or None for all the axes, they make one row together.
    """

    kind = "rowwise"
    _options: ClassVar[Mapping[str, Any]] = {"axis": -1, "where": None}
    _by_rows = True

    def _checked_axis(self, value: Any) -> Any:
        if value is None:
            return None
        try:
            if not isinstance(value, tuple | list):
                return super()._checked_axis(value)
            axes = tuple([AlongAxis._checked_axis(self, axis) for axis in value])
        except TypeError:
            raise TypeError(f"axis must be an integer, a tuple of integers or None, not {value!r}") from None
        return axes[0] if len(axes) == 1 else axes

    @overload
    def __call__(self, x: Listed, axis: Any = ..., *, out: Any = None, **params: Any) -> Floats: ...
    @overload
    def __call__(self, x: Array, axis: Any = ..., *, out: Any = None, **params: Any) -> Array: ...
    def __call__(
        self, x: Any = ..., axis: int | tuple[int, ...] | Any = ..., *, out: Any = None, **params: Any
    ) -> Any:
        if x is Ellipsis:
            self._refuse_missing_input(params if axis is Ellipsis else {"axis": axis, **params})
        return self._run(_VALUE, (x,), params, out, self._axis(axis))

    def backward(
        self,
        grad: Any,
        x: Any,
        axis: int | tuple[int, ...] | Any = ...,
        *,
        wrt: str | tuple[str, ...] | None = None,
        out: Any = None,
        **params: Any,
    ) -> Any:
        """The gradient for the input x, given `grad`, the gradient for the result."""
        if wrt is None:
            return self._run(_BACKWARD, (grad, x), params, out, self._axis(axis))
        return self._gradients("backward", wrt, (grad, x), params, out, self._axis(axis))
