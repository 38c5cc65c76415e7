"""What definitions are written with. Each keeps its relative accuracy in the tails."""

from itertools import repeat

from .arithmetic import mp
from .jet import primitive, where

_PEAK_DENSITY = 1 / mp.sqrt(2 * mp.pi)


def clip(x, low, high):
    return where(x <= low, low, where(x >= high, high, x))


def sign(x):
    return where(x < 0, x.lift(-1), 1)


@primitive
def exp(x, m):
    yield from repeat(m.exp(x))


@primitive
def expm1(x, m):
    yield m.expm1(x)
    yield from repeat(m.exp(x))


@primitive
def log1p(x, m):
    r = 1 / (1 + x)
    yield from (m.log1p(x), r, -r * r, 2 * r * r * r)


@primitive
def sqrt(x, m):
    root = m.sqrt(x)
    yield from (root, 0.5 / root, -0.25 / root / x, 0.375 / root / x / x)


@primitive
def sin(x, m):
    sine, cosine = m.sin(x), m.cos(x)
    yield from (sine, cosine, -sine, -cosine)


@primitive
def tanh(x, m):
    t, slope = m.tanh(x), 1 / m.cosh(x) ** 2
    yield from (t, slope, -2 * t * slope)
    yield slope * (4 - 6 * slope)


def _logistic(x, m):
    e = m.exp(x)
    p, q = 1 / (1 + 1 / e), 1 / (1 + e)
    slope = p * q
    yield from (p, slope)
    yield slope * (q - p)
    yield slope * (1 - 6 * slope)


sigmoid = primitive(_logistic)


@primitive
def softplus(x, m):
    yield (x + abs(x)) / 2 + m.log1p(m.exp(-abs(x)))
    yield from _logistic(x, m)


@primitive
def normal_cdf(x, m):
    density = m.exp(-x * x / 2) * m.number(_PEAK_DENSITY)
    yield from (m.normal_cdf(x), density, -x * density)
    yield (x * x - 1) * density
