"""Measurements, the ratios drawn from them, and their stored form."""

import json
import re
import statistics
from dataclasses import asdict, dataclass, field
from typing import NamedTuple

NONLIN = "nonlin"
COPY = "copy"
PER_ELEMENT = "ns/element"
NEAR_COPY = 1.5  # Within this factor of a copy's time, memory is the limit.
TIE = 0.95  # A speed-up from here to 1 is within the noise between runs.


class Timing(NamedTuple):
    least: float
    median: float
    most: float

    @classmethod
    def of(cls, samples):
        return cls(*(float(f"{pick(samples):.4g}") for pick in (min, statistics.median, max)))


@dataclass
class Result:
    """Every contestant's time on one function, dtype and shape."""

    suite: str
    task: str  # What was timed; a suite may have several.
    label: str  # The function, and its row length if that matters.
    dtype: str
    size: int
    unit: str
    times: dict[str, Timing]
    wrong: dict[str, str] = field(default_factory=dict)  # Those that compute another function: not timed.
    checked: bool = True
    extra: dict[str, float] = field(default_factory=dict)
    commit: str = ""  # Of the code that was timed.
    less_accurate: dict[str, str] = field(
        default_factory=dict
    )  # These are timed, and count as any peer does.

    @property
    def group(self):
        return f"{self.task}, {self.dtype}"

    @property
    def function(self):
        import nonlin  # Not before `machine.prepare`.

        return next((word for word in re.split(r"\W+", self.label) if word in nonlin.names()), self.label)

    def least(self, name):
        return self.times[name].least if name in self.times else None

    @property
    def fastest_peer(self):
        return min((name for name in self.times if name not in (NONLIN, COPY)), key=self.least, default=None)

    @property
    def marks(self):
        """† where memory is the limit, and ‡ where the fastest peer is less accurate."""
        return " †" * self.near_copy + " ‡" * (self.fastest_peer in self.less_accurate)

    @property
    def speedup(self):
        """The fastest peer's time over nonlin's."""
        return self._ratio(self.fastest_peer, NONLIN)

    @property
    def copies(self):
        """nonlin's time over the copy's."""
        return self._ratio(NONLIN, COPY)

    @property
    def near_copy(self):
        return self.copies is not None and self.copies <= NEAR_COPY

    def _ratio(self, above, below):
        return self.least(above) / self.least(below) if {above, below} <= self.times.keys() else None


class Summary(NamedTuple):
    cases: int
    memory_bound: int
    mean: float | None  # Of the others.
    losses: list[Result]  # Worst first.

    @classmethod
    def of(cls, results):
        others = [result.speedup for result in results if not result.near_copy]
        losses = sorted((result for result in results if result.speedup < TIE), key=lambda r: r.speedup)
        mean = statistics.geometric_mean(others) if others else None
        return cls(len(results), len(results) - len(others), mean, losses)


def grouped(results, key):
    """The results by the value of one attribute or function, in the order first met."""
    groups = {}
    for result in results:
        groups.setdefault(key(result) if callable(key) else getattr(result, key), []).append(result)
    return groups


def contested(results):
    """The throughput results that have a peer."""
    return [result for result in results if result.unit == PER_ELEMENT and result.speedup]


@dataclass
class Run:
    machine: dict
    results: list[Result]

    def updated(self, newer):
        """With the newer run's results in place of those for the same cases."""

        def by_case(results):
            return {(r.suite, r.task, r.label, r.dtype, r.size): r for r in results}

        return Run(newer.machine, list((by_case(self.results) | by_case(newer.results)).values()))

    def save(self, path):
        # One result a line keeps the file small and its diffs readable.
        lines = ",\n".join(json.dumps(asdict(result), separators=(",", ":")) for result in self.results)
        head = f'"machine": {json.dumps(self.machine)},\n"timing_fields": {json.dumps(Timing._fields)}'
        path.write_text(f'{{{head},\n"results": [\n{lines}\n]}}\n')

    @classmethod
    def load(cls, path):
        stored = json.loads(path.read_text())
        for result in stored["results"]:
            result["times"] = {name: Timing(*values) for name, values in result["times"].items()}
        return cls(stored["machine"], [Result(**result) for result in stored["results"]])
