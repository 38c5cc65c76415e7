"""Writes a pickled formula that calls built-in functions, and the answers that it gave, into a folder.

A pickle holds the graphs that those functions had, with operations that today's catalogue no longer uses.
Run it with commit 0eb433e, as `python -m tests.compatibility.store_inlined FOLDER`.
Files that are stored already must never be written again.
"""

import pickle
import sys
from pathlib import Path

import numpy as np

import nonlin

X = np.linspace(-3.9, 4.1, 48)


def mixture(x):
    return nonlin.laplace(x) + nonlin.rational(x) + nonlin.snake(x)


if __name__ == "__main__":
    function = nonlin.activation(mixture)
    stored = function, function(X), function.derivative(X)
    (Path(sys.argv[1]) / "inlined.pickle").write_bytes(pickle.dumps(stored))
