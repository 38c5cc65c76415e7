"""Activations that release 0eb433e stored load whole, and can be stored again."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import nonlin
from tests.compatibility.store_activations import activations, answers_of

FOLDER = Path(__file__).with_name("activations")


@pytest.mark.parametrize("name", activations())
def test_a_pickle_and_a_config_give_the_answers_that_they_gave(name):
    today = activations()[name]
    unpickled = pickle.loads((FOLDER / "activations.pickle").read_bytes())[name]
    config = json.loads((FOLDER / "configs.json").read_text(encoding="utf-8"))[name]
    for f in unpickled, pickle.loads(pickle.dumps(unpickled)), nonlin.Activation.from_config(config):
        np.testing.assert_allclose(answers_of(f), np.load(FOLDER / "answers.npz")[name], rtol=2e-5, atol=2e-6)
        assert (f.name, f.kind, f.params, f.learned) == (today.name, today.kind, today.params, today.learned)
        assert json.loads(json.dumps(f.get_config())) == config
