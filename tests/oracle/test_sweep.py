"""The float32 sweep finds a single bad result, as the published worst errors assume."""

import numpy as np
import pytest

import nonlin
from benchmarks.accuracy.sweep import BINADE, Contender, sweep

from .curve import Curve
from .elementwise import ELEMENTWISE
from .formats import FLOAT32


@pytest.mark.parametrize("where", [-(2.0**-60) * 1.37, 1.2345, 2.0**40 * 1.9])
def test_the_screen_finds_the_worst_of_all_inputs(where):
    def run(x):
        y = nonlin.mish(x)
        y.view(np.uint32)[x == where] += 7
        return y, np.where(x == np.nextafter(where, 0), np.float32(np.nan), nonlin.mish.derivative(x))

    where, contender = np.float32(where), Contender(run)
    sweep(
        Curve(ELEMENTWISE["mish"], {}, FLOAT32), [contender], binades=[int(where.view(np.uint32)) // BINADE]
    )
    assert [worst.x for worst in contender.worst] == [where, np.nextafter(where, 0)]
    assert 4 < contender.worst[0].error < 10
