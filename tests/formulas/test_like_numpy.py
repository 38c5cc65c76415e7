"""A formula computes what NumPy computes for the same code, or is refused when it is defined."""

import copy
import numbers
import pickle
import random
import textwrap
from collections.abc import Iterable

import ml_dtypes
import numpy as np
import pytest
import scipy.special

import nonlin
from tests.support.paths import use_path

X = np.array([-2.75, -1.25, -0.375, 0.125, 0.625, 1.5, 3.25])

# In a template, {f} is any variable that holds floats, {m} a mask, {s} a scalar and {v} any of them.
FLOATS = [
    "{f}",
    "{f} + {v}",
    "{v} * {f}",
    "{m} * {v} - {f}",
    "np.tanh({f})",
    "np.where({m}, {f}, {v})",
    "np.where({f}, {v}, 0.5)",
    "np.maximum({f}, {v})",
    "np.fmin({f}, {v})",
    "{f}.copy()",
    "{f}.clip(-1, 2)",
    # NumPy 2.0 refuses a clip without bounds.
    "np.clip({f}, None, None)" if np.lib.NumpyVersion(np.__version__) >= "2.1.0" else "np.clip({f}, None, 2)",
    "{m}.astype(float)",
    "{m}.astype(int) + {m} + 0.0",
    "{m}.astype(np.float16) + {f}",
    "{f}.astype(float, copy=False)",
    "{f}.astype(np.float16).astype(float)",
    "{f}.astype(int) + 0.0",
    "np.full_like({f}, 2.5, dtype=int) + {f}",
    "np.full_like({m}, 0.5) + {f}",
    "np.full_like({f}, 0.1, dtype=np.float16) + {f}",
    "np.full_like({f}, {s})",
    "np.where(np.isnan(np.sqrt({f})), 7, {f})",
    "np.fmax(np.heaviside(np.sqrt({f}), 0.5), -3)",
    "np.fmax(nonlin.step(np.sqrt({f})), -3)",
    "{f} if np.isscalar({v}) else 2 * {f}",
    "{f} if isinstance({v}, np.ndarray) else -{f}",
    "{f} if type({v}) is float else {f} + 1",
    "{f} + np.ndim({s})",
    "np.piecewise({f}, [{m}, {m}], [np.tanh, {s}])",
    "np.piecewise({f}, [{m}], [-1, lambda u: u * 2])",
    "np.nan_to_num(np.sqrt({f}), nan={s})",
    "np.sinc({f})",
]
MASKS = [
    "{m}",
    "{f} > {v}",
    "{m} * {m}",
    "{m} + {m}",
    "{m} * True",
    "{m} & ~{m}",
    "{m} ^ {m}",
    "np.maximum({m}, {m})",
    "np.where({m}, {m}, {m})",
    "abs({m})",
    "{f}.astype(bool)",
    "np.ones_like({m})",
    "np.zeros_like({f}, dtype=bool)",
]
SCALARS = ["{s}", "{s} + {s}", "np.tanh({s})", "-{s}", "({s} > 0) + ({s} > 0) + 0.5"]
STATEMENTS = [
    *(f"{{f}} = {form}" for form in FLOATS),
    *(f"{{m}} = {form}" for form in MASKS),
    *(f"{{s}} = {form}" for form in SCALARS),
    *["{f} += {v}", "{f} *= {v}", "{s} += 1", "{s} *= {s}", "{m} *= {m}", "{m} += {m}", "{m} |= {m}"] * 2,
    "np.negative({f}, out={f})",
]
VARIABLES = {"f": "xyz", "m": "mn", "s": "ast", "v": "xyzmnast"}


def random_source(rng):
    class Choices(dict):
        def __missing__(self, kind):
            return rng.choice(VARIABLES[kind])

    lines = ["y, z, m, n, s, t = x, x * 0.5, x > 0, x < 1, a, a"]
    lines += [rng.choice(STATEMENTS).format_map(Choices()) for _ in range(6)]
    lines += ["return x + 2 * y + 3 * z + 5 * m + 7 * (m + n) + 11 * a + 13 * s + 17 * t"]
    return "def formula(x, a=0.75):\n" + textwrap.indent("\n".join(lines), "    ")


