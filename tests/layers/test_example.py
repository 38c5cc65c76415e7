import sys
from functools import partial

import numpy as np
from PIL import Image

import nonlin
from examples import burgers, fit_image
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


def test_the_exact_solution_of_burgers_equation_solves_it():
    t, x, h = np.array([0.2, 0.5, 0.9]), np.array([-0.5, 0.01, 0.3]), 1e-5
    u, later, earlier, right, left = (
        burgers.exact(t + a, x + b) for a, b in ((0, 0), (h, 0), (-h, 0), (0, h), (0, -h))
    )
    viscous = burgers.VISCOSITY * (right - 2 * u + left) / h**2
    np.testing.assert_allclose(
        (later - earlier + u * (right - left)) / (2 * h), viscous, rtol=1e-4, atol=1e-6
    )
    np.testing.assert_allclose(burgers.exact(0 * t, x), -np.sin(np.pi * x))


def test_the_loss_for_burgers_equation_is_the_same_both_ways():
    model, points = burgers.make_model("tanh"), burgers.draw_points()[:50]
    ours = nonlin.torch.network(model).derivatives((), (0,), (1,), (1, 1))
    losses = [
        burgers.loss_at(points, terms)() for terms in (ours, partial(burgers.by_nested_autograd, model))
    ]
    np.testing.assert_allclose(*(loss.item() for loss in losses))
