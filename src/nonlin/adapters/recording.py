"""What an adapter may know of an Activation, for tools that record a call where others run a program."""

import contextlib
import weakref
from collections.abc import Callable, Iterator
from threading import get_ident
from typing import Any, NamedTuple

# For tracers whose graphs hold strings but no objects. A key stands for a formula, whatever its parameters.
BY_KEY: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()

# By thread, what takes the calls on tensors there. It gets the Activation, a method's name and its arguments.
WATCHERS: dict[int, Callable[..., Any]] = {}


@contextlib.contextmanager
def watched_by(watcher: Callable[..., Any] | None) -> Iterator[None]:
    """With None, this thread's calls run as usual again."""
    before = WATCHERS.pop(thread := get_ident(), None)
    WATCHERS.update({thread: watcher} if watcher else {})
    try:
        yield
    finally:
        WATCHERS.pop(thread, None)
        WATCHERS.update({thread: before} if before else {})


class Recordable:
    """The base class of Activations."""

    _key: str
    _overrides: dict[str, Any]  # The parameters that `with_params` has set.


class Origin(NamedTuple):
    """Which call a program is for."""

    activation: Any
    method: tuple[Any, ...]
    choices: dict[str, Any]  # The parameters that selected its graph.
    fingerprint: str
    tests_nan: bool
    params: dict[str, Any]  # As they were given, with each vector whole.
    learned: tuple[str, ...]
