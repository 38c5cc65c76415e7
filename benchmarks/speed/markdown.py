"""Pieces of Markdown that the suites build their sections from."""

import statistics

from .results import TIE, grouped


def table(header, rows):
    rule = ["---"] + ["---:"] * (len(header) - 1)
    return "\n".join("| " + " | ".join(map(str, cells)) + " |" for cells in [header, rule, *rows])


def folded(title, body):
    return f"<details><summary>{title}</summary>\n\n{body}\n\n</details>"


def figure(value):
    return "" if value is None else f"{value:#.3g}".rstrip(".") if value < 1000 else f"{value:,.0f}"


def ratio(result):
    """The speed-up with its marks, in bold for a loss."""
    if result is None:
        return ""
    if result.speedup is None:
        return f"no peer{result.marks}"
    speedup = f"{result.speedup:.2f}"
    return (f"**{speedup} (slower)**" if result.speedup < TIE else speedup) + result.marks


def mean_ratio(results):
    """The geometric mean of the speed-ups, in bold for a loss, with the marks that most of them have."""
    speedups = [result.speedup for result in results if result.speedup]
    if not speedups:
        return ""
    mean = statistics.geometric_mean(speedups)
    marks = [f" {mark}" for mark in "†‡" if 2 * sum(mark in r.marks for r in results) > len(results)]
    return (f"**{mean:.2f}**" if mean < TIE else f"{mean:.1f}") + "".join(marks)


def grid(results, corner, row_key, column_key):
    """A table of mean speed-ups."""
    columns = list(grouped(results, column_key))
    rows = [
        [label, *(mean_ratio(grouped(members, column_key).get(column, [])) for column in columns)]
        for label, members in grouped(results, row_key).items()
    ]
    return table([corner, *columns], rows)
