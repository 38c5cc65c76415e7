"""Expressions that kernels compute as a whole, or from tables, keep their meaning and their digits."""

import numpy as np
import pytest

import nonlin
from nonlin.ops import erf, erfc
from tests.compiler.test_same_bits import COMPILED, UNUSUAL, assert_same_bits, ordinary
from tests.oracle.curve import Curve
from tests.oracle.elementwise import Definition
from tests.oracle.formats import FLOAT32
from tests.oracle.inputs import sample
from tests.oracle.primitives import normal_cdf
from tests.support.paths import use_path

ROOT_TWO = np.sqrt(2)


@pytest.mark.parametrize("path_name", COMPILED)
@pytest.mark.parametrize(
    ("formula", "scale"),
    [
        (lambda x: 1 + erf(x / ROOT_TWO), 1),
        (lambda x: 1 + erf(np.sqrt(0.5) * x), 1),
        (lambda x: 1 - erf(x / ROOT_TWO), -1),
        (lambda x: erfc(x / -ROOT_TWO), 1),
        (lambda x: 1 + erf(x * 0.7071), 0.7071 * ROOT_TWO),  # Not the same constant.
        (lambda x: 1 + erf(x * ROOT_TWO), 2),
    ],
)
def test_the_normal_cdf_typed_with_erf(formula, scale, path_name):
    x = sample(FLOAT32)
    expected = Curve(Definition(lambda x: 2 * normal_cdf(scale * x), units=True), {}, FLOAT32).expect(x)[0]
    with use_path(path_name):
        expected.check(nonlin.activation(formula)(x), slack=4 / expected.bound)


@pytest.mark.parametrize("path_name", COMPILED)
@pytest.mark.parametrize("formula", [lambda x: abs(x) ** 1.7, lambda x: x**7, lambda x: np.log(abs(x))])
def test_unusual_neighbours_do_not_change_a_power_or_a_logarithm(formula, path_name):
    f, x = nonlin.activation(formula), ordinary(FLOAT32)
    mixed = np.stack([x, np.resize([*UNUSUAL, 0, 1e-42], x.size).astype(FLOAT32)], axis=1).ravel()
    with use_path(path_name):
        assert_same_bits(f(mixed)[::2], f(x))


def test_prelu_is_the_same_with_a_weight_for_each_column(path):
    values = np.array([0, -0.0, 0.25, -3, np.inf, -np.inf, np.nan] * 3, FLOAT32)
    x = np.repeat(values[:, None], len(values), axis=1)
    one_at_a_time = np.stack([nonlin.prelu(values, weight=float(weight)) for weight in values], axis=1)
    np.testing.assert_array_equal(nonlin.prelu(x, weight=values), one_at_a_time)
