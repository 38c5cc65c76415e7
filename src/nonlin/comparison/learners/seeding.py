"""Makes a model that draws from the process's global generators give the same result every time."""

import contextlib
import random
import sys
from collections.abc import Iterator

import numpy as np

from nonlin.adapters.generators import borrowed_generators

_FRAMEWORKS = ("torch", "keras")


def loaded_frameworks() -> list[str]:
    return [name for name in _FRAMEWORKS if name in sys.modules]


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds the global generators, and then puts the caller's back."""
    with borrowed_generators(), contextlib.ExitStack() as restore:
        random.seed(seed)
        np.random.seed(seed)
        if torch := sys.modules.get("torch"):
            restore.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
            torch.manual_seed(seed)
        if keras := sys.modules.get("keras"):
            keras.utils.set_random_seed(seed)
        yield
