"""What a comparison found, as plain records. A field with a default is one that older results lack."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

FORMAT = 1

LINEAR, TREES = "linear", "boosted_trees"
REFERENCE_TITLES = {LINEAR: "linear model", TREES: "boosted trees"}


@dataclass(frozen=True, eq=False, repr=False)
class _Stored:
    def __getstate__(self) -> dict[str, Any]:
        """Only the fields are pickled, and so never the data that a result may hold on to."""
        return {one.name: getattr(self, one.name) for one in dataclasses.fields(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        known = {one.name for one in dataclasses.fields(self)}
        type(self).__init__(self, **{name: value for name, value in state.items() if name in known})


@dataclass(frozen=True, eq=False)
class _Record(_Stored, Mapping[str, Any]):
    """A record whose fields can be read as attributes, or by key as in its JSON."""

    def __iter__(self) -> Iterator[str]:
        return (one.name for one in dataclasses.fields(self))

    def __len__(self) -> int:
        return len(dataclasses.fields(self))

    def __getitem__(self, key: str) -> Any:
        return vars(self)[key]


@dataclass(frozen=True, eq=False)
class Estimate(_Record):
    score: float  # The mean over the test folds, or over the seeds. A loss is negated.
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
    steps: int | None = None  # The median checkpoint that was scored with `params`.
    log_loss: float | None = None  # On the test rows, and not negated.
    operations: int | None = None  # The activation's cost.
    learned: dict[str, list[Any]] = field(default_factory=dict)  # By layer: the mean over the folds.
    fixed: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, repr=False)
class Findings(_Stored):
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
    folds: int  # With a fixed test set, the number of seeds.
    checkpoints: list[int]
    method: list[str]
    notes: list[str]
    recommended: str | None = None
    decided_by: str | None = None  # "score", "divergence", "log_loss" or "cost".
    reason: str = ""
    margin: float | None = None  # How much better than the recommended one another could still be.
    references: dict[str, Estimate] = field(default_factory=dict)
    better_references: list[str] = field(default_factory=list)  # Those that clearly beat every network.
    is_loss: bool = False  # Whether the scores are a negated loss.
    test_rows: int = 0  # The size of a fixed test set.
    image_shape: list[int] | None = None
