"""One check on several values, of which `make test` takes some and `make test-slow` the rest."""

import zlib
from collections import defaultdict

import pytest


def slow(*values):
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


def mark_repeats(items):
    """Of a test that is marked `one_in(n)`, leave one quick case in n, and mark the others slow."""
    tests = defaultdict(list)
    for item in items:
        if (mark := item.get_closest_marker("one_in")) and not item.get_closest_marker("slow"):
            tests[item.function, *mark.args].append(item)
    for (_, n), cases in tests.items():
        # In their own order, every second case might be every float32 one.
        cases.sort(key=lambda case: zlib.crc32(case.name.encode()))
        for position, case in enumerate(cases):
            if position % n:
                case.add_marker(pytest.mark.slow)
