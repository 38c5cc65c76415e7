"""float32 functions from tables of 32 pieces, for back ends that can `permute` that many entries."""

import functools
import math
from collections.abc import Callable

from nonlin.graph import primitives as p
from nonlin.graph.approximations import bits, logarithm, tables
from nonlin.graph.approximations.exponential import LN2, LN2_LOW
from nonlin.graph.nodes import Node, apply
from nonlin.graph.precision import SINGLE

_PIECES = 32


def _entry(index: Node, entries: tuple[float, ...]) -> Node:
    return apply("permute", index, value=tuple(map(SINGLE.round, entries)))


def _evaluate(table: tables.Table, x: Node) -> tuple[Node, Node, Node]:
    """|x| as far as the table goes, the number of its piece, and the value there."""
    size = p.minimum(abs(x), (_PIECES - 1) * table.width)
    shifted = p.fma(size, 1 / table.width, SINGLE.shifter)
    piece = shifted - SINGLE.shifter
    offset = p.fma(piece, -table.width, size)  # This is exact.
    terms = [_entry(shifted, entries) for entries in reversed(table.terms)]
    return size, piece, functools.reduce(lambda total, term: p.fma(total, offset, term), terms)


def _steep(table: tables.Table, x: Node, sign: int = 1) -> tuple[Node, Node]:
    """|x| and the value, from a table that holds the fourth root of a tail with this sign.

    No polynomial of this length follows the tail itself. Out there, moving x by an ULP
    changes the result by more than the two squarings' errors.
    """
    size, piece, value = _evaluate(table, x)
    rooted = piece >= tables.FIRST_ROOTED
    value = p.where(rooted, value * value, value)
    return size, p.where(rooted, value * value if sign > 0 else p.fma(-value, value, 0), value)


def rough_normal_cdf(x: Node) -> Node:
    _, tail = _steep(tables.NORMAL_TAIL, x)
    return p.where(x < 0, tail, 1 - tail)


def normal_ramp(x: Node) -> Node:
    size, tail = _steep(tables.NORMAL_TAIL, x)
    return p.fma(-size, tail, p.maximum(x, 0))


def normal_ramp_slope(x: Node) -> Node:
    _, below = _steep(tables.RAMP_SLOPE, x, sign=-1)
    return p.where(x < 0, below, 1 - below)


def erf(x: Node) -> Node:
    return p.copysign(_evaluate(tables.ERF, x)[2], x)


def _tail(table: tables.Table, x: Node, bell: str) -> Node:
    return _evaluate(table, x)[2] * apply(bell, x)


def erfc(x: Node) -> Node:
    tail = _tail(tables.SCALED_ERFC, x, "gaussian")
    return p.where(x < 0, 2 - tail, tail)


def normal_cdf(x: Node) -> Node:
    tail = _tail(tables.MILLS, x, "bell")
    return p.where(x < 0, tail, 1 - tail)


def _inverses() -> tuple[float, ...]:
    """For each run of `logarithm.decompose`'s mantissas, a number near their inverse.

    It has so few bits that mantissa * inverse - 1 is exact, and for the run around 1 it is 1.
    """
    middles = [SINGLE.from_bits(_LOG_START + (2 * j + 1 << _LOG_SHIFT - 1)) for j in range(_PIECES)]
    return tuple(round(_grid(middle) / middle) / _grid(middle) for middle in middles)


def _grid(mantissa: float) -> int:
    return 64 if mantissa >= 1 else 32


_LOG_SHIFT = SINGLE.fraction_bits - 5
_LOG_START = SINGLE.to_bits(1.0) - (2 * 18 + 1 << _LOG_SHIFT - 1)  # 0.711, which puts 1 in mid-run.
_INVERSES = _inverses()
# Multiples of 2^-16, so that an exponent times the first, plus one of the others, is exact.
_LN2_HIGH = round(LN2 * 2**16) / 2**16
_LOGS_HIGH = tuple(round(-math.log(inverse) * 2**16) / 2**16 for inverse in _INVERSES)
_LOGS_LOW = tuple(-math.log(inverse) - high for inverse, high in zip(_INVERSES, _LOGS_HIGH, strict=True))


def _log_terms(x: Node) -> tuple[Node, Node, Node]:
    """(a, r, b) with log(x) = a + log1p(r) + b. The first two are exact, |r| < 1/32, and b is tiny."""
    k, mantissa, offset = logarithm.decompose(SINGLE, x, _LOG_START)
    run = bits.shift_right(offset, _LOG_SHIFT)
    return (
        p.fma(k, _LN2_HIGH, _entry(run, _LOGS_HIGH)),
        p.fma(mantissa, _entry(run, _INVERSES), -1),
        p.fma(k, (LN2 - _LN2_HIGH) + LN2_LOW, _entry(run, _LOGS_LOW)),
    )


def log_of_positive(x: Node, correction: Node | None = None) -> Node:
    high, r, low = _log_terms(x)
    slope = r * p.polynomial(r, (-1 / 2, 1 / 3, -1 / 4, 1 / 5))
    return high + (r + p.fma(r, slope, low if correction is None else low + correction))


def precise_log(x: Node) -> tuple[Node, Node]:
    high, r, low = _log_terms(x)
    # Each sum's first term is the larger or 0, so two more steps find what its rounding lost.
    linear, half = high + r, -0.5 * r
    total = p.fma(half, r, linear)
    lost = ((high - linear) + r) + p.fma(half, r, linear - total)
    rest = p.fma(r * r * r, p.polynomial(r, (1 / 3, -1 / 4, 1 / 5, -1 / 6)), low) + lost
    return total + rest, (total - (total + rest)) + rest


def pow_(base: Node, exponent: Node) -> Node:
    return logarithm.power_by(precise_log, SINGLE, base, exponent)


FORMS: dict[str, Callable[..., Node]] = {
    form.__name__.rstrip("_"): form
    for form in (
        rough_normal_cdf,
        normal_ramp,
        normal_ramp_slope,
        erf,
        erfc,
        normal_cdf,
        log_of_positive,
        pow_,
    )
}
