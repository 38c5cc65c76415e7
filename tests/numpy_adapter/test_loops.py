"""Each kind of loop, on lengths around its blocks and vectors, in place and not."""

import ml_dtypes
import numpy as np
import pytest

import nonlin
from tests.support.catalogue import names_of

DTYPES = (np.float32, np.float64, ml_dtypes.bfloat16)
LENGTHS = (3, 8, 9, 15, 16, 20, 31, 32, 33, 49, 64, 71, 99, 100, 131)


def draws(shape, dtype=np.float32):
    return np.random.default_rng(0).normal(0, 3, shape).astype(dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_slices_of_rows_match_a_copy_and_spare_their_neighbours(path, dtype):
    for length in LENGTHS:
        wide, beta = draws((300, length + 5), dtype), np.linspace(0.5, 2, 300)[:, None]
        wide[::7, ::5] = -200  # These leave the quick path.
        before, part = wide.copy(), wide[:, 2:-3]
        for function, name in (nonlin.swish, "beta"), (nonlin.prelu, "weight"):
            expected = function(part.copy(), **{name: np.broadcast_to(beta, part.shape).copy()})
            np.testing.assert_array_equal(function(part, **{name: beta}), expected)
            before[:, 2:-3] = expected
            function(part, **{name: beta}, out=part)
            np.testing.assert_array_equal(wide, before)


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "hardmax", "sparsemax"])
@pytest.mark.parametrize("axis", [0, 1])
def test_rows_in_place_match_those_that_are_not(path, name, axis):
    function = nonlin.get(name)
    for length in LENGTHS:
        x = draws((length, 21) if axis == 0 else (21, length))
        expected = function(x, axis)
        np.testing.assert_array_equal(function(x, axis, out=x), expected)


@pytest.mark.parametrize(
    ("rows", "length", "axis"), [(300, 5, 1), (300, 77, 1), (4, 9001, 1), (300, 77, 0), (4, 77, 0)]
)
def test_a_softmax_has_the_same_bits_whatever_rows_are_beside_it(path, rows, length, axis):
    """One extreme row sends its whole block through the full form, which must still find its input."""
    rng, usual = np.random.default_rng(2), draws((rows, length))
    mask, chosen = rng.random(usual.shape) < 0.8, np.arange(rows) % 97 == 2

    def results(x):
        x, grad, where = (np.moveaxis(array, 1, axis).copy() for array in (x, usual, mask))
        found = [nonlin.softmax(x, axis, where=where), nonlin.softmax.backward(grad, x, axis)]
        return np.moveaxis([*found, nonlin.softmax(x, axis), nonlin.softmax(x, axis, out=x)], 1 + axis, 2)

    spike = np.arange(length) == length - 2
    for extreme in usual + 200, usual - 200, *(np.where(spike, v, usual) for v in (95, np.inf, np.nan)):
        expected = np.where(chosen[:, None], results(extreme), results(usual))
        found = results(np.where(chosen[:, None], extreme, usual))
        np.testing.assert_array_equal(found, expected)
        np.testing.assert_array_equal(found[2], found[3])


def test_threads_that_meet_extreme_rows_do_not_disturb_each_other_s_softmax(path):
    """They share a forecast of which form will be needed, and may change it at any moment."""
    x, before = draws((4000, 250)), nonlin.get_num_threads()
    x[::101] += 200
    expected = [nonlin.softmax(row) for row in x]
    nonlin.set_num_threads(2)
    try:
        for _ in range(10):
            assert np.array_equal(nonlin.softmax(x, out=np.zeros_like(x)), expected)
    finally:
        nonlin.set_num_threads(before)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_softmax_gives_exactly_one_to_a_lone_entry_and_a_half_to_twins(path, dtype):
    x = 10 * draws((2000, 1), dtype)
    np.testing.assert_array_equal(nonlin.softmax(x), 1)
    np.testing.assert_array_equal(nonlin.softmax(np.tile(x, 20), where=np.arange(20) < 2)[:, :2], 0.5)


