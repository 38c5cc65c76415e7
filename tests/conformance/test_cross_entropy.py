"""Cross-entropy: losses and gradients, for classes and for probabilities."""

from functools import partial

import numpy as np
import pytest

import nonlin
from tests.oracle import cross_entropy
from tests.oracle.formats import FLOAT64, cast
from tests.oracle.rowwise import CAN_JUDGE_FLOAT64

from .matrix import matrix
from .test_rowwise import SCENES
from .trials import factors

KINDS = ["classes", "smoothed_classes", "probabilities", "smoothed_probabilities"]


def _labels(kind, x, mask, rng):
    """In most rows the likeliest class, whose loss and gradient can be tiny. One row is ignored."""
    if "probabilities" in kind:
        return cast(rng.dirichlet([0.3] * x.shape[-1], x.shape[:-1]) * (rng.random(x.shape) < 0.8), x.dtype)
    mask = np.broadcast_to(mask, x.shape)
    scores = np.where(rng.random((*x.shape[:-1], 1)) < 0.7, cast(x, FLOAT64), rng.random(x.shape))
    labels = np.where(mask.any(-1), np.where(mask, scores, -np.inf).argmax(-1), -100)
    labels.flat[3:4] = -100
    return labels


def _check(kind, dtype, subject, scene):
    if dtype == FLOAT64 and not CAN_JUDGE_FLOAT64:
        pytest.skip("long double is float64 here")
    rng, smoothing = np.random.default_rng(8), 0.125 * kind.startswith("smoothed")
    trials = SCENES[scene](rng, dtype)
    for logits, mask, axis in trials[:: 1 if subject.one_in == 1 else 3]:
        x = cast(logits, dtype)
        labels = _labels(kind, x, True if mask is None else mask, rng)
        grad = np.asarray(factors(x.shape[:-1], dtype, seed=5, binades=2))
        loss, gradient = cross_entropy.expect(x, labels, grad, smoothing, True if mask is None else mask)

        def place(array, axis=axis):
            return np.ascontiguousarray(np.moveaxis(array, -1, axis))

        options = {"axis": axis, "label_smoothing": smoothing} | (
            {} if mask is None else {"where": place(mask)}
        )
        call = partial(subject.call, labels=place(labels) if labels.ndim == x.ndim else labels, **options)
        title = f"{kind} for {x.shape} along {axis}"
        subject.check(loss, call(nonlin.cross_entropy, place(x))[..., None], title)
        subject.check(
            gradient, np.moveaxis(call(nonlin.cross_entropy.backward, grad, place(x)), axis, -1), title
        )


@pytest.mark.one_in(2)
@matrix(KINDS, rotate=True)
def test_rows(name, dtype, subject):
    for scene in "lengths", "special":
        _check(name, dtype, subject, scene)


@pytest.mark.one_in(3)
@pytest.mark.parametrize("scene", ["long", "axes", "masks", "short", "moderate"])
@matrix(["classes", "smoothed_probabilities"], rotate=True)
def test_layouts(name, dtype, subject, scene):
    _check(name, dtype, subject, scene)
