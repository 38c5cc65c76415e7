"""Train a small NumPy network on handwritten digits, once with each activation.

A hidden layer is y = f(Wx + b) and the output is a softmax. nonlin supplies f and, through
`f.backward`, its step of backpropagation; the rest is ordinary NumPy.
"""

import timeit
from itertools import pairwise

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import nonlin

ACTIVATIONS = {
    "mish": nonlin.mish,
    "swish": nonlin.swish.with_params(beta=1.5),
    "silu": nonlin.silu,
    "sigmoid": nonlin.sigmoid,
    "tanh": nonlin.tanh,
    "softplus": nonlin.softplus,
    "relu": nonlin.relu,
    "leaky_relu": nonlin.leaky_relu,
    # A step's own slope is zero, so it learns through a sigmoid's.
    "step": nonlin.step.with_surrogate(nonlin.sigmoid),
    "identity": nonlin.identity,
}
LAYER_SIZES = (64, 128, 10)  # 8 x 8 pixels in, ten digits out.
EPOCHS = 60
BATCH_SIZE = 32
LEARNING_RATE = 0.2


class Network:
    def __init__(self, activation, rng):
        self.functions = [activation] * (len(LAYER_SIZES) - 2) + [nonlin.softmax]
        self.weights, self.biases = [], []
        gain = 1.0  # The pixels have passed through no activation.
        for inputs, outputs in pairwise(LAYER_SIZES):
            self.weights.append(rng.normal(0, gain / np.sqrt(inputs), (inputs, outputs)).astype(np.float32))
            self.biases.append(np.zeros(outputs, np.float32))
            gain = activation.gain()  # Undoes the activation's scaling, which is enough for a few layers.

    def forward(self, x):
        """Class probabilities for each row of x. Keeps what `learn` needs."""
        self.saved = []
        for f, W, b in zip(self.functions, self.weights, self.biases, strict=True):
            z = x @ W + b
            self.saved.append((x, z))
            x = f(z)
        return x

    def learn(self, x, labels):
        """One step of gradient descent on the cross-entropy, -mean(log p[label])."""
        p = self.forward(x)
        correct = np.arange(len(x)), labels
        grad = np.zeros_like(p)
        grad[correct] = -1 / (len(x) * (p[correct] + 1e-12))

        layers = zip(self.functions, self.weights, self.biases, self.saved, strict=True)
        for f, W, b, (layer_input, z) in reversed(list(layers)):
            grad_z = f.backward(grad, z)  # The chain rule through f, in one pass.
            grad = grad_z @ W.T
            W -= LEARNING_RATE * layer_input.T @ grad_z
            b -= LEARNING_RATE * grad_z.sum(axis=0)


def train(activation, x, labels):
    rng = np.random.default_rng(0)
    network = Network(activation, rng)
    for _ in range(EPOCHS):
        for batch in np.array_split(rng.permutation(len(x)), len(x) // BATCH_SIZE):
            network.learn(x[batch], labels[batch])
    return network


def numpy_mish(x):
    return x * np.tanh(np.log(1 + np.exp(x)))


def compare_mish_speed(size=30_000):
    nonlin.set_num_threads(1)  # NumPy's formula has one thread too.
    x = np.random.default_rng(0).normal(0, 3, size).astype(np.float32)
    np.testing.assert_allclose(nonlin.mish(x), numpy_mish(x), rtol=1e-5, atol=1e-5)
    ours = min(timeit.repeat(lambda: nonlin.mish(x), number=10, repeat=50)) / 10
    plain = min(timeit.repeat(lambda: numpy_mish(x), number=10, repeat=50)) / 10
    print(f"Mish on {size:,} float32 values, one thread: {plain / ours:.1f}x the speed of the NumPy formula")
    print(f"  ({1e9 * ours / size:.2f} against {1e9 * plain / size:.2f} ns per element)")


def main():
    pixels, labels = load_digits(return_X_y=True)
    x = (pixels / 16 - 0.5).astype(np.float32)
    x_train, x_test, y_train, y_test = train_test_split(x, labels, stratify=labels, random_state=0)

    print(f"Accuracy on {len(x_test)} held-out digits, after training on {len(x_train):,}:")
    for name, activation in ACTIVATIONS.items():
        predicted = train(activation, x_train, y_train).forward(x_test).argmax(axis=1)
        print(f"  {name:<12}{np.mean(predicted == y_test):.1%}", flush=True)
    print(f"Code path: {nonlin.backend()}")
    compare_mish_speed()


if __name__ == "__main__":
    main()
