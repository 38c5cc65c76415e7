"""Images, and PyTorch networks."""

import io
import re
import tracemalloc

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from sklearn.dummy import DummyClassifier
from torch import nn

import nonlin
from nonlin.comparison import execution
from tests.comparison.samples import checkerboard, numbers, quick

DIGITS = load_digits()
IMAGES, LABELS = (DIGITS.images[:400, None] / 16).astype(np.float32), DIGITS.target[:400]
X, Y = checkerboard()
ONE_RATE = {"learning_rate_init": [0.01]}


def small(make):
    return nn.Sequential(nn.Linear(2, 8), make(), nn.Dropout(0.1), nn.Linear(8, 1))


def inputs_seen(images, **options):
    seen = []

    class Recording(DummyClassifier):
        def fit(self, x, y):
            seen.append(x)
            return super().fit(x, y)

    quick(images, LABELS[: len(images)], "relu", model=lambda f: Recording(), **options)
    return seen[0]


def test_a_pixel_that_is_nearly_always_blank_is_not_blown_up():
    seen = inputs_seen(IMAGES)
    assert seen.shape[1:] == (1, 8, 8) and len(np.unique(seen)) == 17 and seen.max() < 2


@pytest.mark.parametrize("axis", [1, -1])
def test_each_channel_is_standardised(axis):
    images = np.random.default_rng(0).normal(
        [[[5.0]], [[-300]], [[0]]], [[[1e-2]], [[40]], [[0]]], (100, 3, 4, 5)
    )
    images[0, 0, 0, 0] = np.nan
    seen = np.moveaxis(inputs_seen(np.moveaxis(images, 1, axis), channel_axis=axis), axis, 1)
    assert seen.mean(axis=(0, 2, 3)) == pytest.approx([0, 0, 0], abs=1e-4)
    assert seen.std(axis=(0, 2, 3)) == pytest.approx([1, 1, 0], abs=1e-3)


@pytest.mark.parametrize(
    ("images", "advice"), [(IMAGES[:, 0], "channel_axis=None"), (IMAGES[:, 0, ..., None], "=-1")]
)
def test_a_doubtful_channel_axis_is_pointed_out(images, advice):
    assert advice in quick(images, LABELS, "relu").notes[-1]


def test_the_cnn_learns_digits_and_hands_over_a_module():
    test = IMAGES[300:], LABELS[300:]
    options = {"steps": 60, "hidden_layer_sizes": (8, 8), "param_grid": ONE_RATE}
    result = quick(IMAGES[:300], LABELS[:300], ["swish:learn=beta"], network="cnn", test=test, **options)
    found = result.results[0]
    assert found.score > 0.8 and found.curve[-1] < found.curve[0] and found.dead == 0
    assert len(found.learned["beta"]) == 2 and all(0.01 < abs(beta - 1) < 1 for beta in found.learned["beta"])
    assert "from images of 1 \N{MULTIPLICATION SIGN} 8 \N{MULTIPLICATION SIGN} 8" in repr(result)

    torch.save(result.fit_best(), file := io.BytesIO())
    model = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert isinstance(model, nn.Module) and model.score(*test) > 0.8
    called = model(torch.from_numpy(test[0])).softmax(1).detach()
    np.testing.assert_allclose(called, model.predict_proba(test[0]), atol=1e-5)
    with pytest.raises(TypeError, match=r"torch\.save"):
        model.save("model.nonlin")


def test_the_example(tmp_path, capsys):
    from examples.compare_cnn import main

    result = main(
        tmp_path / "report.html", steps=10, seeds=2, param_grid=ONE_RATE, references=False, n_jobs=1
    )
    assert len(result.results) == 3 and "of the test set" in capsys.readouterr().out
    assert result.verdict in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_each_channel_can_learn_its_own_parameter():
    def network(make):
        return nn.Sequential(nn.Linear(2, 3), make(channels=3), nn.Linear(3, 2))

    result = quick(X, Y, ["prelu", "leaky_relu"], network=network, param_grid=ONE_RATE)
    learned = {one.activation: one.learned for one in result.results}
    assert learned["leaky_relu"] == {} and len(set(np.ravel(learned["prelu"]["weight"]))) == 3


def test_the_cnn_gives_the_same_numbers_for_any_layout_of_the_channels():
    def run(images, axis):
        return numbers(
            quick(images, LABELS, "relu", network="cnn", channel_axis=axis, cv=2, param_grid=ONE_RATE)
        )

    first = run(IMAGES, 1)[0]["curve"]
    assert run(IMAGES[:, 0], None)[0]["curve"] == pytest.approx(first, rel=1e-4)
    assert run(torch.tensor(IMAGES).movedim(1, -1), -1)[0]["curve"] == pytest.approx(first, rel=1e-4)