@pytest.mark.parametrize("columns", [2, 4, 8])
@pytest.mark.parametrize("dtype", DTYPES)
def test_labels_find_their_entries_down_a_narrow_matrix(path, columns, dtype):
    x, labels = draws((3, 203, columns), dtype), np.random.default_rng(3).integers(203, size=(3, columns))
    exact = x.astype(float)
    expected = np.log(np.exp(exact).sum(1)) - np.take_along_axis(exact, labels[:, None], 1)[:, 0]
    found = nonlin.cross_entropy(x, labels, axis=1).astype(float)
    np.testing.assert_allclose(found, expected, rtol=16 * float(ml_dtypes.finfo(dtype).eps))


@pytest.mark.parametrize(
    "dtype", ["i1", "u2", "i4", "u4", "i8", "u8", "?", "f2", ml_dtypes.bfloat16, "f4", ">f4"]
)
def test_a_large_operand_of_another_dtype_acts_as_if_converted(path, dtype):
    bits = np.random.default_rng(1).integers(-(2**62), 2**62, 20_003)
    other = (bits if np.dtype(dtype).kind in "iu" else draws(bits.size).round(1)).astype(dtype)
    x = draws(bits.size, np.float64)
    np.testing.assert_array_equal(nonlin.relu.backward(other, x), nonlin.relu.backward(other.astype("f8"), x))
    for weight in other[::-1], x:
        expected = nonlin.prelu(x.astype("f4"), weight=weight.astype("f4"))
        np.testing.assert_array_equal(nonlin.prelu(x.astype("f4"), weight=weight), expected)


def test_a_repeated_call_sums_its_own_gradients(path):
    """The second call with the same layouts follows a recipe."""
    for scale in (1.0, 2.0, 3.0):
        x, weight = scale * draws((4, 6, 5)), np.full((6, 1), scale / 8)
        by_x, by_weight = nonlin.prelu.backward(scale, x, weight=weight, wrt=("x", "weight"))
        np.testing.assert_allclose(by_x, scale * np.where(x > 0, 1, weight))
        np.testing.assert_allclose(by_weight[:, 0], scale * np.minimum(x, 0).sum((0, 2)), rtol=1e-6)
        expected = np.where(x > 0, x, weight * x)
        np.testing.assert_allclose(nonlin.prelu(x, weight=weight, out=x), expected, rtol=1e-6)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("rows", [5, 20_000])
def test_a_repeated_call_with_one_number_for_every_row(dtype, rows):
    for grad in (1.0, 2.0, 3.0):
        np.testing.assert_array_equal(nonlin.logsumexp.backward(grad, np.zeros((rows, 2), dtype)), grad / 2)


def test_a_gradient_for_a_number_is_a_scalar_wherever_it_stands():
    x = draws(5)
    for _ in range(2):
        results = nonlin.swish.gated_backward(x, x, x, beta=2.0, wrt=("gate", "beta", "up"))
        assert [type(result) for result in results] == [np.ndarray, np.float32, np.ndarray]


@pytest.mark.one_in(2)
@pytest.mark.parametrize("name", sorted({*names_of("rowwise"), "cross_entropy"} - {"gumbel_softmax"}))
def test_a_row_that_is_one_number_broadcast(name):
    """Its reductions are worked out before any loop runs."""
    function, labels = getattr(nonlin, name), (0,) * (name == "cross_entropy")
    for length in 1, 3, 100:
        x = np.broadcast_to(np.arange(-50.0, 50, 5)[:, None], (20, length))
        y = function(x.copy(), *labels)
        np.testing.assert_allclose(function(x, *labels), y, rtol=1e-13)
        for grad in draws(y.shape, float), np.broadcast_to(2.0, y.shape):
            expected = function.backward(grad.copy(), x.copy(), *labels)
            np.testing.assert_allclose(function.backward(grad, x, *labels), expected, atol=1e-13)
