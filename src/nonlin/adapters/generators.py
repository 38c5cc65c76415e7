"""Lets a user's model run without moving on the process's global random generators."""

import contextlib
import random
import sys
import threading
from collections.abc import Iterator

import numpy as np

_in_use = threading.RLock()


@contextlib.contextmanager
def borrowed_generators() -> Iterator[None]:
    """Puts back Python's, NumPy's and PyTorch's afterwards. The process's threads take turns with them."""
    with _in_use, contextlib.ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())
        if torch := sys.modules.get("torch"):
            restore.callback(torch.set_rng_state, torch.get_rng_state())
            if torch.cuda.is_initialized():
                restore.callback(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())
        yield
