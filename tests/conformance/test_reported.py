"""Inputs on which other libraries were reported wrong."""

from functools import partial

import pytest

import nonlin
from tests.oracle.reported import CASES, answers

from .subjects import SUBJECTS


@pytest.mark.parametrize("subject", SUBJECTS, ids=lambda subject: subject.name)
@pytest.mark.parametrize(
    "case", [pytest.param(c, id=c["id"], marks=pytest.mark.xdist_group(c["function"])) for c in CASES]
)
def test_reported_case(case, subject):
    function = nonlin.get(case["function"])
    for order, _, expected in answers(case):
        method = partial(function.derivative, order=order) if order else function
        result = subject.call(method, expected.x, **case["params"])
        subject.check(expected, result, f"{case['function']}, order {order}")
