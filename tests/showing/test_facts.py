import math

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nonlin
from nonlin.facts import describe
from nonlin.facts.naming import missing_params
from tests.comparison.samples import command
from tools import gallery

ELEMENTWISE = [name for name in nonlin.names() if nonlin.get(name).kind == "elementwise"]
MATHEMATICS = vars(mpmath) | {
    "sigmoid": lambda x: 1 / (1 + mpmath.exp(-x)),
    "softplus": lambda x: mpmath.log1p(mpmath.exp(x)),
    "Phi": mpmath.ncdf,
    "copysign": math.copysign,
    "clip": lambda x, low, high: min(max(x, low), high),
}


def evaluate(text, x, params):
    """Read the notation as Python."""
    expression, _, definitions = text.replace("^", "**").partition(", where ")
    # Parameters named min and max do not hide those functions from a reader.
    expression = expression.replace("min(", "least(").replace("max(", "most(")
    names = MATHEMATICS | params | {"x": mpmath.mpf(x), "least": min, "most": max}
    exec(definitions, names)
    return float(eval(expression, names))


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_the_facts_agree_with_the_function(name):
    function = nonlin.get(name)
    function = function.with_params(**dict.fromkeys(missing_params(function), 0.7))
    facts = describe(function)
    for x in (-7.3, -2.1, -0.8, -0.2, 0.3, 1.4, 6.6, 11.2):
        slope = evaluate(facts.derivative, x, function.params)
        assert slope == pytest.approx(function.derivative(x), rel=1e-7, abs=1e-12)
        if facts.formula not in facts.summary:
            assert evaluate(facts.formula, x, function.params) == pytest.approx(
                function(x), rel=1e-7, abs=1e-12
            )
    x = np.linspace(-12, 12, 24_000)
    y = function(x)
    assert facts.minimum.value - 1e-12 <= y.min() and y.max() <= facts.maximum.value + 1e-12
    if facts.minimum.x is not None:
        assert y.min() == pytest.approx(facts.minimum.value, abs=1e-5)
    if name != "exponential":  # Whose curvature alone is that large.
        sudden = x[1:-1][np.abs(np.diff(y, 2)) > 3e-5]
        assert set(np.round(sudden, 1)) == {round(point.x, 1) for point in facts.kinks + facts.jumps}


@pytest.mark.parametrize(
    ("name", "heading", "text"),
    [
        ("mish", "formula", "x * tanh(softplus(x))"),
        ("mish", "minimum", "-0.308843 at -1.192431"),
        ("mish", "range", "[-0.308843, inf)"),
        ("sigmoid", "range", "(0, 1)"),
        ("laplace", "range", "(0, 1)"),
        ("softplus", "minimum", "none: it approaches 0"),
        ("relu", "gain", "1.414214"),
        ("relu", "minimum", "0 on a flat stretch that ends at 0"),
        ("relu6", "derivative", "1 if x > 0 and x < 6 else 0"),
        ("relu:subgradient=0.5", "kinks", "at 0 (slope 0 to 1, and 0.5 there)"),
        ("elu", "kinks", "none"),
        ("elu:alpha=2", "kinks", "at 0 (slope 2 to 1, and 2 there)"),
        ("step:threshold=0.3", "jumps", "at 0.3 (value 0 to 1, and 1 there)"),
        ("rrelu:training=true", "kinks", "at 0 (slope 0.229167 to 1, and 0.229167 there)"),
        ("prelu", "other facts", "need a value for each parameter, as in prelu:weight=0.5"),
        ("softmax", "parameters", "axis=-1"),
    ],
)
def test_known_facts(name, heading, text):
    assert describe(name).rows()[heading] == text


@settings(max_examples=25)
@given(st.floats(-50, 50), st.floats(0.1, 50))
def test_kinks_follow_the_parameters(low, width):
    facts = describe(nonlin.hard_tanh.with_params(min_val=low, max_val=low + width))
    assert [point.x for point in facts.kinks] == pytest.approx([low, low + width], abs=1e-9)
    assert (facts.minimum.value, facts.maximum.value) == pytest.approx((low, low + width), abs=1e-9)


def test_a_users_function():
    facts = describe(nonlin.activation(lambda x: x * np.exp(-x * x), name="bump"))
    assert facts.minimum[:2] == pytest.approx((-((2 * math.e) ** -0.5), -(0.5**0.5)))
    assert facts.formula == "x * exp(-x * x)"


def test_list_and_show():
    listed = [line.split()[0] for line in command("list").stdout.splitlines()[1:]]
    assert listed == nonlin.names()
    assert "-0.308843 at -1.192431" in command("show", "Mish").stdout
    wrong = command("show", "mush")
    assert (wrong.exit_code, wrong.stderr) == (
        1,
        "nonlin: no activation is named 'mush'; did you mean 'mish'?\n",
    )


def test_the_gallery_comes_from_the_same_facts(tmp_path):
    gallery.write_gallery(["mish", "prelu", "softmax"], tmp_path)
    assert "**minimum:** -0.308843 at -1.192431" in (tmp_path / "gallery.md").read_text(encoding="utf-8")
    assert [path.name for path in (tmp_path / "gallery").iterdir()] == ["mish.png"]
