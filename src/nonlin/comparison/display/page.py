"""The HTML report, and its first part alone for a notebook."""

import base64
import io
from typing import Any

import jinja2
import matplotlib as mpl
from matplotlib.figure import Figure

import nonlin
from nonlin.comparison import metrics
from nonlin.comparison.dataset import CLASSIFICATION
from nonlin.comparison.display import wording
from nonlin.comparison.findings import Estimate, Findings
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
    *rows, (_, baseline) = wording.estimates(comparison)
    count = len(comparison.results)
    low, high = min(one.low for _, one in rows[:count]), max(one.high for _, one in rows[:count])

    def is_near(estimate: Estimate) -> bool:
        """Drawing a distant one would squeeze the activations' intervals into a corner."""
        return low - 1.5 * (high - low) < estimate.score < high + 1.5 * (high - low)

    distant = [(name, one) for name, one in [*rows[count:], (wording.BASELINE, baseline)] if not is_near(one)]
    rows = [(name, one) for name, one in rows if is_near(one)] if high > low else rows[:count]
    figure = Figure((8, 1.1 + 0.36 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for row, (name, one) in enumerate(rows):
        colour = "#d55e00" if row >= count else "#0072b2" if name in comparison.best else "0.5"
        axes.plot(one.fold_scores, [row] * comparison.folds, "|", color=colour, alpha=0.4, markersize=11)
        axes.plot([one.low, one.high], [row, row], color=colour, linewidth=2.5)
        axes.plot(one.score, row, "o", color=colour)
    axes.set_yticks(range(len(rows)), [name for name, _ in rows])
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.grid(False, axis="y")
    label = metrics.title(comparison.metric) + ", lower is better" * comparison.is_loss
    if is_near(baseline):
        axes.axvline(baseline.score, color="0.3", linestyle=":")
        label += f" (dotted: the {wording.BASELINE})"
    if distant:
        label += "\nOff the chart: " + ", ".join(f"{name} {one.score + 0:.3g}" for name, one in distant)
    axes.set_xlabel(label)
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
