"""Users' formulas under `@nonlin.activation`, against the same code run by NumPy."""

import time
from functools import partial

import numpy as np
from scipy import special

import nonlin

from ..cases import Case
from ..contest import Entry, compete, copies
from ..markdown import figure, ratio, table
from ..options import MIDDLE_SIZE
from ..results import COPY, NONLIN

TITLE = "Users' formulas"

# None is in the catalogue, so that no earlier suite can have compiled it.
FORMULAS = {
    "tanh_exp": lambda x: x * np.tanh(np.exp(x)),
    "logish": lambda x: x * np.log(1 + 1 / (1 + np.exp(-x))),
    "serf": lambda x: x * special.erf(np.log(1 + np.exp(x))),
    "isrlu": lambda x, alpha=1.0: np.where(x >= 0, x, x / np.sqrt(1 + alpha * x**2)),
    "gcu": lambda x: x * np.cos(x),
    "bump": lambda x: np.exp(-(x**2)),
}


def measure(case, options):
    formula, x = FORMULAS[case.name], case.x
    start = time.perf_counter()
    activation = nonlin.activation(formula, name=case.name)
    activation(x[:16])
    compile_ms = 1e3 * (time.perf_counter() - start)

    entries = [Entry(NONLIN, partial(activation, x)), *copies(2 * x.nbytes)]
    entries.append(Entry("NumPy", lambda: formula(x).astype(x.dtype, copy=False)))
    result = compete("formulas", "user's formula", case, entries, formula(x.astype(np.float64)), options)
    result.extra["compile_ms"] = round(compile_ms, 1)
    return result


def run(options):
    nonlin.relu(np.zeros(1))  # Loading the compiler belongs to start-up, not to the first formula.
    for dtype in options.dtypes or ("float32",):
        for name in filter(options.selects, FORMULAS):
            for size in options.sizes or (MIDDLE_SIZE,):
                yield measure(Case(name, dtype, (size,)), options)


def section(results):
    names = (NONLIN, COPY, "NumPy")
    rows = [
        [
            result.label,
            *(figure(result.least(name)) for name in names),
            ratio(result),
            result.extra["compile_ms"],
        ]
        for result in results
    ]
    return (
        f"`@nonlin.activation` against the same code run by NumPy: ns per element, float32, {MIDDLE_SIZE:,} "
        "elements. Compiling is the decorator plus the first call, timed once.\n\n"
    ) + table(["Formula", *names, "Speed-up", "Compiling, ms"], rows)