def test_random_programs():
    rng, refused = random.Random(0), 0
    with use_path("portable"):  # It compiles nothing, and the tracer is the same for every path.
        for source in (random_source(rng) for _ in range(600)):
            exec(source, namespace := {"np": np, "nonlin": nonlin})
            with np.errstate(all="ignore"):
                expected = namespace["formula"](X.copy())
            try:
                activation = nonlin.activation(namespace["formula"])
            except TypeError:
                assert "float16).astype" in source or ".astype(int) + 0.0" in source, source
                refused += 1
            else:
                np.testing.assert_allclose(activation(X), expected, rtol=1e-12, atol=1e-12, err_msg=source)
    assert 0 < refused < 120


@pytest.mark.parametrize("default", [2.0, 2, np.ones(7)], ids=["float", "int", "array"])
@pytest.mark.parametrize(
    "question",
    [
        np.isscalar,
        np.iterable,
        np.ndim,
        np.size,
        lambda a: len(np.shape(a)),
        lambda a: isinstance(a, float),
        lambda a: isinstance(a, int),
        lambda a: isinstance(a, numbers.Number),
        lambda a: isinstance(a, Iterable),
        lambda a: isinstance(2 * a, np.ndarray),
        lambda a: hasattr(a, "__len__"),
        lambda a: hasattr(a, "shape"),
        lambda a: hasattr(a, "dtype"),
    ],
)
def test_a_question_about_a_parameter_is_answered_for_its_value(question, default):
    f, x = nonlin.activation(lambda x, a=default: x + question(a)), np.zeros((3, 7))
    number = np.float64(0.5) if np.ndim(default) else 0.5
    with use_path("portable"):
        assert f(x)[0, 0] == question(default)
        for a in number, np.ones(7), np.ones((3, 1)), number:
            assert f(x, a=a)[0, 0] == question(a)


def branching(x, a=1.0):
    return x * a if np.isscalar(a) else x + a


def test_the_branch_for_an_array_is_taken_by_every_route():
    f, x, a = nonlin.activation(branching), np.ones(2), np.full(2, 3.0)
    calling = nonlin.activation(lambda x, b=1.0: f(x, a=b))
    fixed = f.with_params(a=a)
    results = [calling(x, b=a), fixed.dense(x, np.eye(2)), pickle.loads(pickle.dumps(fixed))(x)]
    results += [f.with_surrogate(nonlin.sigmoid)(x, a=a), 4 * f.derivative(x, a=a), f(x, a=4.0)]
    np.testing.assert_array_equal(results, 4)
    assert fixed.get_config()["fingerprint"] == f.get_config()["fingerprint"]


def test_a_question_about_two_parameters():
    f = nonlin.activation(lambda x, a=1.0, b=1.0: x + (np.isscalar(a) and not np.isscalar(b)))
    assert (f(np.zeros(1), b=np.ones(1)), f(np.zeros(1), a=np.ones(1), b=np.ones(1))) == (1, 0)


def test_a_branch_that_is_not_at_hand_is_refused():
    x = np.ones(2)
    with pytest.raises(ValueError, match=r"a of shape \(2,\) has no graph"):
        pickle.loads(pickle.dumps(nonlin.activation(branching)))(x, a=x)
    with pytest.raises(TypeError, match="delete that branch"):
        nonlin.activation(lambda x, a=1.0: x * (a if np.isscalar(a) else a[:, None]))(x, a=x)
    with pytest.raises(TypeError, match=r"a of shape \(2,\).*leave out np.asarray"):
        nonlin.activation(lambda x, a=1.0: x * (a if np.isscalar(a) else np.asarray(a)))(x, a=x)


def test_a_parameter_is_not_changed_through_another_name():
    def formula(x, beta=2.0):
        s, y = beta, copy.copy(x)
        s += 1
        y *= s
        return beta * x + y

    assert nonlin.activation(formula)(1.0, beta=5.0) == 11
    assert nonlin.activation(formula)(np.ones(1), beta=np.full(1, 5.0)) == 11


