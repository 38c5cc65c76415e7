"""Inputs on which other libraries were reported wrong."""

from functools import partial

import pytest

import nonlin
from tests.oracle.reported import CASES, answers

from .matrix import sampled
from .subjects import SUBJECTS


@pytest.mark.parametrize(
    ("case", "subject"),
    [
        pytest.param(
            case,
            subject,
            id=f"{case['id']}-{subject.name}",
            marks=[pytest.mark.xdist_group(case["function"]), *sampled(subject, case["id"])],
        )
        for case in CASES
        for subject in SUBJECTS
    ],
)
def test_reported_case(case, subject):
    function = nonlin.get(case["function"])
    for order, _, expected in answers(case):
        method = partial(function.derivative, order=order) if order else function
        result = subject.call(method, expected.x, **case["params"])
        subject.check(expected, result, f"{case['function']}, order {order}")
