"""Pictures of activations: values, derivatives, and where the two most alike differ."""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle

from nonlin.facts.breaks import Break, Points, find_breaks, fixed
from nonlin.facts.naming import as_list, elementwise_by_label
from nonlin.function import Activation

# Okabe and Ito's colours stay apart for colour-blind readers. Dashes reveal a curve under another.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_DASHES = ("-", "--", "-.", ":")
STYLE: Any = {
    "text.parse_math": False,  # A name is text, even with dollar signs in it.
    "axes.grid": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "grid.alpha": 0.3,
    "legend.frameon": False,
}
_DERIVATIVES = ("Derivative", "Second derivative", "Third derivative")
_SAMPLES = 2_001
_HIGHEST = 1e300  # Matplotlib's own arithmetic overflows on larger values.


def line_style(position: int) -> dict[str, Any]:
    return {"color": COLOURS[position % len(COLOURS)], "linestyle": _DASHES[position % len(_DASHES)]}


class Curve(NamedTuple):
    name: str
    function: Any
    breaks: list[Break]
    style: dict[str, Any]


def plot(
    activations: str | Activation | Iterable[str | Activation],
    *more: str | Activation | tuple[float, float],
    xlim: tuple[float, float] = (-5, 5),
    order: int = 1,
    zoom: bool = True,
    path: str | os.PathLike[str] | None = None,
) -> Figure:
    """A figure of the values and, beside them, the derivatives up to `order`.

    The functions come in a list or one by one. With `zoom`, a second row shows where the two most alike
    differ, and their difference. `path` also saves it, in the format that its extension names.
    """
    from matplotlib import pyplot

    listed: list[Any] = [activations, *more]
    if more and not isinstance(listed[-1], str | Activation):  # xlim may be given by position too.
        xlim = listed.pop()
    if order not in range(1, len(_DERIVATIVES) + 1):
        raise ValueError(f"order must be from 1 to {len(_DERIVATIVES)}, not {order!r}")
    if len(xlim) != 2 or not (math.isfinite(xlim[1] - xlim[0]) and xlim[0] < xlim[1]):
        raise ValueError(f"xlim must be two finite numbers, the lower first, not {tuple(xlim)}")
    curves = make_curves([function for group in listed for function in as_list(group)], xlim)
    check_picture_name(path)
    twins = _closest_pair(curves, xlim) if zoom else None
    with mpl.rc_context(STYLE):
        figure = pyplot.figure(figsize=(6 + 4 * order, 7.6 if twins else 4.2), layout="constrained")
        rows = figure.add_gridspec(2 if twins else 1)
        values, *slopes = rows[0].subgridspec(1, 1 + order).subplots(squeeze=False)[0]
        lines = [draw(values, curve, xlim) for curve in curves]
        values.set(title="Value", xlabel="x", ylabel="f(x)")
        for primes, (axes, title) in enumerate(zip(slopes, _DERIVATIVES, strict=False), 1):
            for curve in curves:
                draw(axes, curve, xlim, primes)
            axes.set(title=title, xlabel="x", ylabel="f" + "'" * primes + "(x)")
        values.legend(lines, [curve.name for curve in curves], ncols=1 + len(curves) // 9)
        if twins:
            _show_difference(twins, xlim, values, *rows[1].subgridspec(1, 2).subplots(squeeze=False)[0])
        elif zoom and len(curves) > 1:
            figure.suptitle("These functions have the same values on this range")
        if path is not None:
            figure.savefig(path, dpi=130)
    return figure


def check_picture_name(path: str | os.PathLike[str] | None) -> None:
    if path is not None and Path(path).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ValueError(f"the picture's name must end in .png, .svg or .pdf, unlike {os.fspath(path)!r}")


def make_curves(
    activations: str | Activation | Iterable[str | Activation], xlim: tuple[float, float]
) -> list[Curve]:
    margin = (xlim[1] - xlim[0]) / 100  # A break on the very edge counts too.
    grid = np.linspace(xlim[0] - margin, xlim[1] + margin, 10 * _SAMPLES)
    return [
        Curve(name, fixed(function), find_breaks(function, grid), line_style(position))
        for position, (name, function) in enumerate(elementwise_by_label(activations).items())
    ]


def draw(axes: Axes, curve: Curve, xlim: tuple[float, float], order: int = 0) -> Line2D:
    """A jump is a gap in the line, with a filled dot on the value taken and a hollow one on a limit."""
    gaps = [point for point in curve.breaks if point.is_jump or (order and point.is_kink)]
    gaps = [point for point in gaps if xlim[0] <= point.x <= xlim[1]]
    x = _samples(curve.breaks, xlim)
    y = _cut(x, curve.function.derivative(x, order), gaps)
    if order > 1:  # A higher derivative may jump where the slope does not, and is not joined up there.
        y, gaps = _without_jumps(y), []
    (line,) = axes.plot(x, y, label=curve.name, **curve.style)
    colour = curve.style["color"]
    for point in gaps[:100]:
        left, at, right = point.slopes if order else point.values
        dots: dict[str, Any] = {"marker": "o", "linestyle": "", "markersize": 5, "color": colour}
        axes.plot([point.x] * 2, [left, right], markerfacecolor="white", **dots)
        axes.plot([point.x], [at], **dots)
    axes.set_xlim(xlim)
    return line


def _samples(breaks: list[Break], xlim: tuple[float, float]) -> Points:
    """Where to evaluate a curve: at even steps, at each break, and just beside each break."""
    beside = np.add.outer([point.x for point in breaks], np.array([-1e-9, 0, 1e-9]) * (xlim[1] - xlim[0]))
    return np.union1d(np.linspace(*xlim, _SAMPLES), np.clip(beside, *xlim))


def _cut(x: Points, y: Points, gaps: list[Break]) -> Points:
    return np.where(np.isin(x, [point.x for point in gaps]) | (np.abs(y) > _HIGHEST), np.nan, y)


def _without_jumps(y: Points) -> Points:
    """A step counts as a jump if it is far larger than those on both sides of it."""
    steps = np.nan_to_num(np.abs(np.diff(y)))
    beside = np.pad(steps, 2, mode="edge")
    is_jump = (steps > 20 * np.maximum(beside[:-4], beside[4:])) & (steps > steps.max() / 100)
    return np.where(np.append(is_jump, False), np.nan, y)


def _difference(pair: tuple[Curve, Curve], xlim: tuple[float, float]) -> tuple[Points, Points]:
    breaks = pair[0].breaks + pair[1].breaks
    x = _samples(breaks, xlim)
    with np.errstate(all="ignore"):
        return x, _cut(
            x, pair[0].function(x) - pair[1].function(x), [point for point in breaks if point.is_jump]
        )


def _closest_pair(curves: list[Curve], xlim: tuple[float, float]) -> tuple[Curve, Curve] | None:
    gaps = [
        (np.abs(np.nan_to_num(_difference(pair, xlim)[1])).max(), pair)
        for pair in itertools.combinations(curves, 2)
    ]
    return min((gap for gap in gaps if gap[0] > 1e-13), key=lambda gap: gap[0], default=(0, None))[1]


def _show_difference(
    pair: tuple[Curve, Curve], xlim: tuple[float, float], whole: Axes, zoom: Axes, difference: Axes
) -> None:
    x, gap = _difference(pair, xlim)
    sizes = np.abs(np.nan_to_num(gap))
    widest = sizes.argmax()
    # A gap that only grows towards the edge shows without a zoom, so a sizeable peak comes first.
    inner = sizes[1:-1]
    peaks = inner * ((inner >= sizes[:-2]) & (inner >= sizes[2:]))
    focus = peaks.argmax() + 1 if peaks.max() > sizes[widest] / 10 else widest
    centre, size = x[focus], sizes[focus]
    # Narrow enough that the gap is a good part of the height that the curves cover.
    steepness = max(abs(float(curve.function.derivative(centre))) for curve in pair)
    width = min((xlim[1] - xlim[0]) / 4, 8 * float(size) / (steepness or 1e-300))
    start = min(max(centre - width / 2, xlim[0]), xlim[1] - width)
    window = (start, start + width)
    zoom.legend([draw(zoom, curve, window) for curve in pair], [curve.name for curve in pair])
    zoom.set(title="Zoomed in on where they differ", xlabel="x", ylabel="f(x)")
    zoom.locator_params(axis="x", nbins=5)
    bottom, top = zoom.get_ylim()
    whole.add_artist(Rectangle((start, bottom), width, top - bottom, fill=False, edgecolor="0.45"))

    difference.plot(x, gap, color="0.2")
    difference.plot([x[widest]], [gap[widest]], "D", color="0.2", markersize=4, clip_on=False)
    title = f"{pair[0].name} \N{MINUS SIGN} {pair[1].name}"
    difference.set(xlabel="x", ylabel="difference", xlim=xlim)
    difference.set_title(f"{title}\nlargest: {gap[widest]:.3g} at x = {round(x[widest], 6) + 0:.3g}")
