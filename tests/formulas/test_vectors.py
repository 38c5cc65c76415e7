"""Parameters that are vectors of coefficients."""

import pickle

import numpy as np
import pytest

import nonlin
from nonlin.function.config import from_config, to_config
from tests.conformance.subjects import SUBJECTS
from tests.support.apart import apart
from tests.support.paths import use_path

RNG = np.random.default_rng(0)
X, GRAD = RNG.uniform(-3, 3, (2, 5, 3))
KNOTS = (-2.0, -0.5, 0.25, 2.0)
DEFAULT = (0.5, -1.0, 0.25, 0.125)


def cubic(x, a=DEFAULT):
    return a[0] + a[1] * x + a[2] * x**2 + a[-1] * x**3


def series(x, a=DEFAULT):
    return sum(c * np.sin(k * x) for k, c in enumerate(a, 1))


def unpacked(x, a):
    p, q, r, s = a
    return p * np.tanh(q * x + r) + s


def normalised(x, a=DEFAULT):
    return sum(c * x**k / np.sqrt(np.mean(x ** (2 * k), axis=-1, keepdims=True)) for k, c in enumerate(a))


FORMULAS = [
    cubic,
    series,
    unpacked,
    normalised,
    lambda x, a=DEFAULT: np.polyval(a, x),
    lambda x, a=None: x if a is None else np.polyval(a[::-1], np.tanh(x)),
    lambda x, a=np.array(DEFAULT): np.interp(x, KNOTS, a),  # noqa: B008
    lambda x, a: np.interp(x, np.array(KNOTS), np.cumsum(np.exp(a)), left=a[1], right=7),
    lambda x, a=DEFAULT: np.interp(x, np.cumsum(np.abs(a)) - 1, KNOTS),
    lambda x, a=DEFAULT, s=2.0: (s * np.exp(a) / np.sum(np.exp(a)))[1] * x + np.max(a),
    lambda x, a=DEFAULT: np.polyval(a[1:] + (0.0,), x) + np.polyval([*a, 1], x),  # noqa: RUF005
    lambda x, a=DEFAULT: np.polyval(np.concatenate([[1.0], a]) * np.arange(5), x),
    lambda x, a=DEFAULT: sum(a[k] * x**k for k in range(len(a))),
    lambda x, a=DEFAULT: nonlin.activation(series)(x, a=a) + nonlin.swish(x, beta=a[0]),
]


def differences(formula, a):
    """The gradient of sum(GRAD * y) for each coefficient, from the plain function."""
    steps = 1e-6 * np.eye(a.size).reshape(-1, *a.shape)
    sums = [np.sum(GRAD * (formula(X, a=tuple(a + h)) - formula(X, a=tuple(a - h)))) for h in steps]
    return np.reshape(sums, a.shape) / 2e-6


@pytest.mark.parametrize("formula", FORMULAS)
def test_values_are_numpys_and_gradients_have_the_vectors_shape(formula):
    function, a = nonlin.activation(formula), np.array([0.7, -0.4, 0.9, 0.3])
    for given in a, tuple(a), a.tolist():
        np.testing.assert_allclose(function(X, a=given), formula(X, a=tuple(a)), rtol=1e-13, atol=1e-14)
    d_x, d_a = function.backward(GRAD, X, a=a, wrt=("x", "a"))
    np.testing.assert_allclose(d_a, differences(formula, a), rtol=1e-6, atol=1e-7, strict=True)
    np.testing.assert_allclose(d_x, function.backward(GRAD, X, a=a))


@pytest.mark.parametrize("formula", [cubic, normalised])
@pytest.mark.parametrize("subject", SUBJECTS, ids=lambda subject: subject.name)
def test_each_channel_has_its_own_curve_in_numpy_or_another_library(subject, formula):
    # Workers get it by pickle.
    function, a = nonlin.activation(formula), np.random.default_rng(1).normal(size=(4, 3))
    np.testing.assert_allclose(subject.call(function, X, a=a), formula(X, a))
    _, d_a = subject.call(function.backward, GRAD, X, a=a, wrt=("x", "a"))
    np.testing.assert_allclose(d_a, differences(formula, a), rtol=1e-6, atol=1e-7, strict=True)


