"""The picture of a diagnosis: each measure by depth, and three layers' inputs over their activation."""

import base64
import io
import os
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from nonlin import plotting
from nonlin.diagnosis.measures import Call

_LONGEST_PLACE = 48
_FARTHEST = 1e100  # Matplotlib's own arithmetic overflows on an axis that reaches much further.


def plot(calls: Sequence[Call], rows: Sequence[Any], path: str | os.PathLike[str] | None) -> Figure:
    from matplotlib import pyplot

    plotting.check_picture_name(path)
    return _drawn(pyplot.figure, calls, rows, path)


def as_html(calls: Sequence[Call], rows: Sequence[Any]) -> str:
    """It avoids pyplot, whose figure a notebook would show a second time."""
    _drawn(Figure, calls, rows, file := io.BytesIO())
    source = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
    return f'<img src="{source}" alt="The measures by depth" style="max-width: 100%">'


def _drawn(make: Callable[..., Figure], calls: Sequence[Call], rows: Sequence[Any], file: Any) -> Figure:
    with mpl.rc_context(plotting.STYLE | {"savefig.format": "png"}):
        figure = make(figsize=(13, 6.6), layout="constrained")
        halves: Any = figure.add_gridspec(2)
        _by_depth(rows, *halves[0].subgridspec(1, 4).subplots())
        titles = {len(calls) // 2: "Middle", len(calls) - 1: "Last", 0: "First"}
        panels = halves[1].subgridspec(1, len(titles)).subplots(squeeze=False)[0]
        for axes, index in zip(panels, sorted(titles), strict=True):
            _inputs_over_curve(axes, calls[index])
            place = rows[index].place
            shown = "..." * (len(place) > _LONGEST_PLACE) + place[-_LONGEST_PLACE:]
            axes.set_title(f"{titles[index]} layer\n{shown!r}", fontsize="medium")
        if file is not None:
            figure.savefig(file, dpi=100)
    return figure


def _by_depth(rows: Sequence[Any], size: Axes, stuck: Axes, gradient: Axes, similarity: Axes) -> None:
    def line(axes: Axes, measure: str, style: int = 0) -> Any:
        values = np.array([getattr(row, measure) for row in rows])
        if axes in (size, gradient):
            values = np.where((values > 1 / _FARTHEST) & (values < _FARTHEST), values, np.nan)
            axes.set(yscale="log", ylim=(np.nanmin([0.3, *values]) / 3, np.nanmax([3, *values]) * 3))
            axes.yaxis.set_major_formatter("{x:g}")  # The usual one needs the maths that STYLE turns off.
            axes.minorticks_off()
        axes.plot(np.arange(len(rows)) + 1, values, marker=".", label=measure, **plotting.line_style(style))
        axes.set(xlabel="layer", xlim=(0.5, len(rows) + 0.5))
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))

    line(size, "size")
    line(stuck, "dead")
    line(stuck, "saturated", 1)
    line(gradient, "gradient")
    line(similarity, "similarity")
    size.set(title="Size of the inputs")
    stuck.set(title="Dead and saturated units", ylim=(-0.04, 1.04))
    stuck.yaxis.set_major_formatter(PercentFormatter(1))
    stuck.legend()
    gradient.set(title="Gradient, beside the last")
    similarity.set(title="How alike the rows are", ylim=(min(similarity.get_ylim()[0], -0.04), 1.04))


def _inputs_over_curve(axes: Axes, call: Call) -> None:
    sample = call.sample[np.abs(call.sample) < _FARTHEST]
    low, high = np.quantile(sample, [0.002, 0.998]) if sample.size else (0, 0)
    xlim = min(1.1 * float(low), -4), max(1.1 * float(high), 4)
    (curve,) = plotting.make_curves(call.activation, xlim)
    line = plotting.draw(axes, curve, xlim)
    axes.set(xlabel="input", ylabel="f(input)")
    shares: Any = axes.twinx()
    *_, bars = shares.hist(sample, 80, range=xlim, color=plotting.COLOURS[4], alpha=0.5)
    shares.set_axis_off()
    shares.legend([line, bars[0]], [curve.name, "its inputs"], loc="upper left", frameon=True)