@pytest.mark.parametrize(
    ("formula", "advice"),
    [
        (lambda x: x.astype(np.float16), "cannot round to float16"),
        (lambda x: x.astype(ml_dtypes.bfloat16), "cannot round to bfloat16"),
        (lambda x: np.add(x, 1, out=np.zeros_like(x, np.float16)), "cannot round to float16"),
        (lambda x: np.astype(x, int), "np.trunc"),
        (lambda x, a=0.5: np.full_like(x, a, dtype=int), "np.trunc"),
        (lambda x: x.astype(complex), "real numbers"),
        (lambda x: np.exp(x, dtype=np.float16), "no options"),
        (lambda x: ~np.where(x > 0, 1, 0), "masks only"),
        (lambda x: np.where(x > 0, 2, 0) & 1, "masks only"),
        (lambda x: np.reciprocal(np.where(x > 0, 2, 4)), "1 / a"),
        (lambda x: x if x.dtype == np.float32 else -x, "every dtype"),
        (lambda x: x if x.shape == (3,) else -x, r"x.shape\[-1\]"),
        (lambda x: x / len(x), r"x.shape\[-1\]"),
        (lambda x: x / x.size, r"x.shape\[-1\]"),
        (lambda x: x / sum(x), "np.sum"),
    ],
)
def test_what_would_differ_is_refused(formula, advice):
    with pytest.raises(TypeError, match=advice):
        nonlin.activation(formula)


CLEANED = nonlin.activation(lambda x: np.where(np.isnan(x), 0, x))


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: np.where(np.isnan(x), 0, x),
        lambda x: np.where(np.isfinite(x), x, 3),
        lambda x: np.where(x != x, 2, x),
        lambda x: np.fmax(x, 0) + np.fmin(1, x),
        lambda x: np.fmax(nonlin.step(x), -1) + np.fmax(nonlin.sigmoid(x), -2) + np.fmax(nonlin.gelu(x), -4),
        lambda x: np.where(np.isnan(x), 1, nonlin.mish(x)),
        lambda x: 1 + CLEANED(x),
    ],
)
def test_a_formula_may_deal_with_nan_itself(formula, path):
    x = np.tile([np.nan, -1.5, np.inf, 0.5], 40)
    np.testing.assert_allclose(nonlin.activation(formula)(x), formula(x), rtol=1e-15)


def test_what_it_makes_of_nan_has_a_slope_and_any_other_formula_gives_nan():
    x = np.array([np.nan, 2.0])
    assert CLEANED.derivative(x).tolist() == CLEANED.backward(1.0, x).tolist() == [0, 1]
    for formula in (lambda x, a=1.0: np.where(np.isnan(a) | (x > 0), 1, 0), lambda x: nonlin.swish(x) > 0):
        assert np.isnan(nonlin.activation(formula)(x)).tolist() == [True, False]


def test_a_nan_that_arises_inside_reaches_every_function(path):
    unary = [np.exp, np.expm1, np.tanh, np.sinh, np.cosh, np.arctan, np.arcsinh, np.cbrt, np.sign, np.sin]
    unary += [scipy.special.erf, scipy.special.erfc, scipy.special.ndtr, scipy.special.expit, np.exp2]
    unary += [lambda u: np.log(1 + np.exp(u)), lambda u: np.log(np.cosh(u)), lambda u: np.logaddexp(u, 1)]
    unary += [lambda u: np.tanh(np.log1p(np.exp(u))), lambda u: 1.5**u, lambda u: u**1.5, nonlin.hard_sigmoid]
    counted = nonlin.activation(lambda x: sum(2.0**i * np.isnan(f(np.sqrt(x))) for i, f in enumerate(unary)))
    for dtype in (np.float32, np.float64):
        assert counted(np.array([-1, 1], dtype)).tolist() == [2 ** len(unary) - 1, 0]