def test_random_splines():
    rng = np.random.default_rng(2)
    with use_path("portable"):
        for count in (1, 2, 3, 8, 21):
            knots, values = np.sort(rng.integers(-12, 12, count) / 4), rng.normal(size=count)
            spline = nonlin.activation(lambda x, a, knots=None, at=tuple(knots): np.interp(x, at, a))
            fixed = nonlin.activation(lambda x, a=values: np.interp(x, knots, a))  # noqa: B023
            x = np.concatenate([rng.uniform(-4, 4, 50), knots, [-np.inf, np.inf]])
            for y in fixed(x), spline(x, a=values):
                np.testing.assert_allclose(y, np.interp(x, knots, values), atol=1e-14)
            shares = [np.interp(x, knots, unit).sum() for unit in np.eye(count)]
            np.testing.assert_allclose(fixed.backward(np.ones_like(x), x, wrt="a"), shares, atol=1e-13)


def test_another_length_is_another_graph_and_is_saved():
    function = nonlin.activation(series)
    longer = function.with_params(a=[1, 2, 3, 4, 5, 6]).learning("a")
    assert function.backward(GRAD, X, a=(2,), wrt="a").shape == (1,)
    for twin in longer, pickle.loads(pickle.dumps(longer)), from_config(to_config(longer)):
        assert (twin.params, twin.learned) == ({"a": (1, 2, 3, 4, 5, 6)}, ("a",))
        np.testing.assert_allclose(twin(X), series(X, range(1, 7)))
    with pytest.raises(ValueError, match=r"a of length 2 .* with_params before pickling"):
        pickle.loads(pickle.dumps(function))(X, a=(1, 2))


def test_a_switch_may_be_what_uses_the_vector():
    function = nonlin.activation(lambda x, a=DEFAULT, plain=True: x if plain else np.polyval(a, x))
    np.testing.assert_array_equal(function(X), X)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(function))(X, plain=False), np.polyval(DEFAULT, X))


def test_a_tuple_that_is_never_indexed_still_broadcasts():
    np.testing.assert_array_equal(nonlin.activation(lambda x, a=(1, 2, 3): a * x)(X), X * [1, 2, 3])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: nonlin.activation(cubic)(X, a=2.0), "a of cubic is a vector of coefficients"),
        (lambda: nonlin.activation(cubic)(X, a=(1, 2)), r"a of length 2: there is no a\[2\]"),
        (lambda: nonlin.activation(cubic)(X, a=np.ones((4, 7))), "does not broadcast"),
        (lambda: nonlin.activation(cubic)(X, a=(1, "2", 3)), "real numbers"),
        (lambda: nonlin.activation(series)(X, a=np.ones(1000)), "at most"),
        (lambda: nonlin.activation(lambda x, a=DEFAULT: a[0] + a * x), "only its entries"),
        (lambda: nonlin.activation(lambda x, a=DEFAULT: a[x > 0]), "np.interp"),
        (lambda: nonlin.activation(lambda x, a=1.0: a[0] * x), "a default like"),
        (lambda: nonlin.activation(lambda x, a=DEFAULT: np.interp(x, KNOTS[::-1], a)), "increasing"),
        (lambda: nonlin.activation(lambda x, a=DEFAULT: np.interp(x, KNOTS[1:], a)), "4 for 3"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake()


def test_a_torch_tensor_is_read_at_each_call_and_under_every_transform():
    torch = pytest.importorskip("torch")
    x, a = torch.tensor(X), torch.tensor(DEFAULT, dtype=torch.float64, requires_grad=True)
    function = nonlin.activation(cubic)
    holding, optimiser = function.with_params(a=a), torch.optim.SGD([a], 0.01)
    for _ in range(2):
        torch.testing.assert_close(holding(x), cubic(x, a))
        holding(x).sum().backward()
        optimiser.step()
    assert torch.autograd.gradgradcheck(lambda a: function(x, a=a), [a])
    many = torch.stack([a, 2 * a])
    torch.testing.assert_close(torch.vmap(lambda a: function(x, a=a))(many)[1], cubic(x, 2 * a))
    both = torch.compile(
        lambda a: (function(x, a=a), function.backward(x, x, a=a, wrt="a")),
        backend="aot_eager",
        fullgraph=True,
    )
    y, d_a = both(a)
    torch.testing.assert_close(torch.autograd.grad(y, a, x)[0], d_a)


@apart("jax")
def test_in_another_library_keras_on_jax():
    import keras

    function, inputs = nonlin.activation(cubic), keras.Input((3,))
    model = keras.models.clone_model(keras.Model(inputs, function(inputs, a=(1, 2, 3, 4))))
    np.testing.assert_allclose(model(X), cubic(X, (1, 2, 3, 4)), rtol=1e-5)
    a = keras.Variable(np.float32(DEFAULT))
    np.testing.assert_allclose(function(keras.ops.convert_to_tensor(X), a=a), cubic(X), rtol=1e-4)
    with pytest.raises(TypeError, match="would not train"):
        function(inputs, a=a)
