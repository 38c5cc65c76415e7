"""Fit a picture with a sine network (SIREN): a function from a pixel's position to its colour.

    python examples/fit_image.py [picture] [--output learned.png]

Without a picture, it fits the photograph that comes with Matplotlib.
"""

import argparse
import itertools
import time
from pathlib import Path

import matplotlib.cbook
import numpy as np
from PIL import Image, ImageOps

import nonlin

WIDTHS, W0, BATCH, SIDE = (2, 64, 64, 64, 64, 3), 30, 4096, 256


def initial_layers(rng):
    """The paper's scheme: wide frequencies in the first layer, and unit variance after it."""
    layers = []
    for inputs, outputs in itertools.pairwise(WIDTHS):
        bound = np.sqrt(6 / inputs) / W0 if layers else 1 / inputs
        weight, bias = (
            rng.uniform(-bound, bound, s).astype(np.float32) for s in ((outputs, inputs), outputs)
        )
        layers.append((weight, bias, nonlin.sine.with_params(w0=W0) if outputs != WIDTHS[-1] else None))
    return layers


def gradients_by_nonlin(network, positions, colours):
    """Of the mean squared error, for each weight and bias."""
    predicted, pullback = network.vjp(positions, input_gradient=False)
    _, by_layer = pullback((predicted - colours) * (2 / colours.size))
    return [gradient for d_weight, d_bias, _ in by_layer for gradient in (d_weight, d_bias)]


def gradients_by_numpy(network, positions, colours):
    """The same, written out."""
    *hidden, last = network.layers
    values, angles = [positions], []
    for weight, bias, _ in hidden:
        angles.append(W0 * (values[-1] @ weight.T + bias))
        values.append(np.sin(angles[-1]))
    delta, gradients = (values[-1] @ last.weight.T + last.bias - colours) * (2 / colours.size), []
    for weight, _, _ in reversed(network.layers):
        gradients[:0] = delta.T @ values.pop(), delta.sum(axis=0)
        if angles:
            delta = (delta @ weight) * (W0 * np.cos(angles.pop()))
    return gradients


def train(gradients_of, positions, colours, steps):
    """Adam, with a rate that falls to zero. Returns the network, and the median time for a step."""
    rng = np.random.default_rng(0)
    network = nonlin.Network(initial_layers(rng))
    arrays = [array for weight, bias, _ in network.layers for array in (weight, bias)]
    means, squares, seconds = *([np.zeros_like(a) for a in arrays] for _ in range(2)), []
    for step in range(1, steps + 1):
        started, rows = time.perf_counter(), rng.integers(len(positions), size=BATCH)
        gradients = gradients_of(network, positions.take(rows, axis=0), colours.take(rows, axis=0))
        rate = 2e-3 * (1 - step / steps) * (1 - 0.999**step) ** 0.5 / (1 - 0.9**step)
        for array, gradient, mean, square in zip(arrays, gradients, means, squares, strict=True):
            mean += 0.1 * (gradient - mean)
            square += 0.001 * (gradient * gradient - square)
            array -= rate * mean / (np.sqrt(square) + 1e-8)  # In place, so the network sees it.
        seconds.append(time.perf_counter() - started)
    return network, np.median(seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "picture", nargs="?", default=matplotlib.cbook.get_sample_data("grace_hopper.jpg", False)
    )
    parser.add_argument("--output", type=Path, default=Path("build/learned.png"))
    parser.add_argument("--steps", type=int, default=2000)
    options = parser.parse_args()

    picture = ImageOps.exif_transpose(Image.open(options.picture)).convert("RGB")
    picture.thumbnail((SIDE, SIDE))
    colours = np.asarray(picture, np.float32).reshape(-1, 3) / 127.5 - 1
    axes = [np.linspace(-1, 1, size, dtype=np.float32) for size in picture.size]
    positions = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)

    network, ours = train(gradients_by_nonlin, positions, colours, options.steps)
    _, plain = train(gradients_by_numpy, positions, colours, min(options.steps, 100))
    learned = network(positions).clip(-1, 1)
    options.output.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.rint((learned + 1) * 127.5).astype(np.uint8).reshape(picture.height, picture.width, 3)
    Image.fromarray(pixels).save(options.output)
    decibels = 10 * np.log10(4 / np.mean((learned - colours) ** 2))
    print(f"Saved {options.output}. Its peak signal-to-noise ratio is {decibels:.1f} dB.")
    print(f"A step of {BATCH:,} pixels takes {ours * 1e3:.1f} ms, and {plain * 1e3:.1f} ms in plain NumPy.")


if __name__ == "__main__":
    main()
