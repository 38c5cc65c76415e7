"""Inputs on which other libraries were reported wrong, with their exact answers."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np

from .curve import Curve
from .elementwise import ELEMENTWISE
from .formats import DTYPES, cast
from .rowwise import ROWWISE

_ORDERS = {"value": 0, "derivative": 1, "second_derivative": 2}
CASES = json.loads(Path(__file__).with_suffix(".json").read_text(encoding="utf-8"))


def _numbers(entries):
    return np.array([float(entry) for entry in entries])


def answers(case):
    """Yield (order, what the oracle expects, the same bounds around the file's answer)."""
    dtype = next(dtype for dtype in DTYPES if dtype.name == case["dtype"])
    x, name = cast(_numbers(case["input"]), dtype), case["function"]
    if name in ROWWISE:
        expected = ROWWISE[name].expect(x, np.ones_like(x))
    else:
        expected = Curve(ELEMENTWISE[name], case["params"], dtype).expect(x)
    for key, order in _ORDERS.items():
        if key in case:
            yield order, expected[order], replace(expected[order], exact=_numbers(case[key]), claimed=True)
