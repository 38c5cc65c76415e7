"""Does `diagnose` flag the networks that fail to train? Each is diagnosed, and then trained on `digits`.

python -m benchmarks.diagnosis --results runs.jsonl
"""

import argparse
import itertools
import json
from collections import Counter
from pathlib import Path

import torch
from sklearn.datasets import load_digits
from torch import nn

import nonlin

ACTIVATIONS = ("relu", "sigmoid", "tanh", "gelu", "silu", "softplus")
WEIGHTS = ("default", "he", "gain", "he times 4", "shaped")
# The layout and the number of activations.
SHAPES = [("plain", n) for n in (2, 5, 10, 20, 50)] + [
    ("residual", 20),
    ("batch norm", 20),
    ("convolution", 10),
]
STEPS, BATCH, WIDTH, CHANNELS, TRAINING_ROWS = 400, 64, 64, 8, 1_400
FAILS_BELOW, LEARNS_FROM = 0.5, 0.9
_TWINS = {name.lower(): getattr(nn, name) for name in nn.modules.activation.__all__}


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


def build(activation, weights, layout, depth):
    def f():
        return (
            nonlin.torch.Module(f"{activation}:depth={depth}")
            if weights == "shaped"
            else _TWINS[activation]()
        )

    if layout == "convolution":
        blocks = [[nn.Conv2d(CHANNELS if i else 1, CHANNELS, 3, padding=1), f()] for i in range(depth)]
        blocks = [[nn.Unflatten(1, (1, 8, 8))], *blocks, [nn.Flatten()]]
    elif layout == "residual":
        blocks = [[Residual(nn.Linear(WIDTH, WIDTH), f(), nn.Linear(WIDTH, WIDTH))] for _ in range(depth)]
    else:
        norms = layout == "batch norm"
        blocks = [[nn.Linear(WIDTH, WIDTH), *[nn.BatchNorm1d(WIDTH)] * norms, f()] for _ in range(depth)]
    head = nn.Linear(64 * CHANNELS if layout == "convolution" else WIDTH, 10)
    model = nn.Sequential(*itertools.chain(*blocks), head)
    if weights == "shaped":
        return nonlin.torch.init_orthogonal(model)
    gains = {"he": 2**0.5, "gain": nonlin.get(activation).gain(), "he times 4": 4 * 2**0.5}
    for layer in model.modules():
        if weights in gains and isinstance(layer, nn.Linear | nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="linear").data *= gains[weights]
            nn.init.zeros_(layer.bias)
    return model


def digits():
    x, y = map(torch.tensor, load_digits(return_X_y=True))
    order = torch.randperm(len(x), generator=torch.Generator().manual_seed(0))
    return ((x - x.mean()) / x.std()).float()[order], y[order]


def accuracy_after_training(model, x, y):
    optimiser = torch.optim.Adam(model.parameters(), 0.001, fused=True)
    for rows in torch.randint(TRAINING_ROWS, (STEPS, BATCH)):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
        optimiser.step()
    return (model.eval()(x[TRAINING_ROWS:]).argmax(1) == y[TRAINING_ROWS:]).float().mean().item()


def trial(seed, activation, weights, layout, depth, x, y):
    """A flagged network is also built again, and trained after running the advice that was printed."""
    torch.manual_seed(seed)
    model = build(activation, weights, layout, depth)
    found, cured = nonlin.diagnose(model, x[:256]), None
    accuracy = accuracy_after_training(model, x, y)
    if found.problems:
        names = {"nonlin": nonlin, "model": build(activation, weights, layout, depth), "x": x}
        exec(found.advice, names)
        cured = accuracy_after_training(names["model"], names["x"], y)
    return {"problems": sorted(found.problems), "accuracy": accuracy, "cured": cured}


def outcome(accuracy):
    return "fails" if accuracy < FAILS_BELOW else "learns" if accuracy >= LEARNS_FROM else "between"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--activations", nargs="+", default=ACTIVATIONS, choices=ACTIVATIONS)
    parser.add_argument("--results", type=Path, required=True, help="runs in this file are not repeated")
    options, data = parser.parse_args(), digits()
    torch.set_flush_denormal(True)  # Vanishing gradients would make training several times slower.
    options.results.touch()
    runs = [json.loads(line) for line in options.results.read_text().splitlines()]
    for *case, shape in itertools.product(options.seeds, options.activations, WEIGHTS, SHAPES):
        if (case := [*case, *shape]) not in (run["case"] for run in runs):
            runs.append({"case": case, **trial(*case, *data)})
            with options.results.open("a") as file:
                print(json.dumps(runs[-1]), file=file)
    for title, accuracies in {
        "flagged": [run["accuracy"] for run in runs if run["problems"]],
        "not flagged": [run["accuracy"] for run in runs if not run["problems"]],
        "flagged, after the advice": [run["cured"] for run in runs if run["problems"]],
    }.items():
        print(f"{title}: {dict(Counter(map(outcome, accuracies)))}")


if __name__ == "__main__":
    main()
