"""`f.gated(gate, up)` against PyTorch's `f(gate) * up`."""

from functools import partial

import numpy as np

from .. import cases, peers
from ..contest import Entry, compete, copies
from ..markdown import speedup_tables
from ..options import MIDDLE_SIZE
from ..peers.numpy_peer import reference
from ..results import NONLIN

TITLE = "Gated"


def run(options):
    torch = peers.load("torch", options)
    for dtype in options.dtypes or ("float32",):
        for case in cases.select(options, dtype, options.sizes or (MIDDLE_SIZE,), kinds=("elementwise",)):
            up = cases.normal(case.shape, dtype, seed=1)
            entries = [Entry(NONLIN, partial(case.activation.gated, case.x, up, **case.keywords))]
            entries += copies(3 * up.nbytes) + (torch.gated(case, up) if torch else [])
            value = reference(case)
            expected = None if value is None else value * up.astype(np.float64)
            yield compete("gated", "gated", case, entries, expected, options)


def section(results):
    return "`f.gated(gate, up)` against PyTorch's `f(gate) * up`.\n\n" + speedup_tables(results, MIDDLE_SIZE)
