"""Checks contestants' answers, then times them in turn."""

import gc
import math
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .cases import aligned
from .results import COPY, NONLIN, PER_ELEMENT, Result, Timing, grouped

# Relative to an entry's size plus 1 (or the largest entry's, if less). A peer that misses it is marked as
# less accurate. It is a coarse test: by nonlin's own contract most peers would fail in the tails.
TOLERANCE = {"float64": 1e-10, "float32": 5e-5, "float16": 2**-7, "bfloat16": 2**-4}
MOST_ROUNDED_BADLY = 0.1  # If a larger share of the entries is off, rounding does not explain it.
BATCH_SECONDS = 5e-4  # Long against the clock's cost, short enough to fall between interruptions.
SETTLE_SECONDS = 5e-3
LONG_SECONDS = 0.02  # In a longer call, it does not matter what the caches hold at the start.


class Entry(NamedTuple):
    """One way to make the call. Of entries that share a name, the fastest counts."""

    name: str
    call: Callable[[], object]
    to_numpy: Callable[[object], np.ndarray] = np.asarray
    inaccuracy: str = ""  # Set by `screen`.


def copies(nbytes):
    """Plain copies whose reads and writes add up to `nbytes`."""
    source = aligned((max(1, nbytes // 8),), np.uint32)
    source[...] = 1
    # On some CPUs a vector loop beats memcpy, which would then be too easy a floor.
    return [Entry(COPY, source.copy), Entry(COPY, lambda: np.invert(source))]


def _misses(answer, expected, tolerance):
    """The positions at which the answer is off."""
    allowed = tolerance * (np.abs(expected) + min(1.0, np.abs(expected).max()))
    suspects = np.flatnonzero(~(np.abs(answer - expected) <= allowed))
    # Overflow is right where the exact answer does not fit the dtype.
    return suspects[answer.flat[suspects] != expected.flat[suspects].astype(answer.dtype)]


def judge(answer, expected, dtype):
    """What is off in an answer, if anything, and whether it comes from another function.

    In 16 bits, rounding can change more than the choice of function does, so only the shape and dtype
    can show that. The same spellings are judged in float32.
    """
    if answer.shape != expected.shape or answer.dtype != dtype:
        return f"returned {answer.dtype} {answer.shape}, not {dtype} {expected.shape}", True
    if not (off := _misses(answer, expected, TOLERANCE[dtype])).size:
        return "", False
    fault = f"{off.size} off, such as {float(answer.flat[off[0]]):.12g} for {expected.flat[off[0]]:.12g}"
    far_off = _misses(answer, expected, TOLERANCE["float32"])
    return fault, answer.itemsize > 2 and far_off.size > MOST_ROUNDED_BADLY * answer.size


def screen(entries, expected, dtype):
    """The entries to time, and the fault of each contestant that has none. nonlin may not be inaccurate."""
    timed, wrong = [], {}
    for entry in entries:
        answer = None if entry.name == COPY else entry.to_numpy(entry.call())
        fault, is_another_function = ("", False) if answer is None else judge(answer, expected, dtype)
        if is_another_function or (fault and entry.name == NONLIN):
            wrong[entry.name] = fault
        else:
            timed.append(entry._replace(inaccuracy=fault))
    names = {entry.name for entry in timed}
    return timed, {name: fault for name, fault in wrong.items() if name not in names}


def seconds_per_call(call, count):
    start = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - start) / count


def interleave(entries, options):
    """Seconds per call for each contestant in each round."""
    return {entry.name: times for entry, times in _fastest_entries(entries, options)}


def _fastest_entries(entries, options):
    """Each contestant's fastest entry, with its times. Taking turns shares out any drift or noise."""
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

    by_name = grouped(zip(entries, samples, strict=True), lambda timed: timed[0].name)
    return [min(spellings, key=lambda timed: min(timed[1])) for spellings in by_name.values()]


def compete(suite, task, case, entries, expected, options, unit=PER_ELEMENT):
    """Time the entries that give `expected`, a float64 array. With None, time them all unchecked."""
    size = math.prod(case.shape)
    wrong = {}
    with np.errstate(all="ignore"):  # Textbook formulas overflow on their way to the answer.
        if expected is not None:
            entries, wrong = screen(entries, expected, case.dtype)
        fastest = _fastest_entries(entries, options)
    scale = {PER_ELEMENT: 1e9 / size, "us/call": 1e6}[unit]

    times = {entry.name: Timing.of([scale * sample for sample in samples]) for entry, samples in fastest}
    result = Result(suite, task, case.label, case.dtype, size, unit, times, wrong, expected is not None)
    result.less_accurate = {entry.name: entry.inaccuracy for entry, _ in fastest if entry.inaccuracy}
    return result
