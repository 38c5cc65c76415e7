"""The result of a comparison: its findings, and the ways to show and save them."""

import dataclasses
import json
import os
from pathlib import Path
from typing import Any

import pandas as pd

from nonlin.comparison.findings import FORMAT, Estimate, Findings, Result

__all__ = ["FORMAT", "Comparison", "Estimate", "Result"]  # Pickles of format 1 find the records here.


class Comparison(Findings):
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
