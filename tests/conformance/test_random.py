"""Random functions: the right distribution, and one draw shared by the call and its gradient."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import nonlin
from tests.oracle.formats import FLOAT32, FLOAT64, cast, eps
from tests.oracle.rowwise import NOISY

from .matrix import matrix
from .trials import factors

DRAWS = 20_000


@matrix(["rrelu"], rotate=True)
def test_rrelu_draws_a_uniform_slope_for_each_element(name, dtype, subject):
    options = {"lower": 0.25, "upper": 0.75, "training": True}
    # Powers of two make each product exact, so the slope can be read back.
    x, grad = np.tile(np.array([-2, 2], dtype), DRAWS), np.full(2 * DRAWS, 4, dtype)
    y = subject.call(nonlin.rrelu, x, rng=1, **options)
    slope = cast(y, FLOAT64) / cast(x, FLOAT64)
    assert y.dtype == dtype
    assert_array_equal(slope[1::2], 1)
    assert 0.25 <= slope[::2].min() <= slope[::2].max() <= 0.75
    assert_allclose(np.sort(slope[::2]), np.linspace(0.25, 0.75, DRAWS), atol=0.01)
    assert_array_equal(
        cast(subject.call(nonlin.rrelu.backward, grad, x, rng=1, **options), FLOAT64), 4 * slope
    )
    assert (subject.call(nonlin.rrelu, x, rng=2, **options) != y).any()


@matrix(["gumbel_softmax"], rotate=True)
def test_hard_gumbel_softmax_samples_from_the_softmax(name, dtype, subject):
    logits = np.array([1, -np.inf, -1, 0.5, 0])
    x = cast(np.tile(logits, (DRAWS, 1)), dtype)
    y = subject.call(nonlin.get(name), x, tau=0.5, hard=True, rng=1)
    assert y.dtype == dtype
    y = cast(y, FLOAT64)
    assert np.isin(y, (0, 1)).all()
    assert_array_equal(y.sum(-1), 1)
    assert_array_equal(y[:, 1], 0)
    assert_allclose(y.mean(0), np.exp(logits) / np.exp(logits).sum(), atol=0.015)


@matrix(["gumbel_softmax"], (FLOAT32, FLOAT64), rotate=True)
def test_gumbel_softmax_is_the_softmax_of_one_noisy_draw(name, dtype, subject):
    function, tau = nonlin.get(name), 2.0
    x, grad = (factors((50, 9), dtype, seed, binades=1) for seed in (1, 2))
    # Zero logits give away the noise, up to a constant in each row and a rounding that sets the tolerance.
    noise = np.log(cast(subject.call(function, 0 * x, rng=1), FLOAT64))
    value, backward = (cast(e.exact, FLOAT64) for e in NOISY[name].expect((x + noise) / tau, grad))
    tolerance = 32 * subject.slack * eps(dtype)
    assert_allclose(subject.call(function, x, tau=tau, rng=1), value, rtol=tolerance)
    assert_array_equal(subject.call(function, x, tau=tau, hard=True, rng=1).argmax(-1), value.argmax(-1))
    for hard in (False, True):
        result = subject.call(function.backward, grad, x, tau=tau, hard=hard, rng=1)
        assert_allclose(result, backward / tau, rtol=0, atol=tolerance)
