"""Finds the constants with which an activation trains in a plain network of a given depth.

A curve is shifted and scaled as in Deep Kernel Shaping (Martens and others, 2021). Scaling a rectifier's
input only scales its output, so it gets a leak instead (Zhang, Botev and Martens, 2022).
"""

import contextlib
import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np

DEEPEST = 10_000

_GROWTH = 1.5  # Of the gradient's mean square, through the whole network.
_LAST_COSINE = 0.9  # Between two orthogonal inputs, after the last rectifier.
_COARSE, _FINE = 320, 6400  # The cells of an integral, while searching and for the result.
# A curve's bend is sought within 3 times each of these, either side of 0.
_SIZES = (1, 1 / 8, 8, 1 / 64, 64, 512)
_NEWTON_STEPS = 24


class Curve(NamedTuple):
    """The constants of gamma * (f(alpha * x + beta) + delta). Pickles and Keras files hold these fields."""

    alpha: float
    beta: float
    gamma: float
    delta: float

    def written(self, name: str) -> str:
        return f"{self.gamma:g} * ({name}({self.argument}) {_added(self.delta)})"

    @property
    def argument(self) -> str:
        return f"{self.alpha:g} * x {_added(self.beta)}"


class Leak(NamedTuple):
    """The constants of a leaky ReLU times gamma, which are saved in the same way."""

    gamma: float
    slope: float
    parameter: str | None  # The function's own name for the slope, under which it can still be learned.

    def written(self, name: str) -> str:
        return f"{self.gamma:g} * (x if x > 0 else {self.slope:g} * x)"


@functools.lru_cache(maxsize=64)
def shape_for(f: Any, depth: int) -> Curve | Leak:
    """If f has no such form, a ValueError gives the reason, worded to follow "because"."""
    _check_fixed(f)
    with np.errstate(all="ignore"):
        if (sides := _straight_sides(f)) and not math.isclose(*sides):
            _check_derivative(f, 1, 0)
            return _leak(f, depth)
        # Some functions cannot bend enough for a layer or two. A form for more layers serves for fewer.
        for layers, size in itertools.product(range(depth, max(depth, 3) + 1), _SIZES):
            if curve := _curve(f, layers, size):
                _check_derivative(f, curve.alpha, curve.beta)
                return curve
        _check_derivative(f, 1, 0)
        if np.ptp(f.derivative(_normal(_COARSE)[1])) == 0:
            raise ValueError("it is a straight line, however it is shifted and scaled")
    raise ValueError(
        "no shift and scale was found that keeps both the signal and the gradient steady: "
        "use a smooth function such as tanh, softplus or mish, or relu"
    )


def _check_fixed(f: Any) -> None:
    if missing := [name for name in f._formula.defaults if name not in f.params]:
        raise ValueError(f"it needs a value for {' and '.join(missing)}: give that to with_params first")
    for name, value in f._binding.numbers.items():
        if not isinstance(value, float | np.ndarray) or np.ndim(value):
            raise ValueError(
                f"{name} is an array: shape it with a single number, and give the array afterwards"
            )
    if f._binding.variant.random:
        raise ValueError("it draws random numbers")


@functools.cache
def _normal(cells: int) -> tuple[Any, Any, Any]:
    """The edges and the middles of equal cells, and a standard normal's share in each."""
    edges = np.linspace(-8, 8, cells + 1)
    middles = (edges[1:] + edges[:-1]) / 2
    density = np.exp(-0.5 * middles**2)
    return edges, middles, density / density.sum()


def _check_derivative(f: Any, alpha: float, beta: float) -> None:
    edges, middles, shares = _normal(_FINE)
    rises = np.diff(f(alpha * edges + beta)) / np.diff(alpha * edges)
    if not np.isfinite(rises).all():
        raise ValueError("it is not finite for every input")
    gaps = rises - f.derivative(alpha * middles + beta)
    if np.sum(shares * abs(gaps)) > 0.01 * np.sum(shares * abs(rises)):
        raise ValueError(
            "its derivative is not the slope of its values: it jumps, or has a surrogate gradient"
        )


def _straight_sides(f: Any) -> tuple[float, float] | None:
    """The left and right slope, if for standard normal inputs it is two lines that meet at x = 0."""
    x = np.linspace(0, 5, 81)[1:]
    slopes = np.array([(f(side) - f(0.0)) / side for side in (-x, x)]).round(12)
    return (slopes[0, 0], slopes[1, 0]) if np.allclose(slopes, slopes[:, :1], rtol=1e-9, atol=0) else None


def _leak(f: Any, depth: int) -> Leak:
    low, high = 0.0, 1.0
    for _ in range(30):
        slope, cosine = (low + high) / 2, 0.0
        bend = (1 - slope) ** 2 / (math.pi * (1 + slope**2))
        for _ in range(depth):
            cosine += bend * (math.sqrt(1 - cosine**2) - cosine * math.acos(cosine))
            if cosine > _LAST_COSINE:
                break
        low, high = (slope, high) if cosine > _LAST_COSINE else (low, slope)
    return Leak(_single(math.sqrt(2 / (1 + low**2))), _single(low), _slope_parameter(f))


