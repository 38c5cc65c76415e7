"""`f.gated(gate, up)` against `f(gate) * up` in eager and compiled PyTorch and jitted JAX."""

from functools import partial

import numpy as np

from .. import cases, peers
from ..contest import Entry, compete, copies
from ..options import DTYPES, MIDDLE_SIZE
from ..peers.numpy_peer import reference
from ..results import NONLIN


def measure(case, options):
    up = cases.normal(case.shape, case.dtype, seed=1)
    entries = [Entry(NONLIN, partial(case.activation.gated, case.x, up, **case.keywords))]
    entries += copies(3 * up.nbytes) + [
        entry for make in peers.having("gated", options) for entry in make(case, up)
    ]
    value = reference(case)
    expected = None if value is None else value * up.astype(np.float64)
    return compete("gated", "gated", case, entries, expected, options)


def run(options):
    for dtype in options.dtypes or DTYPES:
        for case in cases.select(options, dtype, options.sizes or (MIDDLE_SIZE,), kinds=("elementwise",)):
            yield measure(case, options)
