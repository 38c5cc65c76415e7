"""Fits every polynomial that the approximations use, and writes coefficients.py.

Run from the repository's root: python tools/fit_coefficients.py

Each fit is a weighted minimax fit by Lawson's iteration, with the fewest terms that meet its
tolerance. Coefficients are rounded one at a time, and the rest are refitted to make up for it.
"""

import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import mpmath
from mpmath import atan, atanh, cos, cosh, erf, erfc, exp, expm1, ln2, mpf, pi, sin, sqrt, tanh

mpmath.mp.dps = 90
DESTINATION = Path("src/nonlin/graph/approximations/coefficients.py")
SIGNIFICANT_BITS = {32: 24, 64: 53}
TAIL_CENTRE = 3
POINTS = 120


@dataclass
class Fit:
    """`weight` turns an error in the function into a relative error in the result that uses it."""

    name: str
    meaning: str
    function: Callable
    weight: Callable
    interval: Callable  # of the number of bits
    tolerance: float  # in half-ULPs
    rational: bool = False


def in_root(function):
    return lambda square: function(sqrt(square))


def reach(bits, rate):
    return sqrt({32: 152, 64: 1077}[bits] * ln2 / rate)


def tail_fit(name, meaning, rate):
    def scaled(t):
        x = TAIL_CENTRE * (1 + t) / (1 - t)
        return (1 + 2 * x) * erfc(x * sqrt(rate)) * exp(rate * x * x)

    def interval(bits):
        return -1, (reach(bits, rate) - TAIL_CENTRE) / (reach(bits, rate) + TAIL_CENTRE)

    return Fit(name, meaning, lambda t: scaled(t) - 1, lambda t: 1 / scaled(t), interval, 0.3)


def log_fit(name, largest_s, tolerance):
    function = in_root(lambda s: 2 * (atanh(s) - s) / s**3)
    meaning = "(2 artanh(s) - 2s) / s^3, in s^2"
    return Fit(name, meaning, function, lambda z: z / 2, lambda _: (0, largest_s**2), tolerance)


def tanh_fit(name, tolerance):
    meaning, function, weight = (
        "(tanh(x) - x) / x^3",
        lambda x: (tanh(x) - x) / x**3,
        lambda x: x**3 / tanh(x),
    )
    return even_fit(name, meaning, function, weight, ln2 / 3.996, tolerance)


def exp_fit(name, low, high, weight, tolerance):
    def function(r):
        return (expm1(r) - r) / r**2

    return Fit(name, "(e^r - 1 - r) / r^2", function, weight, lambda _: (low, high), tolerance)


def even_fit(name, meaning, function, weight, largest, tolerance):
    return Fit(
        name, f"{meaning}, in x^2", in_root(function), in_root(weight), lambda _: (0, largest**2), tolerance
    )


def mills(x):
    return erfc(x / sqrt(2)) * exp(x * x / 2) / 2


FITS = [
    exp_fit("EXP", -ln2 / 1.998, ln2 / 1.998, lambda r: r * r / abs(expm1(r)), 0.35),
    exp_fit("EXP_QUARTER", -ln2 / 7.992, ln2 / 7.992, lambda r: r * r / exp(r), 0.2),
    exp_fit("EXP_SIXTEENTH", -ln2 / 31.97, ln2 / 31.97, lambda r: r * r, 0.2),
    exp_fit("EXP_REMAINDER", mpf("-1.5"), 0, lambda r: r * r / (expm1(r) - r), 0.3),
    log_fit("LOG", mpf("0.1716"), 0.2),
    log_fit("LOG_UNIT", mpf(1) / 3, 0.3),
    even_fit(
        "LOG_PRECISE",
        "(2 artanh(x) - 2x - 2/3 x^3) / x^5",
        lambda x: 2 * (atanh(x) - x - x**3 / 3) / x**5,
        lambda x: x**4 / 2,
        mpf("0.1716"),
        0.001,
    ),
    tanh_fit("TANH", 1.2),
    tanh_fit("TANH_PRECISE", 0.05),
    even_fit(
        "TANH_REMAINDER",
        "(x^3 / (x - tanh(x)) - 3) / x^2",
        lambda x: (x**3 / (x - tanh(x)) - 3) / x**2,
        lambda x: (x - tanh(x)) / x,
        mpf("1.5"),
        0.25,
    ),
    even_fit(
        "COSH",
        "(cosh(x) - 1 - x^2/2) / x^4",
        lambda x: (cosh(x) - 1 - x**2 / 2) / x**4,
        lambda x: x**4 / (cosh(x) - 1),
        mpf("1.25"),
        0.2,
    ),
    even_fit("SIN", "(sin(x) - x) / x^3", lambda x: (sin(x) - x) / x**3, lambda x: x**3 / sin(x), 0.79, 0.2),
    even_fit(
        "COS",
        "(cos(x) - 1 + x^2/2) / x^4",
        lambda x: (cos(x) - 1 + x**2 / 2) / x**4,
        lambda x: x**4 / cos(x),
        0.79,
        0.2,
    ),
    even_fit(
        "SIN_SQUARED",
        "(sin(x)^2 - x^2) / x^4",
        lambda x: (sin(x) ** 2 - x**2) / x**4,
        lambda x: x**4 / sin(x) ** 2,
        0.79,
        0.2,
    ),
    even_fit(
        "ARCTAN", "(arctan(x) - x) / x^3", lambda x: (atan(x) - x) / x**3, lambda x: x**3 / atan(x), 1, 0.4
    ),
    even_fit("ERF", "erf(x) / x - 1", lambda x: erf(x) / x - 1, lambda x: x / erf(x), 1, 0.3),
    tail_fit("ERFC", "(1 + 2x) erfc(x) e^(x^2) - 1, in t = (x - centre) / (x + centre)", 1),
    tail_fit("NORMAL_TAIL", "2 (1 + 2x) Phi(-x) e^(x^2/2) - 1, in the same t", mpf(0.5)),
    Fit(
        "MILLS",
        "Phi(-x) e^(x^2/2) as a quotient; the error may grow as that of rounding x does in GELU",
        mills,
        lambda x: 1 / mills(x) / (0.5 + abs(1 - x / sqrt(2 * pi) / mills(x)) * (0.8 if x < 2 else 1.3)),
        lambda bits: (0, reach(bits, 0.5)),
        0.95,
        rational=True,
    ),
]


