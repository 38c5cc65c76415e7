"""What users stored with release 0.1.0 loads, and gives the answers that it gave then."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import nonlin
from tests.compatibility.store import LABELS, X, learned_model, training_step
from tests.support.apart import apart

FOLDER = Path(__file__).with_name("format1")
ANSWERS = dict(np.load(FOLDER / "answers.npz"))


def check(result, name):
    np.testing.assert_allclose(result, ANSWERS[name], rtol=2e-5, atol=2e-6, err_msg=name)


def unpickled(name):
    return pickle.loads((FOLDER / f"{name}.pickle").read_bytes())


def test_activations():
    stored = unpickled("activations")
    for activations in (stored, pickle.loads(pickle.dumps(stored))):
        for name, f in activations.items():
            check(y := f(X), f"{name} value")
            check(f.backward(np.cos(y), X), f"{name} backward")
        check(-activations["bool"](X, negate=False), "bool value")


def test_estimators_predict_and_go_on_training():
    for name, model in unpickled("estimators").items():
        predict = getattr(model, "predict_proba", model.predict)
        check(predict(X), f"{name} prediction")
        if name != "lbfgs":
            model.partial_fit(X, LABELS if name == "adam" else np.sin(X[:, 0]))
            check(predict(X), f"{name} prediction after another pass")


@pytest.mark.parametrize("name", ["accelerated", "replaced", "module", "traced"])
def test_pytorch_models(name):
    import torch

    model = torch.load(FOLDER / f"{name}.pt", weights_only=False)
    check(model(torch.tensor(X)).detach(), f"{name} output")


def test_a_pytorch_checkpoint_resumes_training():
    import torch

    checkpoint, model = torch.load(FOLDER / "checkpoint.pt"), learned_model()
    optimiser = torch.optim.Adam(model.parameters())
    model.load_state_dict(checkpoint["model"])
    optimiser.load_state_dict(checkpoint["optimiser"])
    training_step(model, optimiser)
    check(model(torch.tensor(X)).detach(), "module output after another step")


@apart("jax")
def test_a_keras_model():
    import keras

    import nonlin.keras  # noqa: F401

    check(keras.saving.load_model(FOLDER / "model.keras")(X), "keras output")


def test_a_comparison_keeps_its_keys():
    result, content = unpickled("comparison")
    assert result.to_dict().items() >= {k: v for k, v in content.items() if k != "results"}.items()
    assert result.verdict in " ".join(repr(result).split())

    stored = json.loads((FOLDER / "comparison.json").read_text(encoding="utf-8"))
    data = np.tile(X, (3, 1)), np.tile(LABELS, 3)
    today = json.loads(nonlin.compare(*data, ["relu", "mish"], steps=20, cv=2, n_jobs=1).to_json())
    assert today["format"] == stored["format"]
    assert today.keys() >= stored.keys()
    for new, old in ((today["results"][0], stored["results"][0]), (today["baseline"], stored["baseline"])):
        assert {key: type(new[key]) for key in old} == {key: type(value) for key, value in old.items()}


def test_a_network():
    answers, network = np.load(FOLDER / "network_answers.npz"), unpickled("network")
    y, pullback = network.vjp(X)
    np.testing.assert_allclose(y, answers["network"], rtol=2e-5)
    np.testing.assert_allclose(pullback(y)[1][0][2]["beta"], answers["gradient for beta"], rtol=1e-4)


def test_a_model_whose_blocks_and_held_functions_were_accelerated():
    import torch

    loaded = torch.load(FOLDER / "accelerated_blocks.pt", weights_only=False)
    for model in loaded, pickle.loads(pickle.dumps(loaded)):
        wanted = np.load(FOLDER / "network_answers.npz")["accelerated"]
        np.testing.assert_allclose(model(torch.tensor(X)).detach(), wanted, rtol=2e-5, atol=2e-6)
        assert model[1].function is torch.nn.functional.silu
        assert {row.kind for row in nonlin.torch.report(model).rows if row.changed} >= {
            "Sequential",
            "Linear",
        }
