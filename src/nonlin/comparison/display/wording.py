"""The words and figures that the terminal and the page share."""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from nonlin.comparison import metrics
from nonlin.comparison.findings import REFERENCE_TITLES, Estimate, Findings, Result
from nonlin.comparison.phrases import counted

BASELINE = "no-skill baseline"


def headline(comparison: Findings) -> str:
    source, rows = counted(len(comparison.columns), "column"), f"{comparison.rows:,} rows"
    if comparison.image_shape:
        source = "images of " + " \N{MULTIPLICATION SIGN} ".join(map(str, comparison.image_shape))
    if comparison.test_rows:
        rows += f" and {comparison.test_rows:,} test rows, with {comparison.folds} seeds"
    return f"{comparison.task.capitalize()} of {comparison.target} from {source}, on {rows}"


def remarks(comparison: Findings) -> list[str]:
    by_reason = defaultdict(list)
    for name, reason in comparison.left_out.items():
        by_reason[reason].append(name)
    return [
        *(f"Left out ({why}): {', '.join(names)}." for why, names in by_reason.items()),
        *comparison.notes,
        *_parameters(comparison.results),
    ]


def _parameters(results: list[Result]) -> list[str]:
    learned = [
        f"{result.activation} learned {name}: {', '.join(map(_value, layers))}"
        + (" (by layer)." if len(layers) > 1 else ".")
        for result in results
        for name, layers in result.learned.items()
    ]
    fixed = [
        f"{', '.join(f'{name}={_value(value)}' for name, value in result.fixed.items())} in "
        + result.activation.partition(":")[0]
        for result in results
        if result.fixed
    ]
    return [*learned, *[f"Fixed, and not learned: {'; '.join(fixed)}."] * bool(fixed)]


def _value(value: Any) -> str:
    """A number, a few of them, or the range of many."""
    values = np.ravel(value).astype(float)
    if len(values) > 6:
        return f"[{values.min():.3g} to {values.max():.3g}]"
    listing = ", ".join(f"{one:.3g}" for one in values)
    return listing if len(values) == 1 else f"[{listing}]"


def as_shown(comparison: Findings, estimate: Estimate) -> Estimate:
    """People see a loss as it is, and not negated."""
    if not comparison.is_loss:
        return estimate
    return Estimate(-estimate.score, -estimate.high, -estimate.low, [-one for one in estimate.fold_scores])


def estimates(comparison: Findings) -> list[tuple[str, Estimate]]:
    """The rows of the table: each activation, each reference and then the baseline."""
    found = [
        *((result.activation, result) for result in comparison.results),
        *((REFERENCE_TITLES.get(name, name), one) for name, one in comparison.references.items()),
        (BASELINE, comparison.baseline),
    ]
    return [(name, as_shown(comparison, estimate)) for name, estimate in found]


def table(comparison: Findings) -> dict[str, list[str]]:
    """Cells by heading. Empty columns are left out."""
    results, rows = comparison.results, estimates(comparison)
    narrowest = min(result.high - result.low for result in results)
    # A loss has the target's unit, so it may be of any size.
    fewest, most, largest = (0, 12, 1e12) if comparison.is_loss else (3, 6, 1e3)
    digits = min(max(fewest, 1 - math.floor(math.log10(narrowest or 0.01))), most)

    def figure(value: float) -> str:
        return f"{round(value, digits) + 0:,.{digits}f}" if abs(value) < largest else f"{value:.2g}"

    def each(write: Callable[[Any], str], attribute: str) -> list[str]:
        cells = ["" if result[attribute] is None else write(result[attribute]) for result in results]
        return cells + [""] * (len(rows) - len(results))

    only_rate = all(set(result.params) <= {"learning_rate_init"} for result in results)
    better = ["better" * (name in comparison.better_references) for name in comparison.references]
    title = metrics.title(comparison.metric)
    columns = [
        ("activation", [name for name, _ in rows]),
        (title, [figure(estimate.score) for _, estimate in rows]),
        ("95% interval", [f"{figure(estimate.low)} to {figure(estimate.high)}" for _, estimate in rows]),
        ("standing", [*(_standing(comparison, result) for result in results), *better, ""]),
        ("log-loss", each("{:.3f}".format, "log_loss") if title != "log-loss" else []),
        ("rate" if only_rate else "setting", each(lambda params: _setting(params, only_rate), "params")),
        ("time", each("{:.2f} s".format, "seconds")),
        ("dead", each("{:.0%}".format, "dead")),
        ("saturated", each("{:.0%}".format, "saturated")),
    ]
    return {heading: cells for heading, cells in columns if any(cells)}


def _standing(comparison: Findings, result: Result) -> str:
    if result.failed_folds == comparison.folds:
        return "diverged"
    if result.activation == comparison.winner:
        return "winner"
    return "worse" if result.activation not in comparison.best else "tied" if comparison.best[1:] else "best"


def _setting(params: dict[str, Any], bare: bool) -> str:
    return ", ".join(str(value) if bare else f"{name}={value}" for name, value in params.items())
