"""A call on 16 elements, where dispatch is the whole cost, against `np.tanh`."""

import statistics
from functools import partial

import numpy as np

import nonlin

from .. import cases
from ..contest import Entry, compete
from ..markdown import table
from ..results import NONLIN

TITLE = "Small calls"
SIZE = 16
BASELINE = "np.tanh"


def run(options):
    for dtype in options.dtypes or ("float32",):
        for name in filter(options.selects, nonlin.names()):
            case = cases.Case(name, dtype, (SIZE,))
            entries = [
                Entry(NONLIN, partial(case.activation, case.x, **case.keywords)),
                Entry(BASELINE, partial(np.tanh, case.x)),
            ]
            result = compete("overhead", "small call", case, entries, None, options, unit="us/call")
            result.extra["extra_us"] = round(result.least(NONLIN) - result.least(BASELINE), 2)
            yield result


def section(results):
    rows = []
    for kind in ("elementwise", "rowwise", "gated", "resizing"):
        members = [result for result in results if nonlin.get(result.label).kind == kind]
        if members:
            worst = max(members, key=lambda result: result.least(NONLIN))
            medians = [statistics.median(r.least(name) for r in members) for name in (BASELINE, NONLIN)]
            slowest = f"{worst.least(NONLIN):.2f} ({worst.label})"
            rows.append([kind, *(f"{median:.2f}" for median in medians), slowest])
    header = ["Functions", f"`{BASELINE}`", "nonlin, median", "nonlin, slowest"]
    return f"Microseconds for a call on {SIZE} float32 elements.\n\n" + table(header, rows)
