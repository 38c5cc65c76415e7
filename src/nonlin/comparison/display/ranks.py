"""Shows a study: as a table for a terminal or for LaTeX, and as a critical-difference plot."""

import math

import matplotlib as mpl
from matplotlib.figure import Figure
from rich.console import Group

from nonlin.comparison import metrics
from nonlin.comparison.display.terminal import literal, plain_table
from nonlin.comparison.phrases import printable
from nonlin.comparison.ranking import Ranks
from nonlin.plotting import COLOURS, STYLE

_TESTS = {"wilcoxon": "Wilcoxon's signed-rank test", "sign": "the sign test"}
_LATEX = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # At the start of a row, these would be read as options of the line break before it.
    "[": "{[}",
    "*": "{*}",
    "\N{SUPERSCRIPT TWO}": r"\textsuperscript{2}",
}


def _figures(study: Ranks, data_set: str) -> list[str]:
    """A data set's scores as people see them, to about four digits."""
    values = [-score if study.is_loss[data_set] else score for score in study.scores[data_set].values()]
    digits = max(3 - math.floor(math.log10(min(map(abs, values)) or 1)), 0)
    digits = 4 if metrics.is_at_most_one(study.metrics[data_set]) else digits
    return [f"{value + 0:.{digits}f}" for value in values]


def _tests(study: Ranks) -> str:
    return (
        f"Friedman's test gives p = {study.friedman_p_value:.3g}. "
        f"Pairs are compared by {_TESTS[study.test]}, with Holm's correction."
    )


def renderable(study: Ranks) -> Group:
    names = list(study.mean_ranks)
    table = plain_table()
    for position, heading in enumerate(["data set", "metric", *names]):
        table.add_column(literal(heading), justify="left" if position < 2 else "right", overflow="fold")
    for data_set, metric in study.metrics.items():
        table.add_row(*map(literal, [data_set, metrics.title(metric), *_figures(study, data_set)]))
    table.add_row("mean rank", "", *(f"{rank:.2f}" for rank in study.mean_ranks.values()), style="bold")
    p_values = [f"{pair.p_value:.3g}" for pair in study.pairs if pair.better == names[0]]
    table.add_row("p against the first", "", "", *p_values)
    remarks = (literal(remark, "dim") for remark in [_tests(study), *study.notes])
    return Group(table, "", *remarks, literal(study.verdict, "bold"))


def _escaped(text: str) -> str:
    return printable(text).translate(str.maketrans(_LATEX))


def latex(study: Ranks) -> str:
    """Each data set's best score is bold, as are the mean ranks of those in `best`."""

    def row(*cells: str) -> str:
        return " & ".join(cells) + r" \\"

    def number(text: str, bold: bool) -> str:
        text = text.replace("-", "$-$")
        return rf"\textbf{{{text}}}" if bold else text

    body = []
    for data_set, scores in study.scores.items():
        title = _escaped(metrics.title(study.metrics[data_set])) + r" $\downarrow$" * study.is_loss[data_set]
        leading = [score == max(scores.values()) for score in scores.values()]
        body.append(row(_escaped(data_set), title, *map(number, _figures(study, data_set), leading)))
    ranks = (number(f"{rank:.2f}", name in study.best) for name, rank in study.mean_ranks.items())
    lines = [
        rf"% Needs \usepackage{{booktabs}}. {_tests(study)}",
        rf"\begin{{tabular}}{{ll{'r' * len(study.mean_ranks)}}}",
        r"\toprule",
        row("Data set", "Metric", *map(_escaped, study.mean_ranks)),
        r"\midrule",
        *body,
        r"\midrule",
        row("Mean rank", "", *ranks),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def groups(study: Ranks) -> list[tuple[int, int]]:
    """The first and last position of each longest run of activations of which no two are shown to differ."""
    names, found = list(study.mean_ranks), [(0, 0)]
    for first in range(len(names)):
        last = first
        while last + 1 < len(names) and not any(
            study.differ(a, names[last + 1]) for a in names[first : last + 1]
        ):
            last += 1
        if last > max(first, found[-1][1]):
            found.append((first, last))
    return found[1:]


@mpl.rc_context(STYLE)
def critical_differences(study: Ranks) -> Figure:
    """Activations hang from an axis of mean ranks. A bar joins those that the tests cannot tell apart."""
    ranks, bars = list(study.mean_ranks.values()), groups(study)
    count, on_left = len(ranks), math.ceil(len(ranks) / 2)
    first_label = 0.9 + 0.5 * len(bars)
    depth = first_label + on_left - 0.4
    figure = Figure((7, 1.1 + 0.3 * depth), layout="constrained")
    axes = figure.subplots()
    edges = 1 - 0.04 * count, count + 0.04 * count
    for position, (name, rank) in enumerate(study.mean_ranks.items()):
        is_left = position < on_left
        level = first_label + (position if is_left else count - 1 - position)
        edge, colour = edges[not is_left], COLOURS[0] if name in study.best else "0.4"
        axes.plot([rank, rank, edge], [0, level, level], color=colour, linewidth=1, clip_on=False)
        label = f"{name} ({rank:.2f}) " if is_left else f" {name} ({rank:.2f})"
        axes.text(edge, level, label, color=colour, ha="right" if is_left else "left", va="center")
    for index, (first, last) in enumerate(bars):
        span = [ranks[first] - 0.01 * count, ranks[last] + 0.01 * count]
        axes.plot(span, [0.5 + 0.5 * index] * 2, color="black", linewidth=3.5, solid_capstyle="butt")
    axes.set(xlim=edges, ylim=(depth, 0), xticks=range(1, count + 1), yticks=[])
    axes.set_title(f"Mean rank over {len(study.scores)} data sets", fontsize="medium")
    axes.set_xlabel("A bar joins activations that are not shown to differ at the 5% level.", fontsize="small")
    axes.xaxis.tick_top()
    axes.spines[["left", "bottom"]].set_visible(False)
    axes.spines["top"].set(visible=True, bounds=(1, count))
    axes.grid(False)
    return figure
