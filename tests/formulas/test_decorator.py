import functools
import math
import pickle

import joblib
import numpy as np
import pytest
import scipy.special

import nonlin
from nonlin.backends.cpu import jit
from tests.support.processes import run_python

X = np.linspace(-4, 4, 41)


@nonlin.activation
def tanh_exp(x, scale=1.0, negate=False, cap=None):
    """TanhExp."""
    y = x * np.tanh(np.exp(scale * x))
    y = y if cap is None else np.minimum(y, cap)
    return -y if negate else y


def test_a_formula_becomes_a_full_activation(path):
    expected = X * np.tanh(np.exp(0.5 * X))
    assert (tanh_exp.name, tanh_exp.__doc__) == ("tanh_exp", "TanhExp.")
    np.testing.assert_allclose(tanh_exp(X, scale=0.5), expected)
    np.testing.assert_allclose(tanh_exp(X, scale=0.5, negate=True, cap=1), -np.minimum(expected, 1))
    by_scale = X * X * np.exp(X) / np.cosh(np.exp(X)) ** 2
    np.testing.assert_allclose(tanh_exp.backward(np.ones_like(X), X, wrt="scale"), by_scale.sum())
    assert tanh_exp.derivative(np.float32([100, np.inf, -np.inf])).tolist() == [1, 1, 0]


def test_a_new_value_compiles_nothing(monkeypatch):
    tanh_exp(X, scale=2.0)
    monkeypatch.setattr(jit, "compile_function", None)
    assert tanh_exp.with_params(scale=3)(X)[-1] == tanh_exp(X, scale=4.0)[-1] == 4


def test_other_callables():
    assert nonlin.activation(nonlin.swish) is nonlin.swish
    assert nonlin.activation(functools.partial(nonlin.leaky_relu, negative_slope=2))(-1.0) == -2
    assert nonlin.activation(functools.partial(np.clip, a_min=0, a_max=1))(3.0) == 1
    assert nonlin.activation(lambda x, flip=np.True_: -x if flip else x)(3.0) == -3


def test_names():
    assert nonlin.activation(name="mish")(lambda x: x).name == "mish"
    assert nonlin.get("mish") is nonlin.mish
    hostile = nonlin.activation(lambda x: x + 1, name='"\n} define void @f() {')
    assert hostile(1.0) == 2


def textbook_tanh(x):
    return (np.exp(x) - np.exp(-x)) / (np.exp(x) + np.exp(-x))


TEXTBOOK = [
    ("softplus", lambda x: np.log(1 + np.exp(x))),
    ("softplus", lambda x: np.log1p(np.e**x)),
    ("softplus", lambda x: np.logaddexp(0, x)),
    ("sigmoid", lambda x: 1 / (1 + np.exp(-x))),
    ("sigmoid", lambda x: np.exp(x) / (np.exp(x) + 1)),
    ("sigmoid", lambda x: (1.0 + np.exp(-1 * x)) ** -1),
    ("silu", lambda x: x / (1 + np.exp(-x))),
    ("silu", lambda x: x * np.exp(x) / (1 + np.exp(x))),
    ("tanh", textbook_tanh),
    ("tanh", lambda x: (np.exp(2 * x) - 1) / (np.exp(2 * x) + 1)),
    ("tanh", lambda x: (1 - np.exp(-2 * x)) / (1 + np.exp(-2 * x))),
    ("tanh", lambda x: np.sinh(x) / np.cosh(x)),
    ("lisht", lambda x: x * (np.exp(x) - np.exp(-x)) / (np.exp(-x) + np.exp(x))),
    ("mish", lambda x: x * textbook_tanh(np.log(1 + np.exp(x)))),
    ("mish", lambda x: x * np.tanh(nonlin.softplus(x))),
    ("log_sigmoid", lambda x: np.log(1 / (1 + np.exp(-x)))),
    ("elu", lambda x: (x > 0) * x + (x <= 0) * (np.exp(x) - 1)),
    ("gelu", lambda x: 0.5 * x * (1 + scipy.special.erf(x / math.sqrt(2)))),
]


@pytest.mark.parametrize(("name", "formula"), TEXTBOOK)
def test_textbook_forms_are_stable(name, formula):
    sizes = np.float32([1e-30, 1e-6, 0.3, 5, 12, 23, 45, 80, 89, 200, 1e10, 3.4e38])
    x, typed, built_in = np.concatenate([sizes, -sizes]), nonlin.activation(formula), nonlin.get(name)
    for result, expected in zip(typed.value_and_derivative(x), built_in.value_and_derivative(x), strict=True):
        np.testing.assert_allclose(result, expected, rtol=3e-5, atol=1e-35, equal_nan=False)


