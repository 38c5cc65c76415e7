import sys

import numpy as np
from PIL import Image

from examples import fit_image
from nonlin import Network


def test_both_ways_give_the_same_gradients():
    rng = np.random.default_rng(0)
    network = Network(fit_image.initial_layers(rng))
    data = [rng.uniform(-1, 1, (500, width)).astype(np.float32) for width in (2, 3)]
    pairs = zip(
        fit_image.gradients_by_nonlin(network, *data),
        fit_image.gradients_by_numpy(network, *data),
        strict=True,
    )
    for ours, plain in pairs:
        np.testing.assert_allclose(ours, plain, atol=1e-4 * np.abs(plain).max())


def test_it_learns_a_picture(tmp_path, monkeypatch):
    stripes = np.zeros((20, 30, 3), np.uint8)
    stripes[:, :10, 0], stripes[5:, :, 2] = 200, 120
    Image.fromarray(stripes).save(given := tmp_path / "given.png")
    monkeypatch.setattr(sys, "argv", ["", str(given), "--output", str(tmp_path / "out.png"), "--steps", "60"])
    fit_image.main()
    assert np.abs(np.asarray(Image.open(tmp_path / "out.png"), int) - stripes).mean() < 3
