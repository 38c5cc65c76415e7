"""Row-wise functions: values and `backward`, on any length, axis and mask."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pytest

import nonlin
from tests.oracle.formats import FLOAT64, cast, largest
from tests.oracle.rowwise import CAN_JUDGE_FLOAT64, ROWWISE

from .matrix import matrix, registered
from .trials import factors

NAMES = registered("rowwise", ROWWISE)
LENGTHS = (1, 2, 3, 7, 8, 9, 15, 16, 17, 31, 33, 64, 65, 100, 1000)
VOCABULARY = 250_000


def _logits(length, rng):
    """One row of each shape that has broken a softmax somewhere."""
    noise = rng.normal(size=(12, length))
    spike = np.arange(length) == rng.integers(length)
    spread = [scale * row for scale, row in zip((0.01, 1, 3, 10, 100), noise, strict=False)]
    offset = [noise[5] + 1000, noise[6] - 1000, 0 * noise[7] + 0.3]
    dominant = [noise[8] + 8 * spike, noise[9] + 20 * spike, noise[10] + 60 * spike]
    return np.array([*spread, *offset, *dominant, np.sort(3 * noise[11])])


def _at_the_edges(length, rng):
    """Rows with a long tail, whose maxima are on either side of where softmax starts to subtract them."""
    tails = -abs(rng.normal(size=(6, length))) * 40
    return tails - tails.max(-1, keepdims=True) + np.array([[-12], [-4.1], [-3.9], [39.9], [40.1], [87]])


def _by_length(rng, dtype):
    return [(_logits(length, rng), None, -1) for length in LENGTHS] + [(_at_the_edges(500, rng), None, -1)]


def _long(rng, dtype):
    x = _logits(VOCABULARY, rng)[[2, 7, 9]]
    # Down the first axis the sum cannot lean on vector lanes to keep its error small.
    return [(x, None, -1), (x[:2], None, 0)]


def _by_axis(rng, dtype):
    blocks = [np.stack([_logits(length, rng) for _ in range(3)]) for length in (1, 5, 100)]
    found = [(x, None, axis) for x in blocks for axis in (0, 1, -2, 2)] + [(blocks[2][0, 2], None, 0)]
    # Matrices of a few columns, whose rows share each vector.
    return found + [(_logits(77, rng)[rows], None, 0) for rows in (slice(1, 3), slice(4), slice(4, 12))]


def _masked(rng, dtype):
    found = []
    for length in (1, 3, 17, 100):
        x = _logits(length, rng)
        mask = rng.random(x.shape) < 0.6
        mask[0], mask[1] = False, True
        hidden = np.where(mask, x, rng.choice([np.nan, np.inf, -np.inf, 6e4], x.shape))
        found += [(hidden, mask, -1), (hidden, mask, 0), (x, mask[2], -1)]
    return found


def _special(rng, dtype):
    inf, top = np.inf, largest(dtype)
    rows = [[-inf, 1, 2], [-inf, -inf, -inf], [-inf, -inf, 3], [inf, 1, -2], [inf, 0, inf], [inf, -inf, 0]]
    rows += [
        [inf, inf, inf],
        [top, top, 0],
        [top, -top, 0],
        [-top, -top, -top],
        [np.nan, 1, 2],
        [1, 2, np.nan],
    ]
    short = np.array(rows)
    return [(x, None, axis) for x in (short, np.tile(short, 11)) for axis in (-1, 0)]


def _many_short(rng, dtype):
    """So many rows get a kernel for their one length. Their count leaves a last vector that is not full."""
    special, _, _ = _special(rng, dtype)[0]
    three = np.concatenate([special, *(_logits(3, rng) for _ in range(22))])[:-1]
    ten = np.concatenate([_logits(10, rng) for _ in range(23)])[:-1]
    return [(three, None, -1), (three, rng.random(three.shape) < 0.7, 0), (ten, None, -1)]


def _moderate(rng, dtype):
    """No row of a block is extreme, so kernels keep to their quick forms. Some rows have tied maxima."""
    noise = rng.normal(size=(4, 40, 300)) * [[[0.01]], [[1]], [[3]], [[20]]]
    noise[:, ::4, 7] = noise[:, ::4].max(-1)
    noise[:, 1::4, 11] += 25
    x = noise - noise.max(-1, keepdims=True) + rng.uniform(-3.9, 39.9, (4, 40, 1))
    return [(x.reshape(-1, 300), None, axis) for axis in (-1, 0)]


SCENES = {
    "lengths": _by_length,
    "long": _long,
    "axes": _by_axis,
    "masks": _masked,
    "special": _special,
    "short": _many_short,
    "moderate": _moderate,
}


@dataclass(frozen=True)
class RowTrial:
    """Arguments for a call, and what is expected once its axis is moved last."""

    x: np.ndarray
    grad: np.ndarray
    options: dict
    expected: tuple


@lru_cache(maxsize=20)
def row_trials(name, dtype, scene):
    definition = ROWWISE[name]
    found = []
    for logits, mask, axis in SCENES[scene](np.random.default_rng(4), dtype):
        x = cast(definition.sign * logits, dtype)
        grad = factors((*x.shape[:-1], 1) if definition.reduces else x.shape, dtype, seed=5, binades=2)
        expected = definition.expect(x, grad, True if mask is None else mask)

        def place(array, axis=axis):
            return np.ascontiguousarray(np.moveaxis(array, -1, axis))

        options = {"axis": axis} if mask is None else {"axis": axis, "where": place(mask)}
        grad = grad[..., 0] if definition.reduces else place(grad)
        found.append(RowTrial(place(x), grad, options, expected))
    return found


def _check(name, dtype, subject, scene, backward):
    if dtype == FLOAT64 and not CAN_JUDGE_FLOAT64:
        pytest.skip("long double is float64 here")
    function = nonlin.get(name)
    for trial in row_trials(name, dtype, scene):
        axis = trial.options["axis"]
        if backward:
            result = np.moveaxis(
                subject.call(function.backward, trial.grad, trial.x, **trial.options), axis, -1
            )
        else:
            result = subject.call(function, trial.x, **trial.options)
            result = result[..., None] if ROWWISE[name].reduces else np.moveaxis(result, axis, -1)
        subject.check(trial.expected[backward], result, f"{name} of {trial.x.shape} along {axis}")


@pytest.mark.one_in(2)
@pytest.mark.parametrize("scene", ["lengths", "special"])
@matrix(NAMES)
def test_rows(name, dtype, subject, scene):
    _check(name, dtype, subject, scene, backward=False)


@pytest.mark.parametrize("scene", ["lengths", "special"])
@matrix(NAMES, rotate=True)
def test_gradients_of_rows(name, dtype, subject, scene):
    _check(name, dtype, subject, scene, backward=True)


@pytest.mark.one_in(3)
@pytest.mark.parametrize("scene", ["long", "axes", "masks", "short", "moderate"])
@pytest.mark.parametrize("backward", [False, True], ids=["value", "backward"])
@matrix(NAMES, rotate=True)
def test_layouts(name, dtype, subject, scene, backward):
    _check(name, dtype, subject, scene, backward)


@matrix(NAMES, rotate=True)
def test_gradients_whose_sum_overflows(name, dtype, subject):
    definition, rng = ROWWISE[name], np.random.default_rng(6)
    x = cast(rng.normal(size=(2, 300)) / 100, dtype)
    grad = cast(rng.uniform(0.1, 0.2, (2, 1) if definition.reduces else x.shape) * largest(dtype), dtype)
    if dtype == FLOAT64 and not CAN_JUDGE_FLOAT64:
        pytest.skip("long double is float64 here")
    result = subject.call(nonlin.get(name).backward, grad[:, 0] if definition.reduces else grad, x)
    subject.check(definition.expect(x, grad, True)[1], result, name)


@matrix([name for name in NAMES if not ROWWISE[name].reduces], rotate=True)
def test_an_empty_axis_gives_an_empty_result(name, dtype, subject):
    x = np.empty((3, 0), dtype)
    for result in subject.call(nonlin.get(name), x), subject.call(nonlin.get(name).backward, x, x):
        assert (result.shape, result.dtype) == (x.shape, dtype)