def _slope_parameter(f: Any) -> str | None:
    for name in f._learnable:
        with contextlib.suppress(ValueError):  # Another kind of parameter may refuse the value.
            if _straight_sides(f.with_params(**{name: 0.25})) == (0.25, 1):
                return str(name)
    return None


def _curve(f: Any, depth: int, size: float) -> Curve | None:
    """The best root that a search on coarse cells finds, and that fine cells confirm."""
    shifts = 3 * np.linspace(-1, 1, 32) ** 3  # Most bends are near 0.
    alphas, betas = np.meshgrid(size * np.array([0.03, 0.5, 3]) / math.sqrt(depth), size * shifts)
    found = _roots(f, depth, alphas.ravel(), betas.ravel(), _COARSE)
    costs = {root: _cost(f, depth, *root) for root in found if max(root[0] / 2, abs(root[1])) < 4 * size}
    costs = {root: cost for root, cost in costs.items() if math.isfinite(cost)}
    while costs:
        # Mirrored and repeated roots cost the same, and rounding must not choose among them.
        tied = [root for root, cost in costs.items() if cost <= 1.01 * min(costs.values())]
        alpha, beta = min(tied, key=lambda root: abs(root[1] - 0.01 * root[0]))
        for root in _roots(f, depth, np.array([alpha]), np.array([beta]), _FINE):
            curve = _standardised(f, *root)
            # A notch that is narrower than a coarse cell meets the equations, but leaves a straight line.
            if abs(_errors(f, depth, np.array([curve.alpha]), np.array([curve.beta]), _COARSE)[0]) < 0.2:
                return curve
        costs = {root: cost for root, cost in costs.items() if root not in tied}
    return None


def _cost(f: Any, depth: int, alpha: float, beta: float) -> float:
    """Least is lost to rounding where f is steep. Rows half or twice as strong should also stay so."""
    _, z, shares = _normal(_FINE)
    _, _, gamma, delta = _standardised(f, alpha, beta)
    changes = [
        np.sum(shares * (gamma * (f(alpha * q**0.5 * z + beta) + delta)) ** 2) / q - 1 for q in (0.5, 2)
    ]
    return float(alpha * gamma * (1 + depth * max(map(abs, changes))))


def _standardised(f: Any, alpha: float, beta: float) -> Curve:
    """With a mean of 0 and a mean square of 1."""
    _, z, shares = _normal(_FINE)
    alpha, beta = _single(alpha), _single(beta)
    y = f(alpha * z + beta)
    delta = _single(-np.sum(shares * y))
    return Curve(alpha, beta, _single(np.sum(shares * (y + delta) ** 2) ** -0.5), delta)


def _roots(f: Any, depth: int, alpha: Any, beta: Any, cells: int) -> list[tuple[float, float]]:
    """Newton's method from each start at once. It steps in log(alpha), and in beta as a multiple of alpha."""
    nudge = 16 / cells  # A whole cell, so that a kink has the same place in its new one.
    for _ in range(_NEWTON_STEPS):
        errors = _errors(f, depth, alpha, beta, cells)
        a, c = (_errors(f, depth, alpha * math.exp(nudge), beta, cells) - errors) / nudge
        b, d = (_errors(f, depth, alpha, beta + alpha * nudge, cells) - errors) / nudge
        step = np.array([b * errors[1] - d * errors[0], c * errors[0] - a * errors[1]]) / (a * d - b * c)
        step /= np.maximum(1, np.maximum(abs(step[0]), abs(step[1]) / 4))
        alpha, beta = alpha * np.exp(step[0]), beta + alpha * step[1]
        alive = np.isfinite(alpha + beta)
        alpha, beta = alpha[alive], beta[alive]
    found = abs(_errors(f, depth, alpha, beta, cells)).max(axis=0) < 1e-5
    return list(zip(alpha[found], beta[found], strict=True))


def _errors(f: Any, depth: int, alpha: Any, beta: Any, cells: int) -> Any:
    """How far the standardised g is from E[g'^2] = 1.5^(1 / depth) and E[z g g'] = 1.

    Slopes are differences across the cells, which change smoothly as a kink moves from one to the next.
    """
    edges, z, shares = _normal(cells)
    y = f(alpha[:, None] * edges + beta[:, None])
    g, slope = (y[:, 1:] + y[:, :-1]) / 2, np.diff(y) / (edges[1] - edges[0])
    g -= np.sum(shares * g, axis=1, keepdims=True)
    variance = np.sum(shares * g * g, axis=1)
    growth = np.sum(shares * slope * slope, axis=1) / variance - 1
    drift = np.sum(shares * z * g * slope, axis=1) / variance - 1
    return np.array([np.log(growth / math.expm1(math.log(_GROWTH) / depth)), drift / growth])


def _added(value: float) -> str:
    return f"{'-' if value < 0 else '+'} {abs(value):g}"


def _single(value: float) -> float:
    """Constants that float32 holds exactly make it the same function in every precision."""
    return float(np.float32(value))
