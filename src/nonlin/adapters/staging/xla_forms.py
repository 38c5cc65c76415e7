"""Forms that beat XLA's own operations on a CPU.

They differ from the CPU back end's for three reasons. XLA promises no fused multiply-add. It folds
(a + c) - c, which is how that back end rounds. And it fuses one loop for each output, repeating
cheap operations in each but storing a quotient that is used twice.
"""

from collections.abc import Callable
from typing import Any

from nonlin.backends import portable
from nonlin.backends.layouts import precision_of
from nonlin.graph import primitives as p
from nonlin.graph.approximations import Approximation
from nonlin.graph.approximations.coefficients import EXP
from nonlin.graph.approximations.exponential import LN2, LN2_LOW
from nonlin.graph.approximations.logarithm import log1p_unit
from nonlin.graph.expansion import Dialect
from nonlin.graph.nodes import Node, apply
from nonlin.graph.precision import Precision


def power_of_two(k: Any, bitcast: Callable[[Any, str], Any], shift_left: Callable[[Any, int], Any]) -> Any:
    """2^k for whole numbers k, as a bare exponent field: one below its range gives 0, and one above inf."""
    precision = precision_of(k.dtype.name)
    field = bitcast(k + (precision.shifter + precision.bias), f"int{precision.bits}")
    return bitcast(shift_left(field, precision.fraction_bits), precision.name)


def _at_least(x: Node, low: float) -> Node:
    return p.where(x < low, low, x)  # Quicker than max, whose rule for NaN costs a second test.


def _reduced(precision: Precision, x: Node, low: float, high: float | None) -> tuple[Node, Node]:
    """k and r, where k * ln(2) + r is x, clipped to so many multiples of ln(2)."""
    x = _at_least(x, low * LN2)
    x = x if high is None else p.where(x > high * LN2, high * LN2, x)
    k = p.rint(x * (1 / LN2))
    short = round(LN2 * 2 ** (precision.bits // 2)) / 2 ** (precision.bits // 2)  # k times it is exact.
    return k, p.fma(k, (short - LN2) - LN2_LOW, p.fma(k, -short, x))


def _exp_near_zero(precision: Precision, r: Node, factor: float = 1) -> Node:
    return p.polynomial(r, [factor * c for c in (1, 1, *EXP[precision.bits])])


def _expm1_near_zero(precision: Precision, r: Node) -> Node:
    return r * p.polynomial(r, (1, *EXP[precision.bits]))


def _power_of_two(k: Node) -> Node:
    return apply("power_of_two", k)


def _exp_nonpositive(precision: Precision, x: Node, boost: int) -> Node:
    k, r = _reduced(precision, x, -precision.bias - boost, None)
    return _exp_near_zero(precision, r) * _power_of_two(k + boost)


def _halved(precision: Precision, x: Node) -> tuple[Node, Node]:
    """2^(k - 1) and r. Half the scale stays finite for as long as e^x does."""
    k, r = _reduced(precision, x, 1 - precision.bias, precision.bias + 1.01)
    return _power_of_two(k - 1), r


def _exp(precision: Precision, x: Node) -> Node:
    half, r = _halved(precision, x)
    return _exp_near_zero(precision, r, 2) * half


def _expm1(precision: Precision, x: Node) -> Node:
    half, r = _halved(precision, x)
    return 2 * p.fma(half, _expm1_near_zero(precision, r), half - 0.5)


def _log1p_unit(precision: Precision, x: Node) -> Node:
    # Ending on a choice stops XLA from drawing the polynomial into a later sum, where it runs slowly.
    return p.where(x < precision.eps / 4, x, log1p_unit(precision, x))


def _lesser_sigmoid(x: Node) -> Node:
    """sigmoid(-|x|): the one stored quotient, from which both the value and the slope follow."""
    e = apply("exp_nonpositive", -abs(x), value=0)
    return e / (1 + e)


def _scaled_sigmoid(precision: Precision, factor: Node, x: Node, product: str) -> Node:
    if factor is x:  # Not exp's own bound on x, which XLA would store for the two to share.
        below = _at_least(-abs(x), -precision.max) * _lesser_sigmoid(x)
        return p.where(x > 0, x + below, below)
    vanishes = x < -precision.bias * LN2
    return (p.where(vanishes, 0, factor) if product == "times" else factor) * p.sigmoid(x)


def _absorbed(precision: Precision, a: Node, partner: Node) -> Node:
    return apply("unless_finite", a, p.where(p.equal(partner, 0), 0, a))


_OWN: dict[str, Approximation] = {
    "exp": _exp,
    "expm1": _expm1,
    "exp_nonpositive": _exp_nonpositive,
    "decay": lambda precision, x, rate: _exp_nonpositive(precision, rate * x, 0),
    "log1p_unit": _log1p_unit,
    "sigmoid": lambda precision, x: abs(p.where(x > 0, 1, 0) - _lesser_sigmoid(x)),
    "sigmoid_slope": lambda precision, x: _lesser_sigmoid(x) * (1 - _lesser_sigmoid(x)),
    "scaled_sigmoid": _scaled_sigmoid,
    "absorbed": _absorbed,
}

CPU = Dialect((portable.DIALECT.native - set(_OWN)) | {"power_of_two"}, {**portable.DIALECT.own, **_OWN})
