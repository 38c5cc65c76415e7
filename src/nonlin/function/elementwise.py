"""Elementwise activations."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from typing import Any, ClassVar, Generic, ParamSpec, overload

import numpy as np

from nonlin.adapters.dispatch import unrecorded
from nonlin.function.base import Activation, Array, Floats, Listed
from nonlin.function.parameters import is_integer
from nonlin.function.shaped import Shaped
from nonlin.function.shaping import DEEPEST, Curve, Leak, shape_for
from nonlin.function.surrogate import WithSurrogate

P = ParamSpec("P")

HIGHEST_ORDER = 12  # The graph grows quickly with the order.

_VALUE, _BACKWARD, _BOTH, _GATED = ("value",), ("backward", None), ("value_and_derivative",), ("gated",)
_FIRST_DERIVATIVE, _GATED_BACKWARD = ("derivative", 1), ("gated_backward", ("gate", "up"))


class Elementwise(Activation, Generic[P]):
    """An activation that maps each element on its own.

    Every method takes the function's parameters as keywords: numbers, or arrays that broadcast to
    the input. `subgradient`, from 0 to 1, chooses between the left and the right slope at a kink.
    """

    kind = "elementwise"
    _options: ClassVar[Mapping[str, Any]] = {"subgradient": None}

    @overload
    def __call__(self, x: Listed, out: Any = None, *positional: P.args, **params: P.kwargs) -> Floats: ...
    @overload
    def __call__(self, x: float, out: Any = None, *positional: P.args, **params: P.kwargs) -> float: ...
    @overload
    def __call__(self, x: Array, out: Any = None, *positional: P.args, **params: P.kwargs) -> Array: ...
    def __call__(self, x: Any = ..., out: Any = None, *positional: P.args, **params: P.kwargs) -> Any:
        if x is Ellipsis:
            self._refuse_missing_input(params)
        if positional:
            self._refuse_positional()
        return self._run(_VALUE, (x,), params, out)

    def derivative(self, x: Any, order: int = 1, *, out: Any = None, **params: Any) -> Any:
        """The derivative of the given order with respect to x."""
        if type(order) is int and order == 1:
            return self._run(_FIRST_DERIVATIVE, (x,), params, out)
        if not is_integer(order):
            raise TypeError(f"order must be an integer, not {order!r}")
        if not 0 <= order <= HIGHEST_ORDER:
            raise ValueError(f"order must be from 0 to {HIGHEST_ORDER}, not {order}")
        return self._run(("derivative", int(order)), (x,), params, out)

    def value_and_derivative(self, x: Any, **params: Any) -> tuple[Any, Any]:
        """f(x) and f'(x), in one pass."""
        return self._run(_BOTH, (x,), params, None)  # type: ignore[no-any-return]

    def backward(
        self, grad: Any, x: Any, *, wrt: str | tuple[str, ...] | None = None, out: Any = None, **params: Any
    ) -> Any:
        """grad * f'(x), in one pass.

        `wrt` names what to differentiate by, "x" or a parameter, or is a tuple of such names for a
        tuple of gradients. Each is then summed to the shape of its argument.
        """
        if wrt is None:
            return self._run(_BACKWARD, (grad, x), params, out)
        return self._gradients("backward", wrt, (grad, x), params, out)

    def gated(self, gate: Any, up: Any, *, out: Any = None, **params: Any) -> Any:
        """f(gate) * up, in one pass."""
        return self._run(_GATED, (gate, up), params, out)

    def gated_backward(
        self,
        grad: Any,
        gate: Any,
        up: Any,
        *,
        wrt: str | tuple[str, ...] | None = None,
        out: Any = None,
        **params: Any,
    ) -> Any:
        """The gradients of `gated` for gate and up, in one pass. `wrt` may name parameters too."""
        if wrt is not None:
            return self._gradients("gated_backward", wrt, (grad, gate, up), params, out)
        if out is not None:
            raise TypeError("out= takes one array, so name one gradient in wrt=")
        return self._run(_GATED_BACKWARD, (grad, gate, up), params, None)

    @unrecorded
    def with_surrogate(self, surrogate: Elementwise[...]) -> Elementwise[P]:
        """This function's values, with the derivatives of another at x - threshold."""
        if not isinstance(surrogate, Elementwise):
            raise TypeError(f"the surrogate must be an elementwise Activation, not {surrogate!r}")
        combined: Elementwise[P] = Elementwise(WithSurrogate(self._source or self, surrogate))
        return combined.with_params(**self._overrides).learning(self.learned)

    def for_depth(self, depth: int) -> Elementwise[P]:
        """This function, shifted and scaled so that a plain network with `depth` layers of it can train.

        It needs orthogonal weights, zero biases, and inputs with a mean square of about 1. ReLU and its
        relatives become a scaled leaky ReLU. A function that has no such form raises a ValueError.
        """
        return self._for_depth(depth=depth)  # torch.compile takes only a keyword for a constant.

    @unrecorded
    def _for_depth(self, *, depth: int) -> Elementwise[P]:
        if not is_integer(depth):
            raise TypeError(f"depth must be an integer, the number of hidden layers, not {depth!r}")
        if not 1 <= depth <= DEEPEST:
            raise ValueError(f"depth must be from 1 to {DEEPEST:,}, not {depth}")
        own = dict(self._overrides)
        options = {name: own.pop(name) for name in self._options if name in own}
        original: Elementwise[P] = Elementwise(self._formula, own, self._source or self)
        try:
            made = original._shaped(int(depth), shape_for(original, int(depth)))
        except ValueError as reason:
            raise ValueError(f"{original!r} has no form for a depth of {depth}, because {reason}") from None
        return (made.with_params(**options) if options else made).learning(self.learned)

    def _shaped(self, depth: int, shape: Curve | Leak) -> Elementwise[P]:
        """Loading calls this too, with the constants that were stored."""
        return _one_for(Shaped(self, depth, shape))

    @unrecorded
    def gain(self, **params: Any) -> float:
        """1 / sqrt(E[f(z)^2]) for standard normal z: the factor for weights that undoes one layer's scaling.

        Over many layers the size may still drift, as it does for SiLU, GELU and Mish: see `for_depth`.
        """
        settings = self._settings | params
        if any(np.ndim(value) for value in self._bind(params).values):
            raise ValueError(f"the gain of {self.name} needs parameters that are single numbers")
        # The midpoint rule, with cell edges at the round numbers where functions tend to jump.
        step = 2.0**-15
        z = np.arange(-16 + step / 2, 16, step)
        y = self._run(_VALUE, (z,), {"rng": 0} | params if "rng" in settings else params, None)
        with np.errstate(all="ignore"):
            mean_square = float(np.sum(y * y * np.exp(-0.5 * z * z))) * step / math.sqrt(2 * math.pi)
        if not 0 < mean_square < math.inf:
            raise ValueError(f"{self.name} has no gain: its mean square on normal input is {mean_square}")
        return 1 / math.sqrt(mean_square)


@functools.lru_cache(maxsize=64)  # The layers of a network then share their programs.
def _one_for(formula: Shaped) -> Elementwise[Any]:
    return Elementwise(formula)
