"""The inputs on which elementwise functions are checked."""

import numpy as np

from .formats import FLOAT64, cast, finfo, is_half

# Where exp, erfc, a square or a cube leaves the range or the precision of float32 or float64.
_EDGES = [
    0.5,
    1,
    2,
    9,
    13,
    17,
    19,
    20,
    26.5,
    37.5,
    44.4,
    80,
    87.4,
    88.7,
    104,
    177,
    355,
    690,
    709.7,
    745,
    1380,
]
_EDGES += [1e4, 7e12, 1.9e19, 6e102, 1.4e154]


def _neighbours(points, dtype, count=3):
    below = above = cast(points, dtype)
    found = [below]
    for _ in range(count):
        below, above = np.nextafter(below, dtype.type(-np.inf)), np.nextafter(above, dtype.type(np.inf))
        found += [below, above]
    return np.concatenate(found)


def _magnitudes(dtype, count):
    """Sizes from each regime, drawn separately so that none is crowded out."""
    rng = np.random.default_rng(0)
    info = finfo(dtype)
    underflow = -np.log(float(info.smallest_subnormal))
    share = count // 16

    def binades(low, high, size):
        return np.ldexp(rng.uniform(1, 2, size), rng.integers(low, high, size))

    return np.concatenate(
        [
            binades(info.minexp - info.nmant, info.minexp, share // 4 + 1),  # subnormal
            binades(info.minexp, -30, share),  # tiny
            binades(-30, -2, 2 * share),  # small
            rng.uniform(0, 4, 6 * share),  # ordinary
            rng.uniform(4, 40, 3 * share),  # tails
            rng.uniform(40, 1.1 * underflow, share),  # saturated
            binades(5, 30, 2 * share),  # large, or the tails when the argument is scaled down
            binades(30, info.maxexp - 1, share),  # huge
        ]
    )


@np.errstate(all="ignore")
def sample(dtype, kinks=(), count=None):
    """Every 16-bit float; otherwise about `count` seeded draws, the special values and the kinks."""
    if is_half(dtype):
        return np.arange(1 << 16, dtype=np.uint16).view(dtype)
    info = finfo(dtype)
    drawn = _magnitudes(dtype, count or (800 if dtype == FLOAT64 else 50_000))
    drawn[::2] *= -1
    special = np.array([0, info.smallest_subnormal, info.smallest_normal, info.max, np.inf, np.nan, *_EDGES])
    return cast(np.concatenate([drawn, special, -special, _neighbours([k.at for k in kinks], dtype)]), dtype)
