"""The words and figures that the terminal and the page share."""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from nonlin.comparison.findings import Estimate, Findings, Result
from nonlin.comparison.metrics import METRICS

BASELINE = "no-skill baseline"


def headline(comparison: Findings) -> str:
    count = len(comparison.columns)
    return (
        f"{comparison.task.capitalize()} of {comparison.target} from {count:,} column{'s' * (count > 1)}, "
        f"on {comparison.rows:,} rows"
    )


def remarks(comparison: Findings) -> list[str]:
    by_reason = defaultdict(list)
    for name, reason in comparison.left_out.items():
        by_reason[reason].append(name)
    return [
        *(f"Left out ({why}): {', '.join(names)}." for why, names in by_reason.items()),
        *comparison.notes,
    ]


def table(comparison: Findings) -> dict[str, list[str]]:
    """Cells by heading, for each activation and then the baseline. Empty columns are left out."""
    results = comparison.results
    estimates: list[Estimate] = [*results, comparison.baseline]
    narrowest = min(result.high - result.low for result in results)
    digits = min(max(3, 1 - math.floor(math.log10(narrowest or 1))), 6)

    def figure(value: float) -> str:
        return f"{round(value, digits) + 0:.{digits}f}" if abs(value) < 1e3 else f"{value:.2g}"

    def each(write: Callable[[Any], str], attribute: str) -> list[str]:
        return [*("" if result[attribute] is None else write(result[attribute]) for result in results), ""]

    only_rate = all(set(result.params) <= {"learning_rate_init"} for result in results)
    columns = {
        "activation": [*(result.activation for result in results), BASELINE],
        METRICS[comparison.metric].title: [figure(estimate.score) for estimate in estimates],
        "95% interval": [f"{figure(estimate.low)} to {figure(estimate.high)}" for estimate in estimates],
        "standing": [*(_standing(comparison, result) for result in results), ""],
        "rate" if only_rate else "setting": each(lambda params: _setting(params, only_rate), "params"),
        "time": each("{:.2f} s".format, "seconds"),
        "dead": each("{:.0%}".format, "dead"),
        "saturated": each("{:.0%}".format, "saturated"),
    }
    return {heading: cells for heading, cells in columns.items() if any(cells)}


def _standing(comparison: Findings, result: Result) -> str:
    if result.failed_folds == comparison.folds:
        return "diverged"
    if result.activation == comparison.winner:
        return "winner"
    return (
        "worse" if result.activation not in comparison.best else "tied" if comparison.best[1:] else "highest"
    )


def _setting(params: dict[str, Any], bare: bool) -> str:
    return ", ".join(str(value) if bare else f"{name}={value}" for name, value in params.items())
