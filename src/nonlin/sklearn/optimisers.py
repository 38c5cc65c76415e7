"""Adam and SGD. Each update is one graph over the flat buffers, with the L2 penalty folded in."""

import math
from collections.abc import Callable, Sequence
from typing import ClassVar

import numpy as np

from nonlin.adapters.numpy.arguments import Array
from nonlin.adapters.numpy.launch import aligned_empty
from nonlin.graph import primitives as p
from nonlin.graph.nodes import Node
from nonlin.sklearn.fusion import flushed, fuse, leaf
from nonlin.sklearn.parameters import Parameters
from nonlin.sklearn.trainee import Trainee

_WEIGHT, _SUMMED, _MEAN, _SQUARE = map(leaf, ("weight", "summed", "mean", "square"))
_RATE, _SHARE, _ALPHA, _MOMENTUM = map(leaf, ("rate", "share", "alpha", "momentum"))
_GAIN_1, _BETA_2, _GAIN_2, _EPSILON = map(leaf, ("gain_1", "beta_2", "gain_2", "epsilon"))

# A dead unit's gradient, and with it each moment, would otherwise decay into the subnormals and stay.
_GRADIENT = flushed((_SUMMED + _ALPHA * _WEIGHT) * _SHARE)


def _adam() -> dict[Node, Node]:
    mean = flushed(_MOMENTUM * _MEAN + _GAIN_1 * _GRADIENT)
    square = _BETA_2 * _SQUARE + _GAIN_2 * (_GRADIENT * _GRADIENT)
    square = p.where(square < p.limit("tiny"), 0, square)
    return {_WEIGHT: _WEIGHT - _RATE * mean / (p.sqrt(square) + _EPSILON), _MEAN: mean, _SQUARE: square}


def _sgd(nesterov: bool) -> dict[Node, Node]:
    velocity = flushed(_MOMENTUM * _MEAN - _RATE * _GRADIENT)
    change = _MOMENTUM * velocity - _RATE * _GRADIENT if nesterov else velocity
    return {_WEIGHT: _WEIGHT + change, _MEAN: velocity}


class Optimiser:
    """It holds only numbers and arrays, so it pickles. As in scikit-learn, its settings never change."""

    name: ClassVar[str]
    learned: Sequence[object] = ()  # Which of the activations' parameters the last of the moments belong to.

    def __init__(self, settings: Parameters) -> None:
        self.initial_rate = self.rate = float(settings.learning_rate_init)
        self.moments: list[Array] = []

    def rule(self) -> tuple[dict[Node, Node], dict[Node, float]]:
        """The new value of the weight and of each moment, and the constants in them."""
        raise NotImplementedError

    def next_rate(self) -> float:
        return self.rate

    def end_epoch(self, samples_seen: int) -> None:
        pass

    def slow_down(self) -> bool:
        """Progress has stalled: lower the rate, if that is the plan, and say whether to go on."""
        return False

    def attach(self, trainee: Trainee, alpha: float) -> Callable[[float], None]:
        """The update, given the batch's total weight. It works on a new copy of the moments."""
        graphs, constants = self.rule()
        weights, dtype = trainee.weights, trainee.dtype
        moments = [aligned_empty(weights.flat.shape, dtype) for _ in range(len(graphs) - 1)]
        learned = [
            (f.name, name, values.shape)
            for f, own in zip(trainee.activations, weights.learned, strict=True)
            for name, values in own.items()
        ]
        # If the activations were changed, only the coefficients and intercepts keep their moments.
        kept = weights.flat.size if learned == self.learned else weights.dense_size
        for i, moment in enumerate(moments):
            moment[:kept] = self.moments[i][:kept] if self.moments else 0
            moment[kept:] = 0
        self.moments, self.learned = moments, learned
        rate, share = np.zeros(1, dtype), np.zeros(1, dtype)
        numbers = {_RATE: rate, _SHARE: share} | {k: np.array([v], dtype) for k, v in constants.items()}

        steps, edge = [], weights.penalised.size
        for part, decay in ((slice(edge), alpha), (slice(edge, None), 0)):
            state = {node: array[part] for node, array in zip(graphs, [weights.flat, *moments], strict=True)}
            given = {_SUMMED: trainee.gradients.flat[part], _ALPHA: np.array([decay], dtype)}
            steps.append(fuse(state | given | numbers, [(graphs[node], state[node]) for node in graphs]))
        update_coefs, update_others = steps

        def update(batch_weight: float) -> None:
            rate[0], share[0] = self.next_rate(), 1 / batch_weight
            update_coefs()
            update_others()

        return update


class Adam(Optimiser):
    name = "adam"
    _GRAPHS = _adam()

    def __init__(self, settings: Parameters) -> None:
        super().__init__(settings)
        self.beta_1, self.beta_2 = float(settings.beta_1), float(settings.beta_2)
        self.epsilon, self.updates = settings.epsilon, 0

    def rule(self) -> tuple[dict[Node, Node], dict[Node, float]]:
        # Each 1 - beta is taken here, in double precision.
        first = {_MOMENTUM: self.beta_1, _GAIN_1: 1 - self.beta_1}
        return self._GRAPHS, first | {_BETA_2: self.beta_2, _GAIN_2: 1 - self.beta_2, _EPSILON: self.epsilon}

    def next_rate(self) -> float:
        self.updates += 1
        return self.rate * math.sqrt(1 - self.beta_2**self.updates) / (1 - self.beta_1**self.updates)


class SGD(Optimiser):
    name = "sgd"
    _GRAPHS = (_sgd(nesterov=False), _sgd(nesterov=True))

    def __init__(self, settings: Parameters) -> None:
        super().__init__(settings)
        self.momentum, self.nesterov = settings.momentum, bool(settings.nesterovs_momentum)
        self.schedule, self.power = settings.learning_rate, settings.power_t

    def rule(self) -> tuple[dict[Node, Node], dict[Node, float]]:
        return self._GRAPHS[self.nesterov], {_MOMENTUM: self.momentum}

    def end_epoch(self, samples_seen: int) -> None:
        if self.schedule == "invscaling":
            self.rate = self.initial_rate / (samples_seen + 1) ** self.power

    def slow_down(self) -> bool:
        if self.schedule != "adaptive" or self.rate <= 1e-6:
            return False
        self.rate /= 5
        return True


OPTIMISERS = {kind.name: kind for kind in (Adam, SGD)}
