import mpmath
import numpy as np
import pytest

import nonlin


def test_mish_has_its_known_derivative(path):
    x = np.linspace(-30, 30, 241)
    with mpmath.workdps(40):
        expected = []
        for point in map(mpmath.mpf, x):
            e = mpmath.exp(point)
            w = e**3 + 4 * e**2 + (6 + 4 * point) * e + 4 * (1 + point)
            expected.append(float(e * w / ((e + 1) ** 2 + 1) ** 2))
    np.testing.assert_allclose(nonlin.mish.derivative(x), expected, rtol=3e-14)


@pytest.mark.parametrize("order", [0, 3, 5, 7])
def test_any_order(order):
    x = [-2.5, -0.3, 0.0, 1.7]
    with mpmath.workdps(60):
        expected = [
            mpmath.diff(lambda t: t * mpmath.tanh(mpmath.log1p(mpmath.exp(t))), at, order) for at in x
        ]
    np.testing.assert_allclose(nonlin.mish.derivative(x, order=order), np.array(expected, float), atol=1e-12)


# Each declares a derivative of its own, and is held here to the automatic one of its plain formula.
DECLARED = {
    "softsign": lambda x: x / (1 + abs(x)),
    "softplus": lambda x, beta=1.3: np.log(2 + 2 * np.exp(beta * x)) / beta - np.log(2) / beta,
    "snake": lambda x, alpha=1.3: x + np.sin(alpha * x) ** 2 / alpha,
    "swish": lambda x, beta=1.3: 2 * x / (2 + 2 * np.exp(-beta * x)),
}


@pytest.mark.parametrize("name", DECLARED)
def test_declared_derivatives_match_automatic_ones(name):
    plain = nonlin.activation(DECLARED[name])
    built_in, x = nonlin.get(name).with_params(**plain.params), np.linspace(-6, 6, 50)
    for order in (1, 2):
        np.testing.assert_allclose(built_in.derivative(x, order), plain.derivative(x, order), atol=1e-13)
    for key in plain.params:
        np.testing.assert_allclose(
            built_in.backward(x + 7, x, wrt=key), plain.backward(x + 7, x, wrt=key), rtol=1e-12
        )


def test_ties_follow_the_stated_rules():
    def slope(formula, at):
        return nonlin.activation(formula).derivative(at)

    assert slope(lambda x: np.where(x >= 0, 2 * x, x), 0.0) == 2
    assert slope(lambda x: np.where(x > 0, 2 * x, x), 0.0) == 1
    assert slope(lambda x: np.maximum(x, 1), 1.0) == slope(lambda x: np.minimum(1, x), 1.0) == 0
    assert slope(lambda x: np.maximum(2 * x, 3 * x), 0.0) == 2
    assert slope(lambda x: np.minimum(3 * x, 2 * x), 0.0) == 3
    assert slope(lambda x: np.clip(x, -1, 1), -1.0) == 0
    assert slope(lambda x: abs(x), 0.0) == 0


def test_subgradient_acts_at_kinks_and_not_at_jumps():
    vee = nonlin.activation(lambda x: np.where(x > 2, 7 * x, abs(x - 1)))
    np.testing.assert_array_equal(vee.derivative([0.0, 1.0, 2.0, 3.0], subgradient=0.25), [-1, -0.5, 1, 7])
    # The two ties each give 0, but the slope is 1 on both sides.
    elu = nonlin.activation(lambda x: np.maximum(x, 0) + np.minimum(0, np.exp(x) - 1))
    assert elu.derivative(0.0, subgradient=0.3) == 1
    assert nonlin.activation(lambda x: np.copysign(x, 1)).derivative(0.0, subgradient=0.25) == -0.5
    halved = nonlin.relu.with_params(subgradient=0.5)
    assert halved.backward(4.0, 0.0) == halved.gated_backward(2.0, 0.0, 2.0)[0] == 2
    assert halved.value_and_derivative(0.0) == (0, 0.5)
    assert nonlin.activation(lambda x: 3 * halved(x)).derivative(0.0) == 1.5
    assert nonlin.squared_relu.derivative(0.0, order=2, subgradient=0.25) == 0.5


def test_a_surrogate_lends_its_derivatives():
    x = np.linspace(-2, 2, 9)
    spike = nonlin.step.with_params(threshold=0.5).with_surrogate(nonlin.sigmoid)
    bump = np.exp(x - 0.5) / (1 + np.exp(x - 0.5)) ** 2
    np.testing.assert_array_equal(spike(x), x >= 0.5)
    np.testing.assert_allclose(spike.derivative(x), bump)
    np.testing.assert_allclose(spike.backward(1.0, x, wrt="threshold"), -bump.sum())
    assert spike.derivative(3.0, threshold=3.0) == 0.25


@pytest.mark.parametrize(
    ("name", "gain"),
    [
        ("mish", 1.48685),
        ("silu", 1.67653),
        ("gelu", 1.53353),
        ("relu", 2**0.5),
        ("step", 2**0.5),
        ("exp", np.exp(-1)),
    ],
)
def test_gain(name, gain):
    assert nonlin.get(name).gain() == pytest.approx(gain, abs=6e-6)
