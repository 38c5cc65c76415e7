"""The one cache of launches, so that a call with familiar layouts is neither checked nor planned."""

import collections
from collections.abc import Callable, Hashable
from typing import Any, TypeAlias

# Runs a call that has been planned. It returns None if the arrays are not those that it was made for.
Launch: TypeAlias = Callable[..., Any]


def decline(*arrays: Any) -> None:
    """The launch for layouts that no kernel can take."""


class Launches:
    """When it is full, each new launch takes the place of the oldest."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self._launches = capacity, collections.OrderedDict[Hashable, Launch]()
        # The dictionary's own method, since a call through Python would add a tenth to the smallest calls.
        self.get: Callable[[Hashable], Launch | None] = self._launches.get

    def add(self, key: Hashable, launch: Launch) -> Launch:
        self._launches[key] = launch
        if len(self._launches) > self.capacity:
            self._launches.popitem(last=False)
        return launch

    def clear(self) -> None:
        self._launches.clear()


LAUNCHES = Launches(2048)
