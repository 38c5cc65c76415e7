"""The scikit-learn estimators against scikit-learn's own and an eager PyTorch loop."""

import itertools
import warnings
from dataclasses import replace
from functools import partial

import numpy as np
import scipy.sparse

import nonlin

from ..contest import Entry, interleave
from ..markdown import grid, table
from ..results import NONLIN, Result, Timing

TITLE = "Multilayer perceptron"
SKLEARN, TORCH = "scikit-learn", "PyTorch"
CLASSES, BATCH, MOST_ROUNDS = 10, 200, 3
# Rows, features, hidden layers, and the epochs in one fit, which dilute its one-off checks.
SHAPES = ((20_000, 20, (100,), 5), (20_000, 64, (128, 128), 3), (10_000, 784, (256, 256), 2))
# The method, rows, features, hidden layers and classes.
PREDICTIONS = (
    ("predict_proba", 1, 20, (64, 64), 3),
    ("predict", 1, 20, (100,), CLASSES),
    ("predict", 1_000_000, 20, (100,), CLASSES),
)
# Rows, features, the share of them that are not zero, and settings other than the defaults.
VARIANTS = {
    "tanh": (3000, 64, 1, {"activation": "tanh"}),
    "logistic": (3000, 64, 1, {"activation": "logistic"}),
    "4 features, (4,)": (5000, 4, 1, {"hidden_layer_sizes": (4,)}),
    "512 features, (1024, 1024)": (600, 512, 1, {"hidden_layer_sizes": (1024, 1024)}),
    "batches of 1": (200, 64, 1, {"batch_size": 1}),
    "batches of 16": (1000, 64, 1, {"batch_size": 16}),
    "batches of 4,000": (4000, 64, 1, {"batch_size": 4000}),
    "sgd": (3000, 64, 1, {"solver": "sgd"}),
    "lbfgs": (3000, 64, 1, {"solver": "lbfgs", "max_iter": 5}),
    "sparse, 1% of 5,000 features": (2000, 5000, 0.01, {}),
}


def run(options):
    from sklearn import neural_network

    if not (options.selects("relu") or options.selects("mish")):
        return
    libraries = {NONLIN: nonlin.sklearn, SKLEARN: neural_network}
    few_rounds = replace(options, rounds=min(options.rounds, MOST_ROUNDS))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # Fits stop early, and small ones clip their batches.
        for dtype in [dtype for dtype in ("float32", "float64") if dtype in (options.dtypes or [dtype])]:
            for label in VARIANTS:
                yield from variant(libraries, label, dtype, few_rounds)
            if dtype == "float32" or options.dtypes:
                for shape in SHAPES:
                    yield from training(libraries, *shape, dtype, few_rounds)
                for method, rows, *network in PREDICTIONS:
                    yield prediction(
                        libraries, method, rows, *network, dtype, options if rows == 1 else few_rounds
                    )


def samples(rows, features, dtype, classes=CLASSES):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, features), dtype)
    return X, (X @ rng.standard_normal((features, classes), dtype)).argmax(axis=1)


def train_in_torch(X, y, hidden, activation, epochs):
    import torch

    X, y = torch.from_numpy(X), torch.from_numpy(y)
    unit, layers = {"relu": torch.nn.ReLU, "mish": torch.nn.Mish}[activation], []
    for widths in itertools.pairwise((X.shape[1], *hidden, CLASSES)):
        layers += [torch.nn.Linear(*widths, dtype=X.dtype), unit()]
    model = torch.nn.Sequential(*layers[:-1])
    optimiser = torch.optim.Adam(model.parameters(), weight_decay=1e-4 / BATCH, fused=True)
    for _ in range(epochs):
        for rows in torch.randperm(len(X)).split(BATCH):
            optimiser.zero_grad()
            with torch.enable_grad():
                torch.nn.functional.cross_entropy(model(X[rows]), y[rows]).backward()
            optimiser.step()


