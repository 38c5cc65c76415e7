"""Inputs and exact answers for the elementwise functions, computed once for all subjects."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tests.oracle.curve import Curve
from tests.oracle.elementwise import ELEMENTWISE
from tests.oracle.formats import cast
from tests.oracle.inputs import sample
from tests.oracle.measure import Expected


@dataclass(frozen=True)
class Trial:
    """One parameter set. `expected` is indexed by the order of the derivative."""

    params: dict
    x: np.ndarray
    expected: list[Expected]


# Holds one function's dtypes: the whole catalogue's would take most of a gigabyte.
@lru_cache(maxsize=4)
def trials(name, dtype):
    definition = ELEMENTWISE[name]
    found = []
    for params in definition.parameter_sets:
        curve = Curve(definition, params, dtype)
        x = sample(dtype, curve.kinks)
        found.append(Trial(params, x, curve.expect(x)))
    return found


def factors(shape, dtype, seed, binades=6):
    """Gradients or multipliers of either sign, between 2^-binades and 2^binades in size."""
    rng = np.random.default_rng(seed)
    return cast(rng.choice([-1, 1], shape) * np.exp2(rng.uniform(-binades, binades, shape)), dtype)
