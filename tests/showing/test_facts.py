import math
import random
import re
import subprocess
import sys

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nonlin
from nonlin.facts import describe
from nonlin.facts.naming import missing_params
from nonlin.facts.notation import written
from nonlin.function.trace import X
from nonlin.graph.derivatives import derivative
from nonlin.graph.nodes import apply
from tests.comparison.samples import command
from tests.support.paths import use_path
from tools import gallery

pytestmark = pytest.mark.xdist_group("facts")  # They share their kernels.

ELEMENTWISE = [name for name in nonlin.names() if nonlin.get(name).kind == "elementwise"]
MATHEMATICS = vars(mpmath) | {
    "sigmoid": lambda x: 1 / (1 + mpmath.exp(-x)),
    "softplus": lambda x: mpmath.log1p(mpmath.exp(x)),
    "Phi": mpmath.ncdf,
    "elu": lambda x, alpha: x if x > 0 else alpha * mpmath.expm1(x),
    "copysign": math.copysign,
    "clip": lambda x, low, high: min(max(x, low), high),
}


def evaluate(text, x, params):
    """Read the notation as Python."""
    text = text.replace("^", "**").replace(", else", " else").partition(", and x at ")[0]
    text = re.sub(r", with (.*) and ", r", where \1; ", text)
    expression, _, definitions = text.partition(", where ")
    # Parameters named min and max do not hide those functions from a reader.
    expression = expression.replace("min(", "least(").replace("max(", "most(")
    names = MATHEMATICS | params | {"x": mpmath.mpf(x), "least": min, "most": max}
    exec(definitions, names)
    return float(eval(expression, names))


@pytest.mark.one_in(2)
@pytest.mark.parametrize("name", ELEMENTWISE)
def test_the_facts_agree_with_the_function(name):
    function = nonlin.get(name)
    function = function.with_params(**dict.fromkeys(missing_params(function), 0.7))
    facts = describe(function)
    for x in (-7.3, -2.1, -0.8, -0.2, 0.3, 1.4, 6.6, 11.2):
        for text, exact in ((facts.formula, function(x)), (facts.derivative, function.derivative(x))):
            assert evaluate(text, x, function.params) == pytest.approx(exact, rel=1e-7, abs=1e-12)
    for point in facts.kinks + facts.jumps:
        if point.x == round(point.x, 9):  # Otherwise it lies between two floats, and rounding picks a side.
            assert evaluate(facts.derivative, point.x, function.params) == pytest.approx(point.slopes[1])
    x = np.linspace(-12, 12, 24_000)
    y = function(x)
    assert facts.minimum.value - 1e-12 <= y.min() and y.max() <= facts.maximum.value + 1e-12
    if facts.minimum.x is not None:
        assert y.min() == pytest.approx(facts.minimum.value, abs=1e-5)
    bend = function.derivative(x[1:-1], order=2) * (x[1] - x[0]) ** 2
    sudden = x[1:-1][np.abs(np.diff(y, 2) - bend) > 3e-5]
    visible = [point for point in facts.kinks if abs(point.slopes[2] - point.slopes[0]) > 1e-4]
    assert set(np.round(sudden, 1)) == {round(point.x, 1) for point in (*visible, *facts.jumps)}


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
        ("relu6", "derivative", "1 if 0 < x < 6 else 0"),
        ("squared_relu", "derivative", "2 * x if x > 0 else 0"),
        ("hard_swish", "derivative", "0 if x <= -3 else 1 if x >= 3 else x / 3 + 0.5"),
        ("squareplus", "derivative", "(1 + x / sqrt(x^2 + b)) / 2"),
        ("xielu", "derivative", "2 * alpha_p * x + beta if x > 0 else alpha_n * (exp(x) - 1) + beta"),
        ("softsign", "derivative", "1 / (1 + abs(x))^2"),
        ("relu:subgradient=0.5", "kinks", "at 0 (slope 0 to 1, and 0.5 there)"),
        ("elu", "kinks", "none"),
        ("elu:alpha=2", "kinks", "at 0 (slope 2 to 1, and 2 there)"),
        ("step:threshold=0.3", "jumps", "at 0.3 (value 0 to 1, and 1 there)"),
        ("step:threshold=20000", "range", "[0, 1]"),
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


