"""Small seeded problems, one for each kind of target."""

import numpy as np

KINDS = ("binary", "multiclass", "multilabel", "regression", "multioutput", "poisson")


def problem(kind, rows=130, dtype=np.float64, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 7))
    signal = X @ rng.normal(size=(7, 4)) / 2 + rng.normal(size=(rows, 4)) / 4
    y = {
        "binary": np.where(signal[:, 0] > 0, "yes", "no"),
        "multiclass": 10 * signal.argmax(axis=1) - 5,
        "multilabel": (signal > 0).astype(int),
        "regression": signal[:, 0],
        "multioutput": signal,
        "poisson": rng.poisson(np.exp(signal[:, 0] / 2)),
    }[kind]
    return X.astype(dtype), y


def estimator(module, kind, **settings):
    """The estimator for this kind of target, from nonlin.sklearn or sklearn.neural_network."""
    settings = {"hidden_layer_sizes": (11, 5), "random_state": 3, "max_iter": 10} | settings
    if kind in KINDS[:3]:
        return module.MLPClassifier(**settings)
    return module.MLPRegressor(loss="poisson" if kind == "poisson" else "squared_error", **settings)
