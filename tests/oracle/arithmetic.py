"""The two kinds of number that a definition is evaluated on."""

from types import SimpleNamespace

import mpmath
import numpy as np
import scipy.special

# A context of our own, so that other users of mpmath cannot change the precision.
mp = mpmath.mp.clone()
mp.prec = 200


def _normal_cdf(x):
    # mpmath's erfc overflows on huge arguments. Beyond 100 the tail is under 1e-2000.
    return mp.ncdf(x) if abs(x) < 100 else mp.mpf(x > 0)


def _saturating(function):
    # mpmath is slow on huge arguments. e^100000 already outweighs any power of x that a formula holds.
    return lambda x: function(max(-100_000, min(x, 100_000)))


_EXPONENTIAL = ("cosh", "exp", "expm1", "tanh")
_OTHERS = ("cos", "log1p", "sin", "sqrt")

PRECISE = SimpleNamespace(
    number=mp.convert,
    where=lambda condition, a, b: a if condition else b,
    normal_cdf=_normal_cdf,
    **{name: _saturating(getattr(mp, name)) for name in _EXPONENTIAL},
    **{name: getattr(mp, name) for name in _OTHERS},
)

QUICK = SimpleNamespace(
    number=np.float64,
    where=np.where,
    normal_cdf=scipy.special.ndtr,
    **{name: getattr(np, name) for name in _EXPONENTIAL + _OTHERS},
)
