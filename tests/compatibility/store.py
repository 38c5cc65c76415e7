"""Writes the files that users could store, and the answers that they gave, into a folder.

Run it with the release that introduces a format, as `python -m tests.compatibility.store FOLDER`.
Files that are stored already must never be written again.
"""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np

import nonlin
from tests.compatibility.formulas import medley, tanh_exp

X = np.linspace(-3.9, 4.1, 48, dtype=np.float32).reshape(12, 4)
LABELS = np.arange(12) % 3


def store_activations(folder, answers):
    shaped = nonlin.activation(lambda x, form="soft": np.tanh(x) if form == "soft" else np.sign(x))
    activations = {
        "users": medley,
        "bool": tanh_exp.with_params(scale=0.5, negate=True),
        "string": shaped.with_params(form="hard"),
        "surrogate": nonlin.step.with_surrogate(tanh_exp).with_params(threshold=0.25),
        "users_with_surrogate": medley.with_surrogate(nonlin.sigmoid),
        "built_in": nonlin.swish.with_params(beta=np.float32([0.5, 1, 1.5, 2])),
        "subgradient": nonlin.relu.with_params(subgradient=0.5),
        "ops": nonlin.ops.erf,
        "rowwise": nonlin.softmax.with_params(axis=0),
        "gated": nonlin.geglu.with_params(approximate="tanh"),
    }
    (folder / "activations.pickle").write_bytes(pickle.dumps(activations))
    for name, f in activations.items():
        answers[f"{name} value"] = y = f(X)
        answers[f"{name} backward"] = f.backward(np.cos(y), X)


def store_estimators(folder, answers):
    from nonlin.sklearn import MLPClassifier, MLPRegressor

    settings = {"hidden_layer_sizes": (6, 5), "max_iter": 20, "batch_size": 6, "random_state": 0}
    estimators = {
        "adam": MLPClassifier(activation=["mish", tanh_exp], **settings).fit(X, LABELS),
        "sgd": MLPRegressor(activation="leaky_relu:negative_slope=0.2", solver="sgd", **settings),
        "lbfgs": MLPRegressor(activation=medley, solver="lbfgs", **settings),
    }
    for name in ("sgd", "lbfgs"):
        estimators[name].fit(X.astype(float), np.sin(X[:, 0]))
    (folder / "estimators.pickle").write_bytes(pickle.dumps(estimators))
    for name, model in estimators.items():
        predict = getattr(model, "predict_proba", model.predict)
        answers[f"{name} prediction"] = predict(X)
        if name != "lbfgs":
            model.partial_fit(X, LABELS if name == "adam" else np.sin(X[:, 0]))
            answers[f"{name} prediction after another pass"] = predict(X)


def learned_model():
    from torch import nn

    per_channel = nonlin.torch.Module(tanh_exp, learn=["scale"], scale=np.float32([0.5, 1, 1.5, 2]))
    fixed_array = nonlin.torch.Module("prelu", weight=np.float32([0.1, 0.2, 0.3, 0.4]))
    scalar = nonlin.torch.Module("swish", learn="beta")
    return nn.Sequential(nn.Linear(4, 4), per_channel, fixed_array, scalar, nonlin.torch.Snake(2.0))


def traced_model():
    import torch

    layers = [torch.nn.Linear(4, 4), nonlin.torch.Swish(2.0), nonlin.torch.SwiGLU(), nonlin.torch.LogSumExp()]
    return torch.fx.symbolic_trace(torch.nn.Sequential(*layers))


def training_step(model, optimiser):
    import torch

    optimiser.zero_grad()
    model(torch.tensor(X)).square().mean().backward()
    optimiser.step()


def store_torch(folder, answers):
    import torch
    from torch import nn
    from transformers.activations import NewGELUActivation

    torch.manual_seed(0)
    encoder = nn.TransformerEncoderLayer(4, 2, 8, dropout=0.0, activation="gelu")
    layers = [nn.Linear(4, 4), nn.Mish(), nn.PReLU(4), nn.GELU("tanh"), NewGELUActivation(), encoder]
    models = {
        "accelerated": nonlin.torch.accelerate(nn.Sequential(*layers, nn.ELU(0.5), nn.Softmax(1))),
        "replaced": nonlin.torch.replace(nn.Sequential(nn.Linear(4, 4), nn.ReLU()), "relu", medley),
        "module": learned_model(),
        "traced": traced_model(),
    }
    optimiser = torch.optim.Adam(models["module"].parameters(), 0.1)
    training_step(models["module"], optimiser)
    for name, model in models.items():
        torch.save(model, folder / f"{name}.pt")
        answers[f"{name} output"] = model(torch.tensor(X)).detach().numpy()
    checkpoint = {"model": models["module"].state_dict(), "optimiser": optimiser.state_dict()}
    torch.save(checkpoint, folder / "checkpoint.pt")
    training_step(models["module"], optimiser)
    answers["module output after another step"] = models["module"](torch.tensor(X)).detach().numpy()


def store_keras(folder, answers):
    os.environ["KERAS_BACKEND"] = "jax"
    import keras

    keras.utils.set_random_seed(0)
    inputs = keras.Input((4,))
    x = keras.layers.Dense(6, activation=tanh_exp.with_params(scale=0.5, negate=True))(inputs)
    x = keras.layers.Dense(6, activation=nonlin.step.with_surrogate(tanh_exp))(x) + medley(x)
    x = nonlin.keras.Layer(nonlin.swish, learn=["beta"])(nonlin.swiglu(x))
    x = nonlin.mish.derivative(x) + nonlin.softmax.backward(x, x) + nonlin.silu.gated(x, x)
    model = keras.Model(inputs, keras.layers.Dense(3, activation=nonlin.softmax)(nonlin.log_softmax(x, 1)))
    model.save(folder / "model.keras")
    answers["keras output"] = np.asarray(model(X))


def store_comparison(folder):
    options = ["--activations", "relu,mish", "--steps", "20", "--folds", "3", "--hidden", "8", "--jobs", "1"]
    command = [sys.executable, "-m", "nonlin", "compare", "digits", *options, "--json"]
    (folder / "comparison.json").write_bytes(subprocess.run(command, check=True, capture_output=True).stdout)
    result = nonlin.compare(
        np.tile(X, (3, 1)), np.tile(LABELS, 3), ["relu", tanh_exp], steps=20, cv=2, n_jobs=1
    )
    (folder / "comparison.pickle").write_bytes(pickle.dumps((result, result.to_dict())))


if __name__ == "__main__":
    destination, given = Path(sys.argv[1]), {}
    for store in (store_activations, store_estimators, store_torch, store_keras):
        store(destination, given)
    store_comparison(destination)
    np.savez(destination / "answers.npz", **given)
