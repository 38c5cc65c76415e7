"""The chart: each function's float32 forward speed-up over its fastest peer."""

import statistics

import matplotlib
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from .results import NEAR_COPY, TIE, grouped

COLOURS = {
    "2x or more": "#1f6fb2",
    f"under 2x, within {NEAR_COPY}x of a copy": "#8fc1e3",
    "under 2x": "#a0a0a0",
    "slower": "#d1492e",
}


def colour(speedup, results):
    twice, memory_bound, faster, slower = COLOURS.values()
    if speedup < TIE:
        return slower
    if speedup >= 2:
        return twice
    return memory_bound if statistics.geometric_mean(r.copies for r in results) <= NEAR_COPY else faster


def draw(run, path):
    forward = [result for result in run.results if result.group == "forward, float32" and result.speedup]
    functions = grouped(forward, "label")
    means = {label: statistics.geometric_mean(r.speedup for r in rs) for label, rs in functions.items()}
    labels = sorted(means, key=means.get)

    figure = Figure(figsize=(8, 1.6 + 0.17 * len(labels)), layout="constrained")
    axes = figure.subplots()
    for row, label in enumerate(labels):
        results = functions[label]
        speedups = [result.speedup for result in results]
        axes.barh(row, means[label] - 1, left=1, height=0.75, color=colour(means[label], results))
        axes.plot([min(speedups), max(speedups)], [row, row], color="black", linewidth=0.8)
        rivals = ", ".join(grouped(results, "fastest_peer"))
        axes.text(
            1.01,
            row,
            f"{means[label]:.2f}x  {rivals}",
            transform=axes.get_yaxis_transform(),
            va="center",
            size=7,
        )

    axes.axvline(1, color="black", linewidth=0.8)
    axes.axvline(2, color="black", linewidth=0.8, linestyle=":")
    axes.set_xscale("log", base=2)
    axes.set_xlim(left=min(0.8, 0.9 * min(result.speedup for result in forward)))
    axes.xaxis.set_major_formatter(lambda x, _: f"{x:g}x" if x >= 1 else f"1/{1 / x:g}x")
    axes.set_yticks(range(len(labels)), labels, size=8)
    axes.set_ylim(-0.7, len(labels) - 0.3)
    axes.spines[["top", "right"]].set_visible(False)
    sizes = sorted(grouped(forward, "size"))
    several = f"Bar: geometric mean from {sizes[0]:,} to {sizes[-1]:,} elements. Line: range."
    axes.set_xlabel(several if len(sizes) > 1 else f"{sizes[0]:,} elements", size=9)
    figure.suptitle(
        f"nonlin's speed-up over the fastest peer\nforward, float32, {run.machine['threads']} thread, "
        f"{run.machine['backend']}, {run.machine['cpu']}",
        size=10,
    )
    handles = [Patch(color=value, label=name) for name, value in COLOURS.items()]
    figure.legend(handles=handles, loc="outside lower center", ncols=4, fontsize=8, frameon=False)
    # Text as text, fixed ids and no date: a small file that changes only with the data.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "nonlin"}):
        figure.savefig(path, metadata={"Date": None})
