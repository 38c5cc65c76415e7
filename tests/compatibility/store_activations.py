"""Writes Activations as release 0eb433e pickled them and described them to Keras, with their answers.

Run it with that release, as `python -m tests.compatibility.store_activations FOLDER`.
Files that are stored already must never be written again.
"""

import json
import pickle
import sys
from pathlib import Path

import numpy as np

import nonlin
from tests.compatibility.formulas import tanh_exp
from tests.compatibility.store import X


@nonlin.activation
def polynomial(x, a=(0.0, 1.0), form="plain"):
    y = sum(coefficient * x**power for power, coefficient in enumerate(a))
    return y if form == "plain" else np.tanh(y)


@nonlin.activation
def centred(x, scale=1.0):
    return scale * (x - np.mean(x, axis=-1, keepdims=True))


def activations():
    longer = polynomial.with_params(a=(0.5, 1.0, 0.25), form="bounded")
    return {
        "vector": longer.learning("a"),
        "rowwise": centred.with_params(scale=2.0, axis=0),
        "built_in": nonlin.rational.learning(),
        "users_with_surrogate": longer.with_surrogate(nonlin.swish.with_params(beta=2.0)),
        "surrogate": nonlin.step.with_surrogate(tanh_exp.with_params(negate=True)).learning("threshold"),
        "pooling": nonlin.maxout.with_params(pieces=4),
    }


def answers_of(f):
    return np.concatenate([y := f(X), f.backward(np.cos(y), X)], axis=1)


if __name__ == "__main__":
    folder, stored = Path(sys.argv[1]), activations()
    (folder / "activations.pickle").write_bytes(pickle.dumps(stored))
    (folder / "configs.json").write_text(
        json.dumps({name: f.get_config() for name, f in stored.items()}) + "\n"
    )
    np.savez(folder / "answers.npz", **{name: answers_of(f) for name, f in stored.items()})