def test_a_parameter_that_is_not_a_number_is_refused():
    with pytest.raises(ValueError, match="single numbers"):
        describe("swish:beta=nan")


def test_a_users_function():
    facts = describe(nonlin.activation(lambda x: x * np.exp(-x * x), name="bump"))
    assert facts.minimum[:2] == pytest.approx((-((2 * math.e) ** -0.5), -(0.5**0.5)))
    assert facts.formula == "x * exp(-x^2)"


@pytest.mark.parametrize(
    ("formula", "heading", "text"),
    [
        (lambda x: (x - 20_000) ** 2, "minimum", "0 at 20000"),
        (lambda x: np.clip(x, 0, 65_504), "range", "[0, 65504]"),
        (lambda x: np.maximum(x, 50_000), "kinks", "at 50000 (slope 0 to 1, and 0 there)"),
        (lambda x: -x * np.exp(-1e-5 * x), "minimum", "-36787.944117 at 100000"),
        (lambda x: x * np.sin(x), "range", "(-inf, inf)"),
        (lambda x: np.tanh(x - 50), "range", "(-1, 1)"),
        (lambda x: x / np.hypot(x, 1), "range", "(-1, 1)"),
        (lambda x: np.tan(x), "range", "(-inf, inf)"),
        (lambda x: x % 1, "range", "[0, 1)"),
        (lambda x: np.sqrt(x), "minimum", "0 at 0"),
        (lambda x: 0 * np.tanh(x) + 2, "range", "[2, 2]"),
    ],
)
def test_facts_of_awkward_formulas(formula, heading, text):
    assert describe(nonlin.activation(formula)).rows()[heading] == text


def test_names_that_sympy_has_a_meaning_for_stay_names():
    function = nonlin.activation(lambda x, E=1.0, I=2.0, oo=3.0, u=4.0: E * x + I * I * oo + u)  # noqa: E741
    assert describe(function).formula == "E * x + I^2 * oo + u"


def test_an_unknown_operation_is_written_as_a_call():
    x = apply("input", value="x")
    assert written(2 * apply("novel", x + x, x < 1)) == "2 * novel(2 * x, x < 1)"


def test_shared_parts_are_named_so_that_the_text_stays_short():
    def iterated(x):
        for _ in range(30):
            x = np.sin(x) + np.cos(x) / 2
        return x

    function = nonlin.activation(iterated)
    text = written(function._binding.variant.graph)
    assert len(text) < 4000
    assert evaluate(text, 0.3, {}) == pytest.approx(iterated(0.3))


def test_only_show_imports_sympy():
    run = "from tests.comparison.samples import command; assert 'mish' in command('list').stdout"
    script = f"import sys; {run}; exit('sympy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0


def test_list_and_show():
    listed = [line.split()[0] for line in command("list").stdout.splitlines()[1:]]
    assert listed == nonlin.names()
    assert "-0.308843 at -1.192431" in command("show", "Mish").stdout
    both = command("show", "mish", "swish").stdout
    assert both.index("-0.308843 at") < both.index("-0.278465 at")
    wrong = command("show", "mush")
    assert (wrong.exit_code, wrong.stderr) == (
        1,
        "nonlin: no activation is named 'mush'; did you mean 'mish'?\n",
    )


def test_show_says_once_what_the_gain_is():
    assert command("show", "mish", "relu").stdout.count("gain is 1 / sqrt(E[f(z)^2])") == 1
    assert "gain" not in command("show", "softmax").stdout


def test_the_gain_does_what_show_says():
    rng = np.random.default_rng(0)
    weight = rng.normal(0, describe("mish").gain / math.sqrt(500), (500, 500))
    assert np.mean((nonlin.mish(rng.normal(size=(200, 500))) @ weight) ** 2) == pytest.approx(1, rel=0.05)


