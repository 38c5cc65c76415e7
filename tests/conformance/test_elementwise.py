"""Elementwise functions. Every trial includes the infinities, NaN, the kinks and their neighbours."""

import numpy as np
import pytest

import nonlin
from tests.oracle import measure
from tests.oracle.curve import Curve
from tests.oracle.elementwise import ELEMENTWISE
from tests.oracle.formats import FLOAT32, FLOAT64, cast, largest

from .matrix import matrix, registered
from .trials import factors, trials

NAMES = registered("elementwise", ELEMENTWISE)


@matrix(NAMES)
def test_value(name, dtype, subject):
    for trial in trials(name, dtype):
        result = subject.call(nonlin.get(name), trial.x, **trial.params)
        subject.check(trial.expected[0], result, f"{name}{trial.params}")


@pytest.mark.one_in(2)
@matrix(NAMES)
def test_first_derivative(name, dtype, subject):
    for trial in trials(name, dtype):
        result = subject.call(nonlin.get(name).derivative, trial.x, **trial.params)
        subject.check(trial.expected[1], result, f"{name}'{trial.params}")


@matrix(NAMES, rotate=True)
def test_second_derivative(name, dtype, subject):
    for trial in trials(name, dtype):
        result = subject.call(nonlin.get(name).derivative, trial.x, order=2, **trial.params)
        subject.check(trial.expected[2], result, f"{name}''{trial.params}")


@pytest.mark.one_in(2)
@matrix(NAMES, (FLOAT32, FLOAT64), rotate=True)
def test_higher_derivatives_are_finite(name, dtype, subject):
    for trial in trials(name, dtype):
        # These overflow only where an exponential does, and then the second derivative is huge too.
        ordinary = np.abs(cast(trial.expected[2].exact, FLOAT64)) < largest(dtype) / 16
        for order in (3, 4):
            result = subject.call(nonlin.get(name).derivative, trial.x, order=order, **trial.params)
            wrong = np.where(np.isnan(trial.x), ~np.isnan(result), ordinary & ~np.isfinite(result))
            assert not wrong.any(), f"order {order}{trial.params}: {result[wrong][0]} at {trial.x[wrong][0]}"


@pytest.mark.one_in(2)
@matrix(NAMES, rotate=True)
def test_value_and_derivative(name, dtype, subject):
    for trial in trials(name, dtype):
        value, slope = subject.call(nonlin.get(name).value_and_derivative, trial.x, **trial.params)
        subject.check(trial.expected[0], value, f"value of {name}{trial.params}")
        subject.check(trial.expected[1], slope, f"derivative of {name}{trial.params}")


@matrix(NAMES, rotate=True)
def test_backward(name, dtype, subject):
    for trial in trials(name, dtype):
        grad = factors(trial.x.shape, dtype, seed=1)
        result = subject.call(nonlin.get(name).backward, grad, trial.x, **trial.params)
        subject.check(trial.expected[1].times(grad), result, f"{name}.backward{trial.params}")


@matrix(NAMES, rotate=True)
def test_gated(name, dtype, subject):
    for trial in trials(name, dtype):
        up = factors(trial.x.shape, dtype, seed=2)
        result = subject.call(nonlin.get(name).gated, trial.x, up, **trial.params)
        subject.check(trial.expected[0].times(up), result, f"{name}.gated{trial.params}")


@pytest.mark.one_in(2)
@matrix(NAMES, rotate=True)
def test_gated_backward(name, dtype, subject):
    for trial in trials(name, dtype):
        grad, up = (factors(trial.x.shape, dtype, seed) for seed in (1, 2))
        d_gate, d_up = subject.call(nonlin.get(name).gated_backward, grad, trial.x, up, **trial.params)
        subject.check(trial.expected[1].times(grad, up), d_gate, f"d_gate of {name}{trial.params}")
        subject.check(trial.expected[0].times(grad), d_up, f"d_up of {name}{trial.params}")


@matrix([name for name in NAMES if ELEMENTWISE[name].kinks], rotate=True)
def test_subgradient(name, dtype, subject):
    """It mixes the two slopes at a kink, and changes nothing at a jump or anywhere else."""
    for trial in trials(name, dtype):
        kinks = Curve(ELEMENTWISE[name], trial.params, dtype).kinks
        for share in (0.0, 0.25, 1.0):
            result = subject.call(nonlin.get(name).derivative, trial.x, subgradient=share, **trial.params)
            label = f"{name}'{trial.params} with subgradient {share}"
            elsewhere = True
            for kink in kinks:
                here = cast(trial.x, FLOAT64) == kink.at
                elsewhere &= ~here
                slope = np.full(here.sum(), kink.slope_for(share))
                bend = max(abs(kink.left[2]), abs(kink.right[2]))
                subject.check(measure.first_derivative(trial.x[here], slope, bend), result[here], label)
            subject.check(trial.expected[1].only(elsewhere), result, label)


def _numeric(params):
    """Parameters to differentiate. The tolerance below is relative to them, so they cannot be 0."""
    return [key for key, value in params.items() if isinstance(value, float) and value != 0]


@matrix(
    [name for name in NAMES if ELEMENTWISE[name].parameters and name != "rational"],
    (FLOAT32, FLOAT64),
    rotate=True,
)
def test_parameter_gradients(name, dtype, subject):
    """Each is summed to its parameter's shape, within the bound for sums that can cancel."""
    x = cast(np.random.default_rng(3).uniform(-4, 4, (3, 21)), dtype)
    grad = factors(x.shape, dtype, seed=1, binades=1)
    # Parameter sets that differ only in value share a kernel, so all sets ask for the same gradients.
    curves = [Curve(ELEMENTWISE[name], params, dtype) for params in ELEMENTWISE[name].parameter_sets]
    keys = max((_numeric(curve.params) for curve in curves), key=len)
    for curve in (curve for curve in curves if _numeric(curve.params) == keys):
        value, slope = curve.quick(cast(x, FLOAT64), order=1)
        per_row = {keys[0]: np.full((3, 1), curve.params[keys[0]], dtype)}
        for params in (curve.params, curve.params | per_row):
            d_x, *d_params = subject.call(nonlin.get(name).backward, grad, x, wrt=("x", *keys), **params)
            expected = curve.expect(x.ravel(), order=1)[1].times(grad.ravel())
            subject.check(expected, d_x.ravel(), f"d_x of {name}{curve.params}")
            for key, result in zip(keys, d_params, strict=True):
                assert result.shape == np.shape(params[key])
                exact = grad * np.frompyfunc(curve.parameter_slope, 2, 1)(cast(x, FLOAT64), key)
                terms = abs(exact) + abs(grad) * (abs(value) + abs(x * slope)) / abs(curve.params[key])
                exact, terms = (a.reshape(result.size, -1).sum(1) for a in (exact, terms))
                expected = measure.summed(np.full(result.size, curve.params[key], dtype), exact, terms)
                subject.check(expected, cast(result, dtype).ravel(), f"d_{key} of {name}{curve.params}")