def training(libraries, rows, features, hidden, epochs, dtype, options):
    """Both activations take turns in one contest, so that their times can be compared too."""
    X, y = samples(rows, features, dtype)
    models = {
        (name, activation): libraries[name].MLPClassifier(hidden, activation, max_iter=epochs, random_state=0)
        for name, activation in ((NONLIN, "relu"), (NONLIN, "mish"), (SKLEARN, "relu"))
    }
    entries = [Entry(key, partial(model.fit, X, y)) for key, model in models.items()]
    if "torch" in options.peers:
        entries += [
            Entry((TORCH, f), partial(train_in_torch, X, y, hidden, f, epochs)) for f in ("relu", "mish")
        ]
    seconds = interleave(entries, options)
    wrong = faults(models[NONLIN, "relu"].loss_curve_, models[SKLEARN, "relu"].loss_curve_)
    for activation in ("relu", "mish"):
        times = {name: milliseconds(s, epochs) for (name, f), s in seconds.items() if f == activation}
        label, checked = f"{rows:,} by {features}, {hidden}", activation == "relu"
        task = f"epoch, {activation}"
        yield Result("mlp", task, label, dtype, rows, "ms", times, wrong if checked else {}, checked)


def prediction(libraries, method, rows, features, hidden, classes, dtype, options):
    X, data = samples(rows, features, dtype)[0], samples(2000, features, dtype, classes)
    models = {
        name: library.MLPClassifier(hidden, max_iter=2, random_state=0).fit(*data)
        for name, library in libraries.items()
    }
    seconds = interleave(
        [Entry(name, partial(getattr(model, method), X)) for name, model in models.items()], options
    )
    wrong = faults(*(model.predict_proba(X[:5000]) for model in models.values()))
    times = {name: milliseconds(s) for name, s in seconds.items()}
    return Result(
        "mlp", f"{method}, relu", f"{rows:,} by {features}, {hidden}", dtype, rows, "ms", times, wrong
    )


def variant(libraries, label, dtype, options):
    rows, features, density, settings = VARIANTS[label]
    X, y = samples(rows, features, dtype)
    if density < 1:
        X = scipy.sparse.random_array(X.shape, density=density, format="csr", dtype=dtype, rng=0)
    settings = {"max_iter": 2, "random_state": 0} | settings
    models = {name: library.MLPClassifier(**settings) for name, library in libraries.items()}
    calls = {"fit": (X, y), "predict": (X,), "partial_fit": (X[:32], y[:32])}
    for method in ("fit", "predict") if label == "lbfgs" else calls:
        entries = [Entry(name, partial(getattr(m, method), *calls[method])) for name, m in models.items()]
        # Checked before the timing, which calls a quick partial_fit more often than a slow one.
        for entry in entries:
            entry.call()
        wrong = faults(*(model.loss_ for model in models.values()))
        times = {name: milliseconds(s) for name, s in interleave(entries, options).items()}
        yield Result("mlp", method, label, dtype, rows, "ms", times, wrong)


def milliseconds(seconds, repeats=1):
    return Timing.of([1e3 * sample / repeats for sample in seconds])


def faults(ours, theirs):
    """In float32, rounding flips a few ReLUs, and the two runs drift a little apart."""
    return {} if np.allclose(ours, theirs, rtol=0.02) else {NONLIN: "differs from scikit-learn's result"}


def section(results):
    names = (NONLIN, SKLEARN, TORCH)
    rows = [
        [
            result.group,
            result.label,
            *(f"{result.least(name):.3g}" if name in result.times else "" for name in names),
            f"{result.speedup:.1f}" if result.speedup else "",
        ]
        for result in results
        if result.label not in VARIANTS
    ]
    header = ["Task", "Rows by features, hidden layers", *names, "Speed-up on the fastest peer"]
    variants = [result for result in results if result.label in VARIANTS]
    parts = [
        f"Milliseconds for an epoch of `MLPClassifier.fit` ({CLASSES} classes, Adam, batches of {BATCH}, "
        "input checks included), for `predict`, and for `predict_proba` with 3 classes. "
        "PyTorch is an eager loop with its fused Adam.",
        table(header, rows),
        "Speed-ups on scikit-learn with other settings. Unless stated, there are 64 features and 100 hidden "
        "units. `partial_fit` takes 32 rows. In wide layers, both spend their time in matrix products.",
        grid(variants, "Setting", "label", "group"),
    ]
    return "\n\n".join(parts)
