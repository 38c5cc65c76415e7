"""Trains plain deep networks with and without shaping, and prints the rows of the tables in docs/depth.md.

python -m benchmarks.depth digits
python -m benchmarks.depth phoneme.csv --steps 1500
python -m benchmarks.depth digits --convolutions --depth 30 --width 16
"""

import argparse
import itertools
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import Tensor, nn

import nonlin
import nonlin.torch

BATCH, RATE = 64, 0.001


def split(source: str, seed: int) -> list[Tensor]:
    """Training and test rows, then their labels. A table has only numbers, and its labels come last."""
    if source == "digits":
        x, y = load_digits(return_X_y=True)
    else:
        table = np.loadtxt(source, delimiter=",")
        x, y = table[:, :-1], table[:, -1]
    train, test, *labels = train_test_split(x, y.astype(np.int64), stratify=y, random_state=seed)
    mean = train.mean(axis=0)
    scale = (train - mean).std(axis=None if source == "digits" else 0)  # Some pixels hardly vary.
    rows = [((part - mean) / scale).astype(np.float32) for part in (train, test)]
    return [torch.from_numpy(part) for part in (*rows, *labels)]


def network(f: Any, depth: int, inputs: int, classes: int, options: argparse.Namespace) -> nn.Module:
    width = options.width
    layers: list[nn.Module] = [nn.Unflatten(1, (1, 8, 8))] if options.convolutions else []
    for sizes in itertools.pairwise([1 if options.convolutions else inputs, *[width] * depth]):
        layers += [nn.Conv2d(*sizes, 3, padding=1) if options.convolutions else nn.Linear(*sizes)]
        layers += [nonlin.torch.Module(f)]
    features = width * inputs if options.convolutions else width
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(features, classes))


def with_he_weights(model: nn.Module) -> nn.Module:
    for layer in model.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
            nn.init.zeros_(layer.bias)  # type: ignore[arg-type]
    return model


def trial(f: Any, depth: int, initialise: Any, seed: int, options: argparse.Namespace) -> tuple[float, float]:
    """The accuracy and the cross-entropy on the test rows, after the last step."""
    x, x_test, y, y_test = split(options.data, seed)
    torch.manual_seed(seed)
    model = initialise(network(f, depth, x.shape[1], int(y.max()) + 1, options))
    optimiser = torch.optim.Adam(model.parameters(), options.rate, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, float(options.constant), options.steps)
    for rows in torch.randint(len(x), (options.steps, BATCH), generator=torch.Generator().manual_seed(seed)):
        optimiser.zero_grad()
        F.cross_entropy(model(x[rows]), y[rows]).backward()  # type: ignore[no-untyped-call]
        optimiser.step()
        schedule.step()
    with torch.no_grad():
        logits = model(x_test)
    return (logits.argmax(1) == y_test).float().mean().item(), F.cross_entropy(logits, y_test).item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", help="digits, or a CSV file of numbers with no header and the class last")
    parser.add_argument("--activations", default="sigmoid,softplus,tanh,silu,gelu,mish,relu")
    parser.add_argument("--convolutions", action="store_true", help="3 by 3, on digits as pictures")
    parser.add_argument("--constant", action="store_true", help="keep the rate, which otherwise falls to 0")
    for name, default in {"depth": 50, "width": 64, "steps": 400, "seeds": 5, "rate": RATE}.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    options = parser.parse_args()
    if options.convolutions and options.data != "digits":
        parser.error("--convolutions needs digits")
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # Vanishing gradients would otherwise take many times longer.
    print("| Activation | 3 layers, He's weights | Deep, He's weights | Deep, shaped and orthogonal |")
    print("| --- | --- | --- | --- |")
    for name in options.activations.split(","):
        f, depth, cells = nonlin.get(name), options.depth, [name]
        for setting in (
            (f, 3, with_he_weights),
            (f, depth, with_he_weights),
            (f.for_depth(depth), depth, nonlin.torch.init_orthogonal),
        ):
            scores, losses = np.array([trial(*setting, seed, options) for seed in range(options.seeds)]).T
            cells.append(f"{scores.mean():.3f} ({scores.min():.3f}), {losses.mean():.2f}")
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
