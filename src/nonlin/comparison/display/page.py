"""The HTML report, and its first part alone for a notebook."""

import base64
import io
from typing import Any

import jinja2
import matplotlib as mpl
from matplotlib.figure import Figure

import nonlin
from nonlin.comparison.dataset import CLASSIFICATION
from nonlin.comparison.display import wording
from nonlin.comparison.findings import Findings
from nonlin.plotting import STYLE, line_style

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def summary(comparison: Findings) -> str:
    return _TEMPLATES.get_template("summary.html").render(_context(comparison))


def report(comparison: Findings) -> str:
    charts = {"intervals": _intervals, "curves": _curves}
    with mpl.rc_context(STYLE):
        pictures = {name: _embedded(chart(comparison)) for name, chart in charts.items()}
    return _TEMPLATES.get_template("report.html").render(
        _context(comparison), version=nonlin.__version__, **pictures
    )


def _context(comparison: Findings) -> dict[str, Any]:
    columns = wording.table(comparison)
    return {
        "comparison": comparison,
        "headline": wording.headline(comparison),
        "remarks": wording.remarks(comparison),
        "headings": list(columns),
        "rows": list(zip(*columns.values(), strict=True)),
    }


def _embedded(figure: Figure | None) -> str | None:
    """The figure as a data URL. Shown as an image, its text cannot act on the page."""
    if figure is None:
        return None
    picture = io.BytesIO()
    figure.savefig(picture, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return "data:image/svg+xml;base64," + base64.b64encode(picture.getvalue()).decode()


def _intervals(comparison: Findings) -> Figure:
    results, baseline = comparison.results, comparison.baseline
    figure = Figure((8, 1 + 0.36 * len(results)), layout="constrained")
    axes = figure.subplots()
    for row, result in enumerate(results):
        colour = "#0072b2" if result.activation in comparison.best else "0.5"
        axes.plot(result.fold_scores, [row] * comparison.folds, "|", color=colour, alpha=0.4, markersize=11)
        axes.plot([result.low, result.high], [row, row], color=colour, linewidth=2.5)
        axes.plot(result.score, row, "o", color=colour)
    axes.set_yticks(range(len(results)), [result.activation for result in results])
    axes.set_ylim(len(results) - 0.4, -0.6)
    axes.grid(False, axis="y")
    left, right = axes.get_xlim()
    title = list(wording.table(comparison))[1]
    if baseline.score > left - (right - left):
        axes.axvline(baseline.score, color="0.3", linestyle=":")
        axes.set_xlabel(f"{title} (dotted: the {wording.BASELINE})")
    else:  # Drawing so distant a baseline would squeeze the intervals into a corner.
        axes.set_xlabel(
            f"{title} (the {wording.BASELINE}, {round(baseline.score, 3) + 0:.3f}, is far to the left)"
        )
    return figure


def _curves(comparison: Findings) -> Figure | None:
    curves = {result.activation: result.curve for result in comparison.results if result.curve}
    if not curves:
        return None
    figure = Figure((8, 3.8), layout="constrained")
    axes = figure.subplots()
    lines = [
        axes.plot(comparison.checkpoints, curve, marker=".", **line_style(position))[0]
        for position, curve in enumerate(curves.values())
    ]
    if 0 < 5 * min(map(min, curves.values())) < max(map(max, curves.values())):
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter(lambda value, _: f"{value:g}" if f"{value:e}"[0] in "25" else "")
    loss = "cross-entropy" if comparison.task == CLASSIFICATION else "squared error, standardised"
    axes.set(xlabel="training steps", ylabel=f"validation {loss}", xlim=(0, None))
    figure.legend(lines, list(curves), loc="outside right upper", ncols=1 + len(curves) // 17)
    return figure
