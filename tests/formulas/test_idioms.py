"""np.sinc, % and np.nan_to_num, where their plain definitions would lose digits."""

import pickle

import ml_dtypes
import mpmath
import numpy as np
import pytest

import nonlin
from tests.conformance.subjects import SUBJECTS

SINC = nonlin.activation(lambda x: np.sinc(x))
REMAINDER = nonlin.activation(lambda x, b=1.0: x % b)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sinc_to_the_second_derivative(path, dtype):
    sizes = [0, 1e-30, 1e-8, 1e-3, 0.1, 0.4999, 0.5, 0.5001, 1, 1.5, 2, 2.5, 1000.25, 1e30]
    x = np.concatenate([sizes, np.negative(sizes), np.random.default_rng(0).uniform(-4, 4, 30)]).astype(dtype)
    eps = np.finfo(dtype).eps
    for order in range(3):
        with mpmath.workdps(120):
            exact = np.array([float(mpmath.diff(mpmath.sincpi, float(v), order)) for v in x])
        # A derivative has zeros between the integers, where only its absolute error can be small.
        envelope = (order > 0) * (abs(x) > 0.4) * np.pi**order / np.maximum(np.pi * abs(x), 1)
        assert (abs(SINC.derivative(x, order) - exact) <= 4 * eps * (abs(exact) + envelope) + 1e-100).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_remainder_is_numpys_for_any_two_floats(path, dtype):
    rng, info = np.random.default_rng(1), np.finfo(dtype)
    special = np.array([0, 1, 0.1, 3, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal], dtype)
    special = np.concatenate([special, -special])
    any_bits = rng.integers(0, 256, (2, 4000 * info.bits // 8), np.uint8).view(dtype)
    for a, b in (
        np.broadcast_arrays(special[:, None], special),
        any_bits,
        rng.normal(size=(2, 500)).astype(dtype),
    ):
        with np.errstate(all="ignore"):
            np.testing.assert_array_equal(REMAINDER(a, b=b), a % b)


@pytest.mark.parametrize("subject", SUBJECTS, ids=lambda subject: subject.name)
def test_in_numpy_or_another_library(subject):
    def formula(x, b=-0.75):
        return x % b + 3 * (x // b) + 5 * np.fmod(x, 2) + np.sinc(x) + np.nan_to_num(np.sqrt(x), nan=7)

    x = np.array([[-7.3, -2.0, -0.2, 0.4, 1.5, 6.1]])
    function = nonlin.activation(formula)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(subject.call(function, x), formula(x))
    _, by_b = subject.call(function.backward, np.ones_like(x), x, b=-0.75, wrt=("x", "b"))
    assert by_b == -np.sum(x // -0.75)


def test_a_wave_that_is_smooth_where_it_wraps_has_its_slope_there():
    def wave(x):
        t = x % 2
        return np.where(t > 0, t * (t - 1) * (t - 2), 0)

    assert nonlin.activation(wave).derivative(np.array([0.0, 2.0, -4.0])).tolist() == [2, 2, 2]


def test_nan_to_num(path):
    x = np.float32([np.nan, np.inf, -np.inf, 2])
    np.testing.assert_array_equal(nonlin.activation(lambda x: np.nan_to_num(x))(x), np.nan_to_num(x))
    chosen = nonlin.activation(lambda x: np.nan_to_num(x, nan=1, posinf=5, neginf=-6))
    assert (chosen(x).tolist(), chosen.derivative(x).tolist()) == ([1, 5, -6, 2], [0, 0, 0, 1])


HALF_OF_FINITE = nonlin.activation(lambda x, a=0.5: a * np.nan_to_num(x))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32])
def test_nan_to_num_gives_the_largest_number_of_the_inputs_dtype(dtype):
    f, x, weight = HALF_OF_FINITE, np.array([[np.inf], [-np.inf], [2]], dtype), np.ones((1, 1), dtype)
    net, half = (
        nonlin.Network([(weight, None, None), (weight, None, f)]),
        float(ml_dtypes.finfo(dtype).max) / 2,
    )
    terms, calling = net.derivatives(()), nonlin.activation(lambda x: f(x))
    results = [
        f(x),
        f(x, a=0.5),
        f(x, a=0.5),
        calling(x),
        pickle.loads(pickle.dumps(f))(x),
        f.dense(x, weight),
    ]
    for y in *results, net(x), net.vjp(x)[0], terms(x)[0], terms.vjp(x)[0][0]:
        assert y.ravel().tolist() == [half, -half, 1]


def test_nan_to_num_replaces_what_overflows_in_float16():
    def formula(x):
        return np.nan_to_num(np.exp(x), posinf=5)

    with np.errstate(over="ignore"):
        assert nonlin.activation(formula)(x := np.float16([0, 20])).tolist() == formula(x).tolist() == [1, 5]


def test_nan_to_num_in_a_16_bit_torch_model():
    import torch

    model = torch.nn.Sequential(torch.nn.Linear(1, 1), nonlin.torch.Module(HALF_OF_FINITE)).half()
    x = torch.full((1, 1), np.inf, dtype=torch.float16)
    assert abs(model(x).item()) == abs(nonlin.torch.accelerate(model)(x).item()) == 32752
