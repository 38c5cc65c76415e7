"""What a comparison found."""

from __future__ import annotations

import dataclasses
import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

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
class Comparison:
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

    def to_dict(self) -> dict[str, Any]:
        content = dataclasses.asdict(self)
        content["results"] = [{"activation": None} | result for result in content["results"]]
        return content

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), allow_nan=False)

    def to_frame(self) -> pd.DataFrame:
        """A row for each activation."""
        frame = pd.DataFrame(self.to_dict()["results"]).drop(columns=["fold_scores", "curve"])
        frame.insert(4, "best", frame["activation"].isin(self.best))
        return frame

    def to_html(self) -> str:
        """The report: one page that needs no other file."""
        from nonlin.comparison.display import page

        return page.report(self)

    def save_report(self, path: str | os.PathLike[str]) -> None:
        Path(path).write_text(self.to_html(), encoding="utf-8")

    def _repr_html_(self) -> str:
        from nonlin.comparison.display import page

        return page.summary(self)

    def __repr__(self) -> str:
        from nonlin.comparison.display import terminal

        return terminal.as_text(self)
