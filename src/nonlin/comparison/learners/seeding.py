"""Makes a model that draws from the process's global generators give the same result every time."""

import contextlib
import random
import sys
import threading
from collections.abc import Iterator

import numpy as np

_FRAMEWORKS = ("torch", "keras")
_training = threading.RLock()


def loaded_frameworks() -> list[str]:
    return [name for name in _FRAMEWORKS if name in sys.modules]


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds the global generators, and then puts the caller's back. A process's threads take turns."""
    with _training, contextlib.ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())
        random.seed(seed)
        np.random.seed(seed)
        if torch := sys.modules.get("torch"):
            restore.callback(torch.set_rng_state, torch.get_rng_state())
            if torch.cuda.is_initialized():
                restore.callback(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())
            restore.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
            torch.manual_seed(seed)
        if keras := sys.modules.get("keras"):
            keras.utils.set_random_seed(seed)
        yield