class Problem:
    """The best `terms` coefficients, or if the fit is rational, a quotient of `terms` over `terms` + 1.

    A numerator's constant term is 1, which saves a rounding when it is multiplied by x.
    """

    def __init__(self, fit, bits, terms):
        low, high = fit.interval(bits)
        spread = [(1 - cos(pi * (i + 0.5) / POINTS)) / 2 for i in range(POINTS)]
        # A quotient does its bending near zero, so it needs more points there.
        self.xs = [low + (high - low) * (u * u if fit.rational else u) for u in spread]
        self.ys = [fit.function(x) for x in self.xs]
        self.weights = [fit.weight(x) * 2 ** SIGNIFICANT_BITS[bits] for x in self.xs]
        self.above = terms - fit.rational
        below = range(terms + 1) if fit.rational else ()
        self.rows = [
            [x**i for i in range(fit.rational, terms)] + [-y * x**i for i in below]
            for x, y in zip(self.xs, self.ys, strict=True)
        ]
        if fit.rational:
            self.ys = [mpf(-1)] * POINTS
        self.emphasis = [mpf(1)] * POINTS
        self.coefficients = [mpf(0)] * self.above + [mpf(1)] * len(below)

    def denominators(self):
        below = self.coefficients[self.above :] or [1]
        return [mpmath.polyval(below[::-1], x) for x in self.xs]

    def errors(self):
        parts = zip(self.rows, self.ys, self.weights, self.denominators(), strict=True)
        return [abs(w * (mpmath.fdot(row, self.coefficients) - y) / d) for row, y, w, d in parts]

    def improve(self, free):
        """One step of Lawson's iteration, moving only the coefficients at these positions."""
        parts = zip(self.weights, self.emphasis, self.denominators(), strict=True)
        scales = [w * sqrt(e) / d for w, e, d in parts]
        columns = [[s * row[i] for s, row in zip(scales, self.rows, strict=True)] for i in free]
        residual = [
            s * (y - mpmath.fdot(row, self.coefficients))
            for s, y, row in zip(scales, self.ys, self.rows, strict=True)
        ]
        normal = mpmath.matrix([[mpmath.fdot(a, b) for b in columns] for a in columns])
        step = mpmath.lu_solve(normal, [mpmath.fdot(a, residual) for a in columns])
        for i, change in zip(free, step, strict=True):
            self.coefficients[i] += change
        errors = self.errors()
        total = mpmath.fdot(self.emphasis, errors)
        self.emphasis = [e * error / total + 1e-6 for e, error in zip(self.emphasis, errors, strict=True)]


def solve(fit, bits):
    for terms in range(2, 30):
        problem = Problem(fit, bits, terms)
        free = sorted(
            range(len(problem.coefficients)), key=lambda i: i + 1 if i < problem.above else i - problem.above
        )
        for step in range(16):
            problem.improve(free)
            if step >= 4 and max(problem.errors()) > 30 * fit.tolerance:
                break
        if max(problem.errors()) > fit.tolerance:
            continue
        while free:
            position = free.pop(0)
            with mpmath.workprec(SIGNIFICANT_BITS[bits]):
                problem.coefficients[position] = +problem.coefficients[position]
            for _ in range(2 if free else 0):
                problem.improve(free)
        return [float(c) for c in problem.coefficients], problem.above, float(max(problem.errors()))
    raise RuntimeError(f"{fit.name} does not reach its tolerance")


def table(name, by_bits):
    return f"{name}: Fitted = {{{''.join(f'{bits}: {tuple(c)},' for bits, c in by_bits.items())}}}"


def main():
    lines = [
        '"""Written by tools/fit_coefficients.py. Constant term first, keyed by the bits of the float."""\n',
        "Fitted = dict[int, tuple[float, ...]]\n",
        f"TAIL_CENTRE = {float(TAIL_CENTRE)}",
    ]
    for fit in FITS:
        results = {bits: solve(fit, bits) for bits in SIGNIFICANT_BITS}
        errors = " and ".join(f"{error / 2:.2g}" for _, _, error in results.values())
        print(fit.name, [terms for _, terms, _ in results.values()], errors, flush=True)
        lines.append(f"\n# {fit.meaning}.\n# Adds a relative error of {errors} eps.")
        if fit.rational:
            lines.append(
                table(f"{fit.name}_NUMERATOR", {b: [1.0, *c[:n]] for b, (c, n, _) in results.items()})
            )
            lines.append(table(f"{fit.name}_DENOMINATOR", {b: c[n:] for b, (c, n, _) in results.items()}))
        else:
            lines.append(table(fit.name, {bits: c for bits, (c, _, _) in results.items()}))
    DESTINATION.write_text("\n".join(lines) + "\n")
    subprocess.run([sys.executable, "-m", "ruff", "format", str(DESTINATION)], check=True)


if __name__ == "__main__":
    main()