def test_a_users_network_gets_the_same_weights_and_noise_for_each_activation(tmp_path):
    state, twin = torch.get_rng_state(), nonlin.activation(lambda x: np.maximum(x, 0), name="twin")
    result = quick(X, Y, ["relu", twin], network=small, cache=tmp_path)
    assert result.results[0].curve == result.results[1].curve
    assert torch.equal(torch.get_rng_state(), state)
    assert numbers(quick(X, Y, ["relu", twin], network=small, cache=tmp_path)) == numbers(result)
    quick(X, Y, "relu", network=lambda make: nn.Sequential(make(), nn.Linear(2, 2)), cache=tmp_path)
    assert len(list(tmp_path.iterdir())) == 9


def test_a_regression_network_answers_on_the_targets_scale():
    y = 1e3 + 50 * X[:, 0]
    model = quick(
        X, y, "tanh", network=small, steps=150, cv=2, param_grid={"learning_rate_init": [0.03]}
    ).fit_best()
    assert model.score(X, y) > 0.9
    np.testing.assert_allclose(model(torch.tensor(X)).detach(), model.predict(X), rtol=1e-5)


def test_dead_units_are_counted_by_channel():
    def half_dead(make):
        convolution = nn.Conv2d(1, 4, 3).requires_grad_(False)
        convolution.bias.copy_(torch.tensor([-99, 99, -99, 99]))
        return nn.Sequential(convolution, make(), nn.Flatten(), nn.LazyLinear(10))

    result = quick(IMAGES, LABELS, "relu", network=half_dead, cv=2, param_grid=ONE_RATE).results[0]
    assert (result.dead, result.saturated) == (0.5, 0)


def test_a_network_that_diverges_is_reported():
    wild = nonlin.activation(lambda x: np.exp(np.exp(90 * abs(x))), name="wild")
    assert quick(X, Y, [wild], network=small, param_grid=ONE_RATE).results[0].failed_folds == 3


def test_images_are_never_copied_whole(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(20_000, 3, 32, 32), dtype=np.uint8)
    y = np.arange(len(images)) % 2
    options = {"test": (images[:500], y[:500]), "param_grid": ONE_RATE, "cache": tmp_path}
    quick(images[:50], y[:50], "relu", **options)  # Compiling takes memory too.
    tracemalloc.start()
    try:
        quick(images, y, "relu", **options)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < images.nbytes


def test_workers_share_one_mapped_copy_of_the_images(monkeypatch, tmp_path):
    def model(activation):
        return DummyClassifier(strategy="stratified")

    def checked(experiment, trial, run=execution.run_trial):
        assert isinstance(experiment.data.features.parts[0], np.memmap)
        return run(experiment, trial)

    expected = numbers(quick(IMAGES, LABELS, model=model))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(execution, "run_trial", checked)
    assert numbers(quick(IMAGES, LABELS, model=model, n_jobs=2)) == expected
    assert not list(tmp_path.glob("nonlin-*"))


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (X, {"network": "cnn"}, "needs images"),
        (X, {"network": "resnet"}, 'must be "cnn" or a function'),
        (X, {"network": nn.Linear(2, 2)}, "builds a new torch.nn.Module"),
        (X, {"network": lambda make: nn.Linear(2, 2)}, "never runs the activation"),
        (X, {"network": lambda make: nn.Sequential(make(), nn.Linear(2, 5))}, "each of the 2 classes"),
        (X, {"network": lambda make: None}, "must return a torch.nn.Module"),
        (X, {"network": small, "device": "abacus"}, "cannot train on the device"),
        (X, {"network": small, "param_grid": {"alpha": [1]}}, "not alpha"),
        (IMAGES[:120], {"channel_axis": 0}, "channel_axis must be"),
        (IMAGES[:120], {"test": (IMAGES[:120, :, 1:], Y)}, "images of shape (1, 8, 8)"),
        (np.where(IMAGES[:120] > 0.9, np.inf, 0), {}, "X[0] has a value that is infinite"),
        (np.broadcast_to(0, (120, 3, 3000, 3000)), {}, "over the limit"),
    ],
)
def test_a_bad_request_is_named(x, options, message):
    with pytest.raises((ValueError, TypeError), match=re.escape(message)):
        quick(x, Y, **options)