def test_derivatives_have_no_stray_nan(path):
    def slope(formula, x):
        return nonlin.activation(formula).derivative(np.float32(x)).tolist()

    assert slope(lambda x: np.where(x > 0, np.sqrt(x), 0), [-1, 0, 4]) == [0, 0, 0.25]
    assert slope(lambda x: np.where(x < 1, x, np.log(x)), [-1, 0, 2]) == [1, 1, 0.5]
    assert slope(lambda x: np.arctan(np.exp(x)), [200]) == slope(lambda x: np.exp(-np.exp(-x)), [-200]) == [0]
    assert slope(lambda x: np.sqrt(np.maximum(x, 0)), [-1, 0]) == [0, 0]


def test_numpy_idioms():
    def formula(x):
        y = x.copy()
        y *= 2
        y += np.ones_like(x, dtype=x.dtype) + ((x > -3) + (x > -2)).astype(x.dtype) + np.round(x, 1)
        return np.select([x < -1, ~(x < 2) & (x != 3)], [y.clip(min=-5), np.sign(x)], (x > 0).astype(float))

    np.testing.assert_allclose(nonlin.activation(formula)(X), formula(X), atol=1e-15)
    np.testing.assert_array_equal(nonlin.activation(lambda x: 2)(X), np.full_like(X, 2))


@pytest.mark.parametrize(
    ("formula", "advice"),
    [
        (lambda x: x if x > 0 else 0, "np.where"),
        (lambda x: max(x, 0), "np.maximum"),
        (lambda x, a=1.0: x if a else -x, "np.where"),
        (lambda x: math.exp(x), r"np\.exp"),
        (lambda x: np.max(x, 0), "np.maximum"),
        (lambda x: x - x.mean(), "axis=-1, keepdims=True"),
        (lambda x: np.piecewise(x, x < 0, [0, 1]), "takes a list"),
        (lambda x: np.piecewise(x, [x < 0], [lambda u: u.sum(-1, keepdims=True)]), "part of a row"),
        (lambda x: scipy.special.gamma(x), "gamma is not supported"),
        (lambda x: np.asarray(x), "leave out np.asarray"),
        (lambda x: x[x > 0], "np.where"),
        (lambda x: x * np.ones(3), "keyword parameter"),
        (lambda x: x * 1j, "real numbers"),
        (lambda x: nonlin.swiglu(x), "gated unit"),
        (lambda x: None, "one array"),
        (lambda x, axis=0: x, "reserved"),
        (lambda x, **options: x, "keyword of its own"),
        (lambda x, f=np.tanh: f(x), "without making it a parameter"),
        (lambda: 1, "first argument"),
    ],
)
def test_what_cannot_be_compiled_fails_at_definition(formula, advice):
    with pytest.raises(TypeError, match=advice):
        nonlin.activation(formula)


def test_a_lambda_pickles():
    typed = nonlin.activation(lambda x, a=2.0, flip=False: -a * x if flip else a * x).with_params(a=3)
    twin = pickle.loads(pickle.dumps(typed))
    assert (twin(1.0), twin(1.0, a=5), twin(1.0, flip=True)) == (3, 5, -3)
    with pytest.raises(ValueError, match="with_params before pickling"):
        pickle.loads(pickle.dumps(tanh_exp))(X, cap=1.0)


def test_a_lambda_reaches_joblib_workers():
    typed = nonlin.activation(lambda x, a=2.0: a * x).with_params(a=3)
    assert joblib.Parallel(2)(joblib.delayed(f)(2.0) for f in (typed, typed.derivative)) == [6, 3]


def test_no_source_file_and_no_framework_is_needed():
    script = """
        import sys, numpy as np, nonlin
        print(nonlin.activation(lambda x: nonlin.ops.erf(x) + nonlin.mish(x))(0.0))
        print(sorted({"scipy", "torch", "jax", "keras", "sklearn", "pandas", "ml_dtypes"} & set(sys.modules)))
    """
    assert run_python(script).splitlines() == ["0.0", "[]"]


def test_activations_are_equal_if_their_formulas_and_parameters_are():
    def made():
        twice = nonlin.activation(lambda x, a=1.0: a * x)
        return [
            *(nonlin.swish, nonlin.silu, nonlin.swish.learning("beta"), nonlin.softmax.with_params(axis=0)),
            *(
                nonlin.swish.with_params(beta=beta)
                for beta in (2, 0.0, -0.0, np.ones(2), np.ones((1, 2)), [1, 2])
            ),
            nonlin.rational.with_params(numerator=(1, 2, 3, 4, 5, 6)),
        ], twice

    (first, own), (second, other) = made(), made()
    assert [[a == b for b in second] for a in first] == np.eye(len(first), dtype=bool).tolist()
    assert len({*first, *second}) == len(first)
    assert own.with_params(a=1) == own != other and nonlin.swish != "swish"
