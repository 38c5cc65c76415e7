"""Checks contestants' answers, then times them in turn."""

import gc
import math
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .cases import aligned
from .results import COPY, PER_ELEMENT, Result, Timing

# Relative to an entry's size plus 1 (or the largest entry's, if less). This catches another function
# or a lower precision; it is not an accuracy test, which most peers would fail in the tails.
TOLERANCE = {"float64": 1e-10, "float32": 5e-5, "float16": 2**-7, "bfloat16": 2**-4}
BATCH_SECONDS = 5e-4  # Long against the clock's cost, short enough to fall between interruptions.
SETTLE_SECONDS = 5e-3
LONG_SECONDS = 0.02  # In a longer call, it does not matter what the caches hold at the start.


class Entry(NamedTuple):
    """One way to make the call. Of entries that share a name, the fastest right one counts."""

    name: str
    call: Callable[[], object]
    to_numpy: Callable[[object], np.ndarray] = np.asarray


def copies(nbytes):
    """Plain copies whose reads and writes add up to `nbytes`."""
    source = aligned((max(1, nbytes // 8),), np.uint32)
    source[...] = 1
    # On some CPUs a vector loop beats memcpy, which would then be too easy a floor.
    return [Entry(COPY, source.copy), Entry(COPY, lambda: np.invert(source))]


def answer_checker(expected, dtype):
    """A function that says what is wrong with an answer, or returns None."""
    allowed = TOLERANCE[dtype] * (np.abs(expected) + min(1.0, np.abs(expected).max()))

    def fault(answer):
        if answer.shape != expected.shape or answer.dtype != dtype:
            return f"returned {answer.dtype} {answer.shape}, not {dtype} {expected.shape}"
        suspects = np.flatnonzero(~(np.abs(answer - expected) <= allowed))
        # Overflow is right where the exact answer does not fit the dtype.
        bad = suspects[answer.flat[suspects] != expected.flat[suspects].astype(dtype)]
        if bad.size:
            got, wanted = float(answer.flat[bad[0]]), expected.flat[bad[0]]
            return f"{bad.size} wrong, such as {got:.12g} for {wanted:.12g}"
        return None

    return fault


def screen(entries, expected, dtype):
    """The entries that answer rightly, and the fault of each contestant that has none."""
    fault = answer_checker(expected, dtype)
    right, wrong = [], {}
    for entry in entries:
        if entry.name != COPY and (message := fault(entry.to_numpy(entry.call()))):
            wrong[entry.name] = message
        else:
            right.append(entry)
    names = {entry.name for entry in right}
    return right, {name: message for name, message in wrong.items() if name not in names}


def seconds_per_call(call, count):
    start = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - start) / count


def interleave(entries, options):
    """Seconds per call for each contestant in each round. Taking turns shares out any drift or noise."""
    trials = []
    for entry in entries:
        entry.call()
        trials.append(max(seconds_per_call(entry.call, 1), 1e-7))
    counts = [math.ceil(BATCH_SECONDS / seconds) for seconds in trials]

    samples = [[] for _ in entries]
    gc.disable()
    try:
        for _ in range(options.rounds):
            for entry, count, times in zip(entries, counts, samples, strict=True):
                if options.threads > 1:
                    time.sleep(SETTLE_SECONDS)  # The last contestant's workers spin before they sleep.
                if min(trials) < LONG_SECONDS:
                    entry.call()  # Every contestant starts with its own data in the caches, or none does.
                times.append(seconds_per_call(entry.call, count))
    finally:
        gc.enable()

    fastest = {}
    for entry, times in zip(entries, samples, strict=True):
        fastest[entry.name] = min(fastest.get(entry.name, times), times, key=min)
    return fastest


def compete(suite, task, case, entries, expected, options, unit=PER_ELEMENT):
    """Time the entries that give `expected`, a float64 array. With None, time them all unchecked."""
    size = math.prod(case.shape)
    wrong = {}
    with np.errstate(all="ignore"):  # Textbook formulas overflow on their way to the answer.
        if expected is not None:
            entries, wrong = screen(entries, expected, case.dtype)
        seconds = interleave(entries, options)
    scale = {PER_ELEMENT: 1e9 / size, "us/call": 1e6}[unit]

    times = {name: Timing.of([scale * sample for sample in samples]) for name, samples in seconds.items()}
    return Result(suite, task, case.label, case.dtype, size, unit, times, wrong, expected is not None)
