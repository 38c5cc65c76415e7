"""An element's result depends on nothing but the element."""

import ml_dtypes
import numpy as np
import pytest

import nonlin
from tests.support.catalogue import callable_activation, names_of
from tests.support.paths import PATHS, use_path

DTYPES = (np.float32, np.float64, np.float16, ml_dtypes.bfloat16)
COMPILED = [path for path in PATHS if path != "portable"]
UNUSUAL = [np.inf, -np.inf, 1e4, -1e4, 90.0, -90.0, 720.0, -720.0, 50.0, -14.0]


def ordinary(dtype):
    rng = np.random.default_rng(0)
    spread = rng.normal(size=1500) * 10.0 ** rng.uniform(-8, 0.5, 1500)
    return np.concatenate([rng.normal(size=1500) * 3, spread, np.arange(-12, 12, 0.25), [-0.0]]).astype(dtype)


def assert_same_bits(a, b):
    kind = f"u{a.itemsize}"
    np.testing.assert_array_equal(np.ascontiguousarray(a).view(kind), np.ascontiguousarray(b).view(kind))


@pytest.mark.one_in(2)
@pytest.mark.parametrize(
    ("name", "dtype", "path_name"),
    [
        pytest.param(name, dtype, path, marks=[] if (n + p) % 4 == d else [pytest.mark.slow])
        for n, name in enumerate(names_of("elementwise"))
        for d, dtype in enumerate(DTYPES)
        for p, path in enumerate(COMPILED)
    ],
)
def test_unusual_neighbours_change_nothing(name, dtype, path_name):
    """They send a whole block through the guarded graph, which must agree with the quick one."""
    activation, x = callable_activation(name), ordinary(dtype)
    mixed = np.stack([x, np.resize(UNUSUAL, x.size).astype(dtype)], axis=1).ravel()
    with use_path(path_name):
        for method in (activation, activation.derivative):
            assert_same_bits(method(mixed)[::2], method(x))


def test_unusual_neighbours_change_nothing_in_a_kernel_that_also_sums(path):
    x = ordinary(np.float32)
    mixed = x.copy()
    mixed[::100] = 1e30  # Its powers overflow, so rational scales it first.
    others, wrt = mixed == x, ("x", "numerator")
    (usual, _), (found, sums) = (nonlin.rational.backward(others * x, a, wrt=wrt) for a in (x, mixed))
    assert_same_bits(found[others], usual[others])
    _, without = nonlin.rational.backward(x[others], x[others], wrt=wrt)
    np.testing.assert_allclose(sums, without, rtol=1e-4)


@pytest.mark.parametrize("length", [4, 7, 8, 15, 16, 17, 31, 32, 33, 48, 100])
def test_short_rows_of_bfloat16_in_place(path, length):
    x = np.resize(ordinary(ml_dtypes.bfloat16), (40, length))
    weight = np.linspace(0.1, 2, length).astype(x.dtype)
    expected = np.where(x > 0, x, (x.astype(np.float32) * weight.astype(np.float32)).astype(x.dtype))
    assert_same_bits(nonlin.prelu(x, weight=weight, out=x), expected)


@pytest.mark.parametrize("dtype", DTYPES)
def test_position_size_strides_and_alignment_change_nothing(path, dtype):
    x = ordinary(dtype)
    expected = nonlin.mish(x)
    for start in range(0, 70, 3):
        for size in (1, 7, 33, 1025):
            assert_same_bits(nonlin.mish(x[start : start + size]), expected[start : start + size])
    assert_same_bits(nonlin.mish(x[::-1]), expected[::-1])
    assert_same_bits(nonlin.mish(np.repeat(x, 3)[::3]), expected)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), dtype, offset=1)
    assert_same_bits(nonlin.mish(unaligned), expected)


def test_bfloat16_is_float32_rounded_once_to_even(path):
    every = np.arange(65536, dtype=np.uint16).view(ml_dtypes.bfloat16)
    x = every[np.isfinite(every.astype(np.float32))]
    for slope in (1.5, 0.3):  # The first makes many ties.
        with np.errstate(over="ignore", under="ignore"):
            expected = nonlin.leaky_relu(x.astype(np.float32), negative_slope=slope).astype(x.dtype)
        assert_same_bits(nonlin.leaky_relu(x, negative_slope=slope), expected)


def test_a_parameters_nan_survives_rounding_to_bfloat16(path):
    nan = np.array(0x7FFFFFFF, np.uint32).view(np.float32)
    x = np.full(100, -1, ml_dtypes.bfloat16)
    assert np.isnan(nonlin.leaky_relu(x, negative_slope=nan).astype(np.float32)).all()
