"""hardmax, sparsemax and entmax15, which search along a row."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nonlin

DTYPES = (np.float32, np.float64, ml_dtypes.bfloat16)
seeded = settings(max_examples=60, deadline=None, derandomize=True)


@seeded
@given(
    st.integers(1, 150), st.integers(1, 20), st.integers(0, 1), st.sampled_from(DTYPES), st.integers(0, 99)
)
def test_hardmax_marks_the_first_of_tied_entries(rows, columns, axis, dtype, seed):
    x = np.random.default_rng(seed).integers(0, 25, (rows, columns) if seed % 2 else (columns, rows))
    expected = np.zeros(x.shape, dtype)
    np.put_along_axis(expected, x.argmax(axis, keepdims=True), 1, axis)
    np.testing.assert_array_equal(nonlin.hardmax(x.astype(dtype), axis), expected)


def test_hardmax_tells_neighbours_apart_past_the_last_whole_float32():
    x = np.zeros(2**24 + 3, np.float16)
    x[-2:] = 1
    assert np.flatnonzero(nonlin.hardmax(x)).tolist() == [x.size - 2]


@seeded
@given(st.integers(1, 400), st.sampled_from([0.01, 0.3, 5]), st.integers(0, 1), st.integers(0, 99))
def test_sparsemax_is_the_projection_onto_the_simplex(length, spread, axis, seed):
    # Rows that settle after different numbers of steps share a block.
    x = np.random.default_rng(seed).normal(0, spread, (9, length)) ** np.arange(1, 10)[:, None]
    y = nonlin.sparsemax(np.ascontiguousarray(x.T), 0).T if axis == 0 else nonlin.sparsemax(x)
    centred = x - x.max(1, keepdims=True)
    level = -y.max(1, keepdims=True)
    np.testing.assert_allclose(y.sum(1), 1, atol=1e-12)
    np.testing.assert_allclose(y, np.maximum(centred - level, 0), atol=1e-14)


@seeded
@given(st.integers(1, 3000), st.floats(-8, 3), st.floats(0, 2.5), st.integers(0, 2**32))
def test_entmax15_meets_the_conditions_that_define_it(length, log_spread, lead, seed):
    """One entry leads a crowd, which is where the search for the level takes longest."""
    x = np.random.default_rng(seed).normal(size=length) * 10**log_spread + lead * (np.arange(length) == 0)
    y = nonlin.entmax15(x)
    level = (x / 2 - np.sqrt(y))[y.argmax()]
    assert y.sum() == pytest.approx(1, abs=1e-12)
    np.testing.assert_allclose(np.sqrt(y), np.maximum(x / 2 - level, 0), atol=1e-12)
