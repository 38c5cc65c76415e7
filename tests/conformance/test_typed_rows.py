"""A user's row-wise formula is held to the same checks as a built-in one, on every subject."""

from functools import cache

import numpy as np
import pytest

import nonlin
from tests.oracle.formats import FLOAT64, cast, eps
from tests.oracle.typed_rows import TYPED_ROWS

from .matrix import matrix
from .trials import factors

FUNCTIONS = {name: nonlin.activation(typed.formula) for name, typed in TYPED_ROWS.items()}
SHAPES = ((70, 5), (3, 16), (70, 37))  # Short rows, whole vectors, and several partial sums.


@cache
def trials(name, dtype):
    rng, found = np.random.default_rng(8), []
    compute = np.float64 if dtype == FLOAT64 else np.float32
    for shape in SHAPES:
        x, grad = cast(rng.normal(size=shape), dtype), factors(shape, dtype, seed=9, binades=2)
        params = {
            key: float(compute(1.25 * value))
            for key, value in FUNCTIONS[name].params.items()
            if key != "axis"
        }
        params |= {key: rng.uniform(0.5, 1.5, shape[1]).astype(compute) for key in TYPED_ROWS[name].columns}
        found.append((x, grad, params, TYPED_ROWS[name].expect(x, grad, params)))
    return found


@matrix(list(FUNCTIONS), rotate=True)
def test_values_and_gradients(name, dtype, subject):
    f = FUNCTIONS[name]
    for x, grad, params, (value, backward, _) in trials(name, dtype):
        subject.check(value, subject.call(f, x, **params), f"{name} of {x.shape}")
        subject.check(
            backward, subject.call(f.backward, grad, x, **params), f"{name}'s backward of {x.shape}"
        )


@pytest.mark.one_in(2)
@matrix([name for name in FUNCTIONS if name != "squash"], rotate=True)
def test_gradients_for_parameters_along_either_axis(name, dtype, subject):
    f = FUNCTIONS[name]
    for (x, grad, params, (_, backward, gradients)), axis in zip(trials(name, dtype), (1, 0, 1), strict=True):
        if axis == 0:
            x, grad = x.T.copy(), grad.T.copy()
            params = {key: value[:, None] if np.ndim(value) else value for key, value in params.items()}
        d_x, *found = subject.call(f.backward, grad, x, axis=axis, wrt=("x", *gradients), **params)
        subject.check(backward, d_x if axis else d_x.T, f"{name}'s backward along {axis}")
        for result, (key, (exact, size)) in zip(found, gradients.items(), strict=True):
            assert result.shape == np.shape(params[key])
            error = abs(cast(result, FLOAT64).reshape(np.shape(exact)) - exact)
            assert np.all(error <= 16 * subject.slack * eps(result.dtype) * size), key
