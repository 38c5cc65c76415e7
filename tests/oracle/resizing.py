"""The definitions of the functions that change the length of the last axis, entry by entry.

Each gives the value, and a function from its gradient to that of x.
"""

import numpy as np


def maxout(x, pieces=2):
    members = [x[..., piece::pieces] for piece in range(pieces)]
    y = np.maximum.reduce(members)

    def backward(grad):
        ties, gradient = sum(member == y for member in members), np.empty_like(x)
        for piece, member in enumerate(members):
            gradient[..., piece::pieces] = np.where(np.isnan(y), y, np.where(member == y, grad / ties, 0))
        return gradient

    return y, backward


def crelu(x):
    def backward(grad):
        first, second = np.split(grad, 2, -1)
        return np.select([x > 0, x < 0, x == 0], [first, -second, 0], np.nan)

    return np.concatenate([np.maximum(x, 0), np.maximum(-x, 0)], -1), backward


# Each with the parameters to try.
RESIZING = {"maxout": (maxout, [{}, {"pieces": 1}, {"pieces": 3}, {"pieces": 30}]), "crelu": (crelu, [{}])}
