"""What a comparison found, as plain records."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

FORMAT = 1


@dataclass(frozen=True, eq=False)
class _Record(Mapping[str, Any]):
    """A record whose fields can be read as attributes, or by key as in its JSON."""

    def __iter__(self) -> Iterator[str]:
        return (field.name for field in dataclasses.fields(self))

    def __len__(self) -> int:
        return len(dataclasses.fields(self))

    def __getitem__(self, key: str) -> Any:
        return vars(self)[key]


@dataclass(frozen=True, eq=False)
class Estimate(_Record):
    score: float  # The mean over the test folds.
    low: float  # The 95% interval.
    high: float
    fold_scores: list[float]


@dataclass(frozen=True, eq=False)
class Result(Estimate):
    activation: str
    p_value: float  # Against the leader, adjusted for the number of comparisons.
    params: dict[str, Any]  # The setting chosen in most folds.
    seconds: float | None  # The time to train one network.
    runs: int
    diverged: int
    failed_folds: int  # The folds in which every run diverged. They score as the baseline does.
    dead: float | None
    saturated: float | None
    curve: list[float] | None  # The mean validation loss at each of the comparison's `checkpoints`.


@dataclass(frozen=True, repr=False)
class Findings:
    """`results` has the highest score first. `best` names those not shown to be worse than that one."""

    format: int
    task: str
    target: str
    metric: str
    rows: int
    columns: dict[str, str]
    left_out: dict[str, str]
    results: list[Result]
    baseline: Estimate
    best: list[str]
    winner: str | None
    verdict: str
    seed: int
    folds: int
    checkpoints: list[int]
    method: list[str]
    notes: list[str]
