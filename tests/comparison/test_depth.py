"""Deep networks in a comparison."""

import json

import numpy as np
import pytest
from sklearn.dummy import DummyClassifier
from torch import nn

import nonlin
from tests.comparison.samples import HEADER, QUICK, as_csv, checkerboard, command, quick, rows
from tests.support.docs import run_page

X, Y = checkerboard()


def test_the_command_trains_and_saves_a_deep_network(tmp_path):
    (table := tmp_path / "plants.csv").write_text(as_csv([HEADER, *rows()]), encoding="utf-8")
    deep = ["--activations", "tanh:depth=4", "--hidden", "5,4x3", "--init", "orthogonal", "--steps", "1"]
    run = command("compare", table, "--target", "kind", "--json", *QUICK, *deep, "--save", tmp_path / "m")
    assert json.loads(run.stdout)["recommended"] == "tanh:depth=4" and "6 learning rates" in run.stdout
    layers = nonlin.load(tmp_path / "m").network.layers
    assert [len(layer.weight) for layer in layers[:-1]] == [5, 4, 4, 4]
    assert layers[0].activation == nonlin.tanh.for_depth(4)
    np.testing.assert_allclose(layers[2].weight @ layers[2].weight.T, np.eye(4), atol=0.15)


def test_a_pytorch_network_is_drawn_again():
    built = []

    def network(make):
        built.append(nn.Sequential(nn.Linear(2, 8), make(), nn.LazyLinear(8), make(), nn.Linear(8, 1)))
        return built[-1]

    quick(X, Y, "tanh:depth=2", network=network, init="orthogonal", param_grid={"learning_rate_init": [1e-9]})
    weight = built[-1][2].weight.detach().numpy()
    np.testing.assert_allclose(weight @ weight.T, np.eye(8), atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"init": "he"}, "takes auto, glorot, gain, orthogonal, siren"),
        ({"init": "gain", "network": lambda make: make()}, "takes orthogonal"),
        ({"init": "gain", "param_grid": {"init": ["siren"]}}, "leave one out"),
        ({"init": "gain", "model": lambda f: DummyClassifier()}, "not a model's"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        quick(X, Y, **options)


def test_the_page_trains_50_layers_of_sigmoid():
    assert run_page("depth.md")["accuracy"] >= 0.96
