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


HALF_RELU = nonlin.activation(lambda x: np.maximum(x, 0) / 2)

# A formula with ties at a point where it is smooth: the point, and its slope there.
SMOOTH_AT_A_TIE = {
    "softplus": (lambda x: np.maximum(x, 0) + np.log1p(np.exp(-abs(x))), 0, 0.5),
    "log sigmoid": (lambda x: np.minimum(x, 0) - np.log1p(np.exp(-np.sqrt(x**2))), 0, 0.5),
    "elu": (lambda x: np.maximum(x, 0) + np.minimum(0, np.exp(x) - 1), 0, 1),
    "elu by masks": (lambda x: (x > 0) * x + (x < 0) * np.expm1(x), 0, 1),
    "identity": (lambda x: nonlin.relu(x) - nonlin.relu(-x), 0, 1),
    "across two formulas": (lambda x: HALF_RELU(x) + np.minimum(x, 0) / 2, 0, 0.5),
    "symlog": (lambda x: np.sign(x) * np.log1p(abs(x)), 0, 1),
    "copysign": (lambda x: np.copysign(np.sqrt(1 + abs(x)) - 1, x), 0, 0.5),
    "heaviside": (lambda x: np.heaviside(x, 0) * x + np.heaviside(-x, 0) * np.tanh(x), 0, 1),
    "huber": (lambda x: np.minimum(abs(x), 1) ** 2 / 2 + np.maximum(abs(x) - 1, 0), -1, -1),
    "stacked clips": (lambda x: np.clip(x, 0, 1) + np.clip(x - 1, 0, 1), 1, 1),
    "at a parameter": (lambda x, t=0.25: np.maximum(x, t) + np.minimum(x, t), 0.25, 1),
    "filled hole": (lambda x: np.where(x == 0, 1, x / (1 - np.exp(-x))), 0, 0.5),
    "touching": (lambda x: np.where(x * x > 0, np.sin(x), 0), 0, 1),
    "floor and ceiling": (lambda x: np.floor(x) + (x - np.floor(x)) * (np.ceil(x) - np.floor(x)), 2, 1),
}


@pytest.mark.parametrize("name", SMOOTH_AT_A_TIE)
def test_where_both_sides_agree_that_is_the_slope(name):
    formula, at, slope = SMOOTH_AT_A_TIE[name]
    f = nonlin.activation(formula)
    for dtype in (np.float32, np.float64):
        x = np.where(np.arange(300) == 200, at, 0.4).astype(dtype)  # Far enough in for the quick loop.
        for found in (f.derivative(x), f.backward(1.0, x), f.gated_backward(1.0, x, 1.0, wrt="gate")):
            assert found[200] == pytest.approx(slope, rel=1e-6)
            assert found[0] == pytest.approx((formula(np.array(0.4001)) - formula(np.array(0.3999))) / 2e-4)


def test_frameworks_get_that_slope_too():
    import torch

    softplus = nonlin.activation(lambda x, b=1.0: np.maximum(b * x, 0) + np.log1p(np.exp(-abs(b * x))))
    slope = torch.func.grad(lambda x, b: softplus(x, b=b))
    zero, one = torch.zeros(()), torch.ones(())
    assert (slope(zero, one), torch.func.grad(slope)(zero, one)) == (0.5, 0.25)
    assert torch.func.jvp(softplus, (zero,), (one,))[1] == 0.5


def test_real_kinks_and_jumps_keep_the_rules_for_ties():
    def slope(formula):
        return nonlin.activation(formula).derivative(0.0)

    assert slope(lambda x: np.maximum(x, 0) + 0.1 * np.minimum(x, 0)) == 0
    assert slope(lambda x: np.where(x == 0, 5, x)) == 0
    assert slope(lambda x: np.maximum(x, 0) + np.minimum(x, 0) + (x > 0)) == 0


def test_a_chosen_slope_keeps_the_mixed_second_derivatives():
    import torch

    leaky = nonlin.leaky_relu.with_params(subgradient=0.5)
    hessian = torch.func.hessian(lambda v: leaky(v[0], negative_slope=v[1]))(torch.tensor([-2.0, 0.1]))
    assert hessian.tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize("name", ["x", "gate", "up", "grad"])
def test_a_parameter_named_like_an_input_gets_its_own_gradient(name):
    f = nonlin.activation(eval(f"lambda t, {name}=2.0: {name} * t * t"))
    t = np.array([1.0, 3.0])
    assert f.backward(1.0, t, wrt=name) == 10
    assert f.gated_backward(1.0, t, 5.0, wrt=name) == 50
    assert f.backward(1.0, t).tolist() == [4, 12]
    assert [g.tolist() for g in f.gated_backward(1.0, t, np.full(2, 5.0))] == [[20, 60], [2, 18]]


@pytest.mark.one_in(2)
@pytest.mark.parametrize("shape", [(), (5,), (3, 1), (3, 5)])
def test_a_temperature_of_any_shape(shape, path):
    rng = np.random.default_rng(0)
    (x, grad), tau = rng.normal(size=(2, 3, 5)), rng.uniform(0.5, 2, shape)

    weights = np.exp((x - np.log(-np.log(np.random.default_rng(1).random(x.shape)))) / tau)
    np.testing.assert_allclose(nonlin.gumbel_softmax(x, tau=tau, rng=1), weights / weights.sum(1)[:, None])

    def loss(tau):
        return np.sum(grad * nonlin.gumbel_softmax(x, tau=tau, rng=1))

    steps = 1e-6 * np.eye(tau.size).reshape(-1, *shape)
    expected = np.reshape([(loss(tau + step) - loss(tau - step)) / 2e-6 for step in steps], shape)
    found = nonlin.gumbel_softmax.backward(grad, x, tau=tau, rng=1, wrt="tau")
    np.testing.assert_allclose(found, expected, atol=1e-8)

    def by_x(step):
        return np.sum(grad * nonlin.gumbel_softmax(x + step, tau=tau, rng=1))

    expected = [(by_x(step) - by_x(-step)) / 2e-6 for step in 1e-6 * np.eye(15).reshape(-1, 3, 5)]
    np.testing.assert_allclose(
        nonlin.gumbel_softmax.backward(grad, x, tau=tau, rng=1).ravel(), expected, atol=1e-8
    )


def test_a_flat_branch_passes_no_gradient():
    grad, x = np.array([np.nan, np.inf]), np.array([-4.0, -4.0])
    for f in (nonlin.relu, nonlin.hard_swish, nonlin.hard_tanh):
        assert f.backward(grad, x).tolist() == f.gated_backward(grad, x, x, wrt="gate").tolist() == [0, 0]
