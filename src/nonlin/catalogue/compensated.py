"""Polynomials with twice a float's digits, for terms that cancel (Graillat, Langlois and Louvet, 2005)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from nonlin.catalogue.pieces import primitive, stop_gradient

_product_less = primitive("product_less")
_EXACT = -0.0  # What an operand has lost. Adding this zero changes nothing, so it takes no instruction.


class Compensated(NamedTuple):
    """A rounded result, and what its roundings lost. Only the first has derivatives."""

    rounded: Any
    lost: Any = _EXACT

    @property
    def total(self) -> Any:
        return self.rounded + self.lost

    def times_plus(self, x: Any, addend: Compensated) -> Compensated:
        """self * x + addend, for a float x."""
        product = self.rounded * x
        # As a subtraction it is not fused with the product, and Knuth's two-sum then finds its error.
        rounded = product - -addend.rounded
        share = rounded - addend.rounded
        lost = _product_less(self.rounded, x, share) + (addend.rounded - (rounded - share))
        lost = lost if self.lost is _EXACT else lost + self.lost * x
        return Compensated(rounded, stop_gradient(lost + addend.lost))

    def over(self, divisor: Compensated) -> Compensated:
        inverse = 1 / divisor.total
        rounded = self.rounded * inverse
        excess = _product_less(rounded, divisor.rounded, self.rounded) + rounded * divisor.lost
        return Compensated(rounded, stop_gradient((self.lost - excess) * inverse))


def polynomial(x: Any, coefficients: Sequence[Any]) -> tuple[Compensated, Compensated]:
    """The value and the slope, by Horner's rule. The constant term comes first."""
    value, slope = Compensated(coefficients[-1]), None
    for coefficient in reversed(coefficients[:-1]):
        slope = value if slope is None else slope.times_plus(x, value)
        value = value.times_plus(x, Compensated(coefficient))
    return value, Compensated(0.0) if slope is None else slope
