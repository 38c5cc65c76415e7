"""Users' formulas under `@nonlin.activation`, against the same code in NumPy, jitted JAX and compiled
PyTorch."""

import importlib
import time
from functools import partial

import numpy as np
from scipy import special

import nonlin

from .. import peers
from ..cases import Case
from ..contest import Entry, compete, copies
from ..markdown import figure, ratio, table
from ..options import MIDDLE_SIZE
from ..results import COPY, NONLIN

TITLE = "Users' formulas"


# None is in the catalogue, so that no earlier suite can have compiled it.
def formulas(xp, special):
    return {
        "tanh_exp": lambda x: x * xp.tanh(xp.exp(x)),
        "logish": lambda x: x * xp.log(1 + 1 / (1 + xp.exp(-x))),
        "serf": lambda x: x * special.erf(xp.log(1 + xp.exp(x))),
        "gelu_by_erf": lambda x: 0.5 * x * (1 + special.erf(x / 2**0.5)),
        "gelu_by_erfc": lambda x: 0.5 * x * special.erfc(-x / 2**0.5),
        "signed_power": lambda x: x * (1 + abs(x)) ** -0.3,
        "isrlu": lambda x, alpha=1.0: xp.where(x >= 0, x, x / xp.sqrt(1 + alpha * x**2)),
        "gcu": lambda x: x * xp.cos(x),
        "bump": lambda x: xp.exp(-(x**2)),
    }


FORMULAS = formulas(np, special)


def measure(case, options):
    formula, x = FORMULAS[case.name], case.x
    start = time.perf_counter()
    activation = nonlin.activation(formula, name=case.name)
    activation(x[:16])
    compile_ms = 1e3 * (time.perf_counter() - start)

    entries = [Entry(NONLIN, partial(activation, x)), *copies(2 * x.nbytes)]
    entries.append(Entry("NumPy", lambda: formula(x).astype(x.dtype, copy=False)))
    if peer := peers.load("jax", options):
        in_jax = formulas(peer.jnp, importlib.import_module("jax.scipy.special"))[case.name]
        entries.append(Entry(peer.NAME, peer.jitted(in_jax, x)))
    if peer := peers.load("compiled", options):
        in_torch = peer.compiled(formulas(peer.torch, peer.torch.special)[case.name])
        entries.append(Entry(peer.NAME, partial(in_torch, peer.tensor(x)), peer.to_numpy))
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
    names = (NONLIN, COPY, "NumPy", "JAX", "torch.compile")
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
        f"`@nonlin.activation` against the same code in each peer: ns per element, float32, {MIDDLE_SIZE:,} "
        "elements. Compiling is the decorator plus the first call, timed once.\n\n"
    ) + table(["Formula", *names, "Speed-up", "Compiling, ms"], rows)
