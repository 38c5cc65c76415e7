"""Passes over the training samples in batches, updating the weights after each."""

import numpy as np

from nonlin.adapters.numpy.arguments import Array
from nonlin.sklearn.activations import is_random
from nonlin.sklearn.batches import Batch
from nonlin.sklearn.data import Data
from nonlin.sklearn.optimisers import Optimiser
from nonlin.sklearn.trainee import Trainee

_EXPLOSION = 1e6  # A loss that ends this many times its start has diverged.


class Epochs:
    """`order` lists the training samples. Shuffling it in place changes the next epoch's batches."""

    def __init__(
        self, trainee: Trainee, data: Data, order: Array, size: int, optimiser: Optimiser, alpha: float
    ) -> None:
        self.trainee, self.order, self.alpha = trainee, order, alpha
        self.rng = np.random.default_rng() if any(map(is_random, trainee.activations)) else None
        batches = [order[start : start + size] for start in range(0, len(order), size)]
        passes = {size: Batch(trainee, data, size, self.rng) for size in set(map(len, batches))}
        self.batches = [(rows, passes[len(rows)]) for rows in batches]
        self.update = optimiser.attach(trainee, alpha)
        self.first_weights = trainee.weights.flat.copy()
        self.first_loss: float | None = None

    def seed_noise(self, random_state: np.random.RandomState, samples_seen: int) -> None:
        """Each call to partial_fit starts from the same seed, so `samples_seen` makes its draws differ."""
        if self.rng is not None:
            seeded = np.random.default_rng([random_state.randint(2**31 - 1), samples_seen])
            self.rng.bit_generator.state = seeded.bit_generator.state

    def run(self, learn: bool = True) -> float:
        """Train for one epoch, and return its mean loss."""
        total, update, penalty, alpha = 0.0, self.update, self.trainee.penalty, self.alpha
        for rows, batch in self.batches:
            loss, weight = batch(rows)
            if not weight:  # Samples that all weigh nothing have nothing to teach.
                continue
            loss = (loss + penalty(alpha)) / weight
            total += loss * batch.size
            if self.first_loss is None:
                self.first_loss = loss
            if learn:
                update(weight)
        return total / len(self.order)

    def exploded(self, last_loss: float) -> bool:
        """Whether the loss has grown hugely. It can stay finite, as when a blow-up kills every ReLU."""
        if last_loss < _EXPLOSION * max(self.first_loss or 0, 1):
            return False
        # The first batch may have lacked an outlier, so judge both sets of weights on all samples.
        weights = self.trainee.weights.flat
        last_weights, now = weights.copy(), self.run(learn=False)
        weights[...] = self.first_weights
        before = self.run(learn=False)
        weights[...] = last_weights
        return not now < _EXPLOSION * max(before, 1)
