"""Gated units, which split one array into a gate and a value."""

import numpy as np
import pytest

import nonlin
from tests.oracle.gated import GATED

from .matrix import matrix, registered
from .trials import factors, trials

NAMES = registered("gated", GATED)


def _calls(name, dtype):
    """Yield the variant, its elementwise trial, the value half, and both halves joined along an axis."""
    for variant in GATED[name]:
        (trial,) = (t for t in trials(variant.function, dtype) if t.params == variant.function_params)
        up = factors(trial.x.shape, dtype, seed=2)
        halves = (up, trial.x) if variant.gate else (trial.x, up)
        yield variant, trial, up, np.concatenate(halves), {}
        yield variant, trial, up, np.stack(halves), {"axis": 0}
        yield variant, trial, up, np.stack(halves, -1), {}


@pytest.mark.one_in(2)
@matrix(NAMES)
def test_value(name, dtype, subject):
    for variant, trial, up, x, options in _calls(name, dtype):
        result = subject.call(nonlin.get(name), x, **options, **variant.params)
        assert result.shape == np.split(x, 2, options.get("axis", -1))[0].shape
        subject.check(trial.expected[0].times(up), result.ravel(), f"{name}{variant.params} of {x.shape}")


@matrix(NAMES, rotate=True)
def test_backward(name, dtype, subject):
    for variant, trial, up, x, options in _calls(name, dtype):
        axis = options.get("axis", -1)
        grad = factors(up.shape, dtype, seed=1)
        shaped = grad.reshape(np.split(x, 2, axis)[0].shape)
        result = subject.call(nonlin.get(name).backward, shaped, x, **options, **variant.params)
        assert result.shape == x.shape
        halves = [half.ravel() for half in np.split(result, 2, axis)]
        label = f"{name}{variant.params} of {x.shape}"
        subject.check(trial.expected[1].times(grad, up), halves[variant.gate], f"d_gate of {label}")
        subject.check(trial.expected[0].times(grad), halves[1 - variant.gate], f"d_value of {label}")
