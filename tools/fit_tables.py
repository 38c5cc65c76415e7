"""Fits the float32 polynomials that AVX-512 picks from registers, and writes tables.py.

Run from the repository's root: python tools/fit_tables.py

A table has 32 pieces. Piece k is a polynomial in x - k * width, for the x that are nearest to
k * width. The fits are made as in fit_coefficients.py, but float64 has digits enough for them.
"""

from pathlib import Path

import numpy as np
from scipy.special import erf, erfcx, ndtr

DESTINATION = Path("src/nonlin/graph/approximations/tables.py")
PIECES = 32
FIRST_ROOTED = 7  # From this piece on, a steep tail is fitted by its fourth root.
SPREAD = np.cos(np.linspace(0, np.pi, 200)) * 0.50001


def density(x):
    return np.exp(-x * x / 2) / np.sqrt(2 * np.pi)


def minimax(r, y, allowed, terms):
    """Lawson's iteration. Coefficients are rounded one at a time, and the rest refitted."""
    powers, fixed = np.vander(r, terms, increasing=True), []
    for k in range(terms):
        emphasis, rest = np.ones_like(r), y - powers[:, :k] @ fixed
        for _ in range(40):
            scale = np.sqrt(emphasis) / allowed
            free = np.linalg.lstsq(powers[:, k:] * scale[:, None], rest * scale, rcond=None)[0]
            emphasis *= abs(powers[:, k:] @ free - rest) / allowed + 1e-30
            emphasis = emphasis / emphasis.sum() + 1e-9
        # Piece 0 starts at the function's own value at 0, which is exact.
        fixed.append(float(np.float32(y[-1] if k == 0 and r[-1] == 0 else free[0])))
    return fixed, max(abs(powers @ fixed - y) / allowed) * 2**23


def table(name, meaning, function, width, terms, last=None, allowed=None, rooted=False):
    """`allowed` weighs the error, which by default is relative. `last` is a constant for the last piece."""
    width, pieces, errors = float(np.float32(width)), [], []
    for k in range(PIECES if last is None else PIECES - 1):
        r = width * (SPREAD if k else (SPREAD + SPREAD[0]) / 2)
        y = function(k * width + r)
        slack = allowed(k * width + r) if allowed else abs(y) + 1e-9
        if rooted and k >= FIRST_ROOTED:
            y, slack = abs(y) ** 0.25, slack * abs(y) ** -0.75 / 4
        coefficients, error = minimax(r, y, slack, terms)
        pieces.append(coefficients)
        errors.append(error)
    if last is not None:
        pieces.append([last] + [0.0] * (terms - 1))
    print(name, np.round(errors, 2))
    rows = "".join(f'    "{" ".join(map(str, np.float32(piece)))}",\n' for piece in pieces)
    comment = f"# {meaning}.\n# Adds an error of {max(errors):.2g} eps."
    return f"{comment}\n{name} = _read(\n    {width},\n{rows})\n"


def ramp_width():
    """Just wide enough to reach the floor. GELU is flat near -0.75, which leaves no slack for
    rounding a constant term there, so this picks the width at which they round least."""
    widths = np.linspace(0.4215, 0.4225, 20_000).astype(np.float32).astype(float)
    centres = ndtr(-np.outer(widths, [1, 2, 3]))
    return widths[abs(centres.astype(np.float32) / centres - 1).max(axis=1).argmin()]


def slope(x):
    return ndtr(-x) - x * density(x)


HEAD = '''"""Written by tools/fit_tables.py. A line is one piece's polynomial, constant term first."""

from typing import NamedTuple


class Table(NamedTuple):
    """Piece k is a polynomial in x - k * width. `terms[n]` has every piece's coefficient of power n."""

    width: float
    terms: tuple[tuple[float, ...], ...]


def _read(width: float, *pieces: str) -> Table:
    return Table(width, tuple(zip(*(map(float, piece.split()) for piece in pieces), strict=True)))

'''


def main():
    root = "its fourth root from piece FIRST_ROOTED on. The error is in units"
    tables = [
        table(
            "NORMAL_TAIL",
            f"Phi(-x), or {root}",
            lambda x: ndtr(-x),
            ramp_width(),
            6,
            last=0.0,
            allowed=lambda x: ndtr(-x) + abs(slope(x)) / 2,
            rooted=True,
        ),
        table(
            "RAMP_SLOPE",
            f"GELU's slope at -x, or {root}",
            slope,
            ramp_width(),
            7,
            last=0.0,
            allowed=lambda x: abs(slope(x)) + abs(2 - x * x) * density(x) * x / 2,
            rooted=True,
        ),
        table("ERF", "erf(x)", erf, 33 / 256, 5, last=1.0),
        table("SCALED_ERFC", "erfc(x) e^(x^2)", erfcx, 21 / 64, 7),
        table("MILLS", "Phi(-x) e^(x^2/2)", lambda x: erfcx(x / np.sqrt(2)) / 2, 15 / 32, 7),
    ]
    DESTINATION.write_text("\n".join([HEAD, f"FIRST_ROOTED = {FIRST_ROOTED}\n", *tables]))


if __name__ == "__main__":
    main()