def test_the_gallery_comes_from_the_same_facts(tmp_path):
    gallery.write_gallery(["mish", "prelu", "softmax"], tmp_path)
    assert "**minimum:** -0.308843 at -1.192431" in (tmp_path / "gallery.md").read_text(encoding="utf-8")
    assert [path.name for path in (tmp_path / "gallery").iterdir()] == ["mish.png"]


def test_the_gallery_is_current():
    published = (gallery.DOCS / "gallery.md").read_text(encoding="utf-8")
    assert published == gallery.page([describe(name) for name in nonlin.names()]), "run make gallery"


LEAVES = ("x", "x", "a", "(x * 2)", "(x - 1.5)", "(-0.5 * x)")
FORMS = (
    *("({} + {})", "({} - {})", "({} * {})", "({} / (2 + np.cos({})))", "(-{})", "({} ** 2)", "(3 - {})"),
    *("(1 / (1 + abs({})))", "np.tanh({})", "nonlin.silu({})", "np.maximum({}, 0.3)", "np.clip({}, -1, 2)"),
    *("np.where({} > 0.1, {}, 0)", "np.where({} < 0.2, {}, {})", "np.minimum({}, {})", "nonlin.relu({})"),
    "np.where(({} > 0.1) | ~({} <= 1.1), {}, -2)",
    *("np.sqrt({} ** 2 + 0.1)", "np.hypot({}, 1)", "(2 ** np.sin({}))"),
)


def random_formula(rng, depth):
    if not depth or rng.random() < 0.2:
        return rng.choice(LEAVES)
    return rng.choice(FORMS).format(*(random_formula(rng, depth - 1) for _ in range(3)))


@pytest.mark.parametrize("count", [100, pytest.param(2000, marks=pytest.mark.slow)])
def test_the_notation_means_what_the_formula_does(count):
    rng = random.Random(0)
    for source in (random_formula(rng, 3) for _ in range(count)):
        function = nonlin.activation(eval(f"lambda x, a=0.77: {source}"))
        variant = function._binding.variant
        texts = written(variant.graph), written(derivative(variant.graph, X))
        for x in (-1.37, 0.61, 2.93):
            with use_path("portable"):  # Nothing to compile.
                exact = function.value_and_derivative(x)
            read = [evaluate(text, x, {"a": 0.77}) for text in texts]
            assert read == pytest.approx(exact, rel=1e-7, abs=1e-9), source


HINGES = (
    "({} + {})",
    "({} - {})",
    "np.maximum({}, {})",
    "np.minimum({}, {})",
    "np.clip({}, -1, 2)",
    "(x * {})",
)


@pytest.mark.parametrize("count", [20, pytest.param(600, marks=pytest.mark.slow)])
def test_cases_are_right_on_their_boundaries(count):
    rng = random.Random(0)

    def hinge():
        return rng.choice(HINGES).format(*rng.choices(("x", "(x - 1)", "(2 - x)", "(x / 2)", "1"), k=2))

    for source in (rng.choice(HINGES).format(hinge(), hinge()) + " + x" for _ in range(count)):
        function = nonlin.activation(eval(f"lambda x: {source}"))
        text, points = written(derivative(function._binding.variant.graph, X)), np.arange(-3, 5, 0.5)
        with use_path("portable"):
            for x, slope in zip(points, function.derivative(points), strict=True):
                if evaluate(text, x, {}) != pytest.approx(slope):
                    assert f"{slope:g} at {x:g}" in describe(function).derivative.partition(", but ")[2], (
                        source
                    )


def test_a_slope_that_the_cases_get_wrong_is_stated():
    softplus = nonlin.activation(lambda x: np.maximum(x, 0) + np.log1p(np.exp(-abs(x))))
    assert describe(softplus).derivative.endswith(", but 0.5 at 0")
