"""A rewrite keeps the sign of an exact zero, which a division turns into the sign of an infinity."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import erf, erfc

import nonlin
from tests.support.paths import use_path

FORMS = [
    "1 - exp(x)",
    "-exp(-x) + 1",
    "exp(x) - 1",
    "-(1 - exp(x))",
    "1 - erfc(x)",
    "erfc(x) - 1",
    "log(1 + x)",
    "log(1 - x)",
    "log2(1 - x)",
    "log(erfc(x))",
    "log(1 + tanh(x))",
    "(exp(x) - exp(-x)) / (exp(x) + exp(-x))",
    "(exp(-x) - exp(x)) / (exp(x) + exp(-x))",
    "(exp(2 * x) - 1) / (exp(2 * x) + 1)",
    "-3 * (1 - exp(x)) / (1 + exp(x))",
    "1 / x**-0.5",
    "x + 0",
    "0 + -2 * x",
    "x - -0.0",
    "x - 0",
    "sum([x, x])",
]
NAMES = {name: getattr(np, name) for name in ("exp", "log", "log2", "tanh")} | {"erf": erf, "erfc": erfc}


def formula(text):
    return eval(f"lambda x: {text}", NAMES)


def check_reciprocal(text, dtype):
    reciprocal, zeros = formula(f"1 / ({text})"), np.array([0.0, -0.0], dtype)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(
            nonlin.activation(reciprocal)(zeros), reciprocal(zeros), 1e-5, err_msg=text
        )


@pytest.mark.parametrize("text", FORMS)
def test_each_rewritten_form(text):
    check_reciprocal(text, np.float32)
    with use_path("portable"):
        check_reciprocal(text, np.float64)


def test_on_every_path(path):
    check_reciprocal("1 - exp(x)", np.float32)


@settings(max_examples=60)
@given(st.lists(st.sampled_from([*FORMS, "-x", "tanh(x)"]), min_size=2, max_size=3))
def test_compositions(parts):
    text = "x"
    for part in parts:
        text = part.replace("exp", "E").replace("x", f"({text})").replace("E", "exp")
    with use_path("portable"):
        check_reciprocal(text, np.float64)


@pytest.mark.parametrize(
    ("text", "x", "expected"),
    [
        ("sum([tanh(x), 1])", -30.0, 2 * np.exp(-60)),
        ("1 - (erf(x) + 0)", 9.0, erfc(9)),
        ("log(sum([exp(x), exp(-x)]))", 1000.0, 1000),
        ("(0 + x * exp(x)) / (1 + exp(x))", 1000.0, 1000),
        ("1 / (tanh(x) - 1)", 1000.0, -np.inf),
    ],
)
def test_the_tails_stay_right(text, x, expected):
    with use_path("portable"):
        np.testing.assert_allclose(nonlin.activation(formula(text))(x), expected, 1e-14)
