"""`stop_gradient` and `with_gradient`."""

import pickle

import numpy as np
import pytest

import nonlin
from nonlin.ops import stop_gradient, with_gradient
from tests.conformance.subjects import SUBJECTS

X = np.array([-2.5, -1.0, -0.25, 0.0, 0.5, 1.0, 3.75])


@nonlin.activation
def spike(x, threshold=0.25):
    return with_gradient(x > threshold, np.sin(2 * (x - threshold)))


@pytest.mark.parametrize("subject", SUBJECTS, ids=lambda subject: subject.name)
def test_every_order_and_parameter_in_numpy_or_another_library(subject):
    angle = 2 * (X - 0.25)
    np.testing.assert_array_equal(subject.call(spike, X), X > 0.25)
    np.testing.assert_allclose(subject.call(spike.derivative, X), 2 * np.cos(angle))
    np.testing.assert_allclose(subject.call(spike.derivative, X, order=2), -4 * np.sin(angle))
    by_threshold = subject.call(
        spike.backward, np.ones((1, 7)), X[None], wrt=("x", "threshold"), threshold=0.25
    )[1]
    np.testing.assert_allclose(by_threshold, -2 * np.cos(angle).sum())


def test_straight_through_is_exact_and_composes():
    rounded = nonlin.activation(lambda x: with_gradient(np.round(x), x))
    assert rounded(np.float32([0.4, 1e30, np.inf])).tolist() == np.float32([0, 1e30, np.inf]).tolist()
    cubed = pickle.loads(pickle.dumps(nonlin.activation(lambda x: rounded(x) ** 3)))
    for order, expected in enumerate([np.round(X) ** 3, 3 * np.round(X) ** 2, 6 * np.round(X), 6]):
        np.testing.assert_array_equal(cubed.derivative(X, order), expected)


def test_a_chosen_gradient_wins_at_ties():
    # Both are continuous and have the true slope 1 at 0, where their pieces meet.
    chosen = nonlin.activation(lambda x: with_gradient(np.maximum(x, 0) - np.maximum(-x, 0), 3 * x))
    stopped = nonlin.activation(lambda x: stop_gradient(np.maximum(x, 0) - np.maximum(-x, 0)))
    assert (chosen.derivative(0.0), stopped.derivative(0.0)) == (3, 0)


def test_a_stopped_factor_is_a_constant():
    scaled = nonlin.activation(lambda x, a=2.0: x * stop_gradient(a * x) + a)
    np.testing.assert_array_equal(scaled.derivative(X), 2 * X)
    assert not scaled.derivative(X, 2).any()
    assert scaled.backward(np.ones(7), X, wrt="a") == 7


def test_along_a_row():
    def top(x):
        return np.max(x, axis=-1, keepdims=True)

    one_hot = nonlin.activation(lambda x: with_gradient(x == top(x), nonlin.softmax(x)))
    np.testing.assert_array_equal(one_hot(X), X.max() == X)
    np.testing.assert_allclose(one_hot.backward(X, X), nonlin.softmax.backward(X, X))
    np.testing.assert_allclose(
        nonlin.activation(lambda x: x / stop_gradient(top(x))).backward(X, X), X / 3.75
    )


def test_on_torch_tensors_and_in_an_export():
    torch = pytest.importorskip("torch")
    x = torch.tensor(X, requires_grad=True)
    y = with_gradient(x.round(), x * x) + stop_gradient(x)
    assert torch.equal(y, x.round() + x)
    assert torch.equal(torch.autograd.grad(y.sum(), x)[0], 2 * x)
    y = torch.export.export(nonlin.torch.Module(spike), (x,)).module()(x)
    assert torch.equal(y, (x > 0.25).double())
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], 2 * torch.cos(2 * (x - 0.25)))
